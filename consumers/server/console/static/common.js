// What every screen uses. Text only ever enters a page as a text node, never as HTML.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Update an element's children to equal `fresh`. Nodes are reused, so the keyboard's focus is kept. */
export function patch(parent, ...fresh) {
  const nodes = fresh.map((node) => (typeof node === "string" ? new Text(node) : node));
  for (const extra of [...parent.childNodes].slice(nodes.length)) extra.remove();
  nodes.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) return parent.append(node);
    if (old.isEqualNode(node)) return;
    if (old.nodeName !== node.nodeName || !node.attributes) return old.replaceWith(node);
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of node.attributes) old.setAttribute(name, value);
    patch(old, ...node.childNodes);
  });
}

/** A class's name, which may break after an underscore. */
export function named(label) {
  return element("bdi", {}, ...label.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]));
}

export function percent(share) {
  if (share > 0.995) return ">99%";
  return share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export const number = (count) => count.toLocaleString("en");
export const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Show the card for one state of a screen, or with none, hide them all. */
export function showState(state) {
  for (const card of $("#states").children) card.hidden = card.dataset.state !== state;
}

export const TIMEOUT_MS = 10_000;
export let isSigningIn = false;

export function signIn() {
  const next = location.pathname.split("/").at(-1) + location.search;
  if (!isSigningIn) location.assign(`login?${new URLSearchParams({ next })}`);
  isSigningIn = true;
}

/** The server's answer in JSON. An error has a message for people, and `isFinal` if a retry is no use. */
export async function ask(path, body) {
  const isText = typeof body === "string";
  const post = body !== undefined && {
    method: "POST",
    headers: { "Content-Type": isText ? "text/plain" : "application/json" },
    body: isText ? body : JSON.stringify(body),
  };
  let response, answer;
  try {
    response = await fetch(path, { ...post, signal: AbortSignal.timeout(TIMEOUT_MS) });
    answer = await response.json();
  } catch {
    if (!response || response.ok) throw new Error("the server cannot be reached");
    answer = { detail: `the server or its proxy answered with the error ${response.status}` };
  }
  if (response.ok) return answer;
  if (response.status === 401) signIn();
  const isFinal = response.status < 500 && ![401, 408, 429].includes(response.status);
  throw Object.assign(new Error(answer.detail), { reason: answer.reason, isFinal });
}

// Ignore the second half of a double click or tap, which would label the next message unread.
let lastClick = { timeStamp: -Infinity };

function ignoreSecondClick(event) {
  if (!event.detail || !event.target.closest("button, dialog")) return; // a key's click has no detail
  const distance = Math.hypot(event.clientX - lastClick.clientX, event.clientY - lastClick.clientY);
  if (event.timeStamp - lastClick.timeStamp > 500 || distance > 20) return void (lastClick = event);
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreSecondClick, true);
// Ignore Enter's repeats while it is held down, which would press one button after another.
addEventListener("keydown", (event) => {
  if (!event.repeat || event.key !== "Enter" || event.target.matches("textarea")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

/** Whether a key was pressed as a command, and not typed into something. */
export function isCommand(event) {
  const held = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
  return !held && !event.target.closest("input:not([type=checkbox]), select, textarea, dialog");
}
