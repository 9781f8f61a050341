// Overview: the page is fetched again every few seconds, and put in place of the old one.

import { $, notify } from "./common.js";

const EVERY_MS = 5000;

function refresh() {
  if (document.hidden || $("main :focus-visible") || !getSelection().isCollapsed) {
    return setTimeout(refresh, EVERY_MS);
  }
  // Unlike `fetch`, this gives a document without passing a string to the HTML parser.
  const request = Object.assign(new XMLHttpRequest(), { responseType: "document" });
  request.open("GET", location.href);
  request.onloadend = () => {
    const fresh = request.response?.querySelector("main");
    if (request.status === 401) location.assign("/login");
    if (fresh) $("main").replaceWith(fresh);
    notify(fresh ? "" : "The server cannot be reached, so these figures are out of date.");
    setTimeout(refresh, EVERY_MS);
  };
  request.send();
}

setTimeout(refresh, EVERY_MS);
