// Sending label changes to the server, and keeping a page up to date with what is stored.
//
// An action is a vote (a label for a message) or the undo of one. Each is sent at once and in order,
// and is "saving" until the learner reports it "saved" or "failed". The learner knows a vote by its
// timestamp `ts`, and ignores a repeat. So an action with no reply is sent again, even after a reload.

import { $, ask, element, isSigningIn, patch, pause, sentence } from "./common.js";

const QUICK_MS = 50;
const SLOW_MS = 1000;
const RETRY_MS = 300;
const NOTICE_AFTER_MS = 1000;
const STORAGE = `actions ${new URL(".", location).pathname}`;

/** The classes, their counts and the server's health, as last heard. */
export const server = JSON.parse(document.body.dataset.state ?? "{}");

// The actions that are saving or have failed: { record, state, place, detail }. An action has a
// `place` in the feedback topic once the broker has it.
let actions = JSON.parse(sessionStorage.getItem(STORAGE) ?? "[]");
let screen = { watched: () => ({}), render() {} };
let clockSkew = server.now - Date.now();
let lastTs = Math.max(0, ...actions.map(({ record }) => record.ts));
let isSending = false;
let sendError, syncError, wake;
let quietSince = Date.now(); // when nothing was last saving

export const saving = () => actions.filter(({ state }) => state === "saving");
const unsent = () => saving().filter(({ place }) => !place);

/** Give a message a class, or with null retract its label. `record` names the message. */
export function vote(record, label, by) {
  lastTs = Math.max(lastTs + 1, Date.now() + clockSkew); // the latest vote wins, so use the server's clock
  return act({ ...record, label, by, ts: lastTs });
}

/** Withdraw a vote, so that whatever it replaced is in force again. */
export function undo(action) {
  return (action.undo = act({ ...action.record, undo: true }));
}

/** Whether a vote stands, or will once it is saved. */
export const stands = ({ state, undo }) => state !== "failed" && (!undo || undo.state === "failed");

/** A badge for the state of a vote, or of its undo if it has one. */
export function badge(action) {
  const { state } = action.undo ?? action;
  const words = action.undo
    ? { saving: "undoing…", saved: "undone", failed: "not undone" }
    : { saving: "saving…", saved: "saved", failed: "not saved" };
  return element("span", { className: `badge ${state}` }, words[state]);
}

function act(record) {
  const action = { record, state: "saving" };
  actions.push(action);
  queueMicrotask(changed);
  send();
  return action;
}

async function send() {
  if (isSending) return;
  isSending = true;
  for (let action; (action = unsent()[0]); changed()) {
    try {
      action.place = await ask("console/send", action.record);
      sendError = undefined;
      wake?.();
    } catch (error) {
      sendError = error.isFinal ? undefined : error;
      if (error.isFinal) settle(action, "refused", error.message);
      else await pause(RETRY_MS);
    }
  }
  isSending = false;
}

function settle(action, outcome, detail) {
  // "nothing_to_undo" counts as saved: either the undo was sent twice, or its vote had been refused.
  const isSaved = ["learned", "undone", "nothing_to_undo"].includes(outcome);
  const unexplained = {
    superseded: "a later label is in force",
    outranked: "someone else gave it a later label",
    unknown: "the server no longer knows what became of it, so look for it in Examples",
  };
  action.state = isSaved ? "saved" : "failed";
  action.detail = unexplained[outcome] ?? (detail || outcome);
  if (isSaved) actions = actions.filter((other) => other !== action);
}

/** Ask the server what is stored, and what became of the actions that were sent. */
async function sync() {
  const { items = [], ...others } = screen.watched();
  const sent = saving().filter(({ place }) => place);
  const shown = items.map(({ subject }) => subject);
  const found = await ask("console/state", { ...others, shown, sent: sent.map(({ place }) => place) });
  Object.assign(server, found);
  clockSkew = found.now - Date.now();
  found.outcomes.forEach((outcome, at) => outcome && settle(sent[at], ...outcome));
  found.stored.forEach((stored, at) => (items[at].stored = stored ?? items[at].stored));
}

async function keepInSync() {
  for (let wait = SLOW_MS; ; wait = Math.min(2 * wait, SLOW_MS)) {
    const woken = new Promise((resolve) => (wake = resolve)).then(() => (wait = QUICK_MS / 2));
    syncError = await sync().catch((error) => error);
    changed();
    await Promise.race([woken, pause(wait)]);
  }
}

function changed() {
  const kept = actions.map(({ record, state, place, detail }) => {
    const { text, headers, ...rest } = record;
    return { record: place || state === "failed" ? rest : record, state, place, detail };
  });
  try {
    sessionStorage.setItem(STORAGE, JSON.stringify(kept));
  } catch {
    sessionStorage.removeItem(STORAGE); // storage is full; the page still warns before closing with unsent actions
  }
  if (!saving().length) quietSince = Date.now();
  $("#notice").textContent = notice();
  patch($("#failures"), ...actions.filter(({ state }) => state === "failed").map(failure));
  screen.render();
}

function notice() {
  const count = saving().length;
  const changes = `${count} ${count === 1 ? "change" : "changes"}`;
  const away = syncError?.message ?? (server.hasBroker === false && "the broker cannot be reached");
  if (count && (sendError || away)) return `Still saving ${changes}. ${sentence(away || sendError.message)} This page will keep trying.`;
  if (away) return `${sentence(away)} This page may be out of date.`;
  if (count && !unsent().length && !server.hasLearner) return `No learner is running, so ${changes} will be kept until one starts.`;
  return Date.now() - quietSince > NOTICE_AFTER_MS && count ? `Still saving ${changes}.` : "";
}

function failure({ record, detail }, at) {
  const what = record.undo ? "The undo" : record.label === null ? "The retraction" : `The label “${record.label}”`;
  const dismiss = element("button", { value: at }, "Dismiss");
  return element("p", {}, element("span", {}, `${what} of message ${record.id} was not saved: ${detail}.`), dismiss);
}

$("#failures").onclick = ({ target }) => {
  if (!target.matches("button")) return;
  const dismissed = actions.filter(({ state }) => state === "failed")[target.value];
  actions = actions.filter((action) => action !== dismissed);
  changed();
};

addEventListener("beforeunload", (event) => unsent().length && !isSigningIn && event.preventDefault());

/**
 * Keep a screen in step with the server. `watched()` gives the `items` whose `stored` label is to
 * be kept up to date, and `render()` is called after every change.
 */
export function follow(given) {
  screen = { ...screen, ...given };
  changed();
  send();
  keepInSync();
}
