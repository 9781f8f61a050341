// Overview: the page is fetched again every few seconds, and the parts that differ are replaced.

import { $, TIMEOUT_MS, patch, pause, signIn } from "./common.js";
import { follow } from "./sync.js";

const EVERY_MS = 4000;
const WHILE_COUNTING_MS = 300;

/** Fetch this page, parsed. With `fetch` a script must parse the HTML, which our security policy forbids. */
function fetchPage() {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "document" });
  request.open("GET", location.href);
  request.send();
  setTimeout(() => request.abort(), TIMEOUT_MS);
  return new Promise((resolve) => (request.onloadend = () => resolve(request)));
}

async function keepFresh() {
  for (let heard = new Date(); ; ) {
    await pause($("[data-counting]") ? WHILE_COUNTING_MS : EVERY_MS);
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const { status, response } = await fetchPage();
    const fresh = response?.querySelector("main.overview");
    if (status === 401) signIn();
    if (fresh) {
      patch($("main"), ...fresh.childNodes);
      heard = new Date();
    }
    $("#stale").hidden = Boolean(fresh);
    $("#stale time").textContent = heard.toLocaleTimeString();
  }
}

follow({}); // so that labels given on another screen are still sent and reported
keepFresh();
