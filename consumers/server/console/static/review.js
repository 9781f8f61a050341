// The Review page. A few messages are fetched ahead, so a key never waits for the server. More are chosen
// only once the last answer has been learned, unless the reviewer is about to run out.

import { $, ask, element, isCommand, named, number, patch, percent, sentence, showState } from "./common.js";
import { legend, messageView, textOf, voter } from "./message.js";
import { classes, labellerName, pickClass } from "./picker.js";
import { badge, follow, saving, server, stands, undo, vote } from "./sync.js";
import { closeTheme, offerThemes, opened, renderThemes, ticked } from "./themes.js";

const AHEAD = 4; // messages fetched ahead, counting the one on the screen
const KEYS = 9;
const LISTED = 6;
const RETRY_MS = 1000;

let queue = []; // the first is on the screen
const history = []; // { item, action, theme }, with no action for a skip
let state = "loading"; // what to show while the queue is empty
let onScreen;
let fetchDue = 0; // no messages are fetched before this time

async function fetchMore(again = false) {
  fetchDue = Infinity;
  let items = [];
  try {
    const found = await ask(`console/next?limit=${AHEAD - queue.length}&again=${again}`);
    const known = [...queue, ...history.filter(({ action }) => action?.state === "saving").map(({ item }) => item)];
    items = found.items.filter(({ subject }) => !known.some((item) => item.subject.key === subject.key));
    queue.push(...items);
    state = found.empty ?? "loading";
  } catch (error) {
    state = "failed";
    $("#failure").textContent = sentence(error.message);
  }
  fetchDue = items.length ? 0 : Date.now() + RETRY_MS / 2;
  render();
}

/** The class for each number key. A class keeps its key, in this browser, for as long as it can. */
function keyedClasses(item) {
  const all = classes();
  if (all.length > KEYS) {
    const ranked = item.probabilities.map(([name]) => name).filter((name) => all.includes(name));
    return [...new Set([...ranked, ...all])].slice(0, KEYS);
  }
  const storage = `keys ${server.journal}`;
  const keys = JSON.parse(localStorage.getItem(storage) ?? "[]");
  for (const name of all.filter((name) => !keys.includes(name))) {
    keys[keys.length < KEYS ? keys.length : keys.findIndex((old) => !all.includes(old))] = name;
    localStorage.setItem(storage, JSON.stringify(keys));
  }
  return keys.map((name) => (all.includes(name) ? name : undefined));
}

/** The vote in force on a message, unless it was cast on this page. */
function othersVote({ stored }) {
  const isOurs = ({ action }) => action?.record.ts === stored.votes[0].ts;
  return stored?.label && !history.some(isOurs) ? stored.votes[0] : undefined;
}

function tidyQueue() {
  for (const entry of history) {
    if (entry.action?.state !== "failed" || entry.action.undo || entry.theme || entry.isOfferedAgain) continue;
    entry.isOfferedAgain = true;
    queue.splice(1, 0, entry.item); // second, since the reviewer may be about to answer the first
  }
  // Drop messages that are erased or that someone else has labelled. The one on the screen stays, or
  // a key meant for it could label the next.
  const isTaken = (item) => othersVote(item) && !othersVote(item).machine && !history.some((entry) => entry.item === item);
  queue = queue.filter((item, at) => !at || !(item.stored?.isErased || isTaken(item)));
}

function render() {
  tidyQueue();
  const [item] = queue;
  const count = classes().length;
  $("#task").hidden = $("#skip").disabled = !item;
  $("#single").hidden = Boolean(opened);
  showState(item ? undefined : state);
  renderThemes();
  $("#other span").textContent = count > KEYS ? `All ${count} classes` : server.isClosed ? "Find a class" : "New class";
  $("#other").disabled = !item;
  $("#undo").disabled = !history.some(isUndoable);
  $("#all").textContent = number(server.counts.reduce((sum, [, examples]) => sum + examples, 0));
  $("#mine").textContent = number(history.filter(({ action }) => action?.state === "saved" && stands(action)).length);
  patch($("#history"), ...listed().reverse().map(historyLine));
  if (item) showItem(item);
  else $("#message").replaceChildren((onScreen = ""));
  if (Date.now() >= fetchDue && queue.length < (saving().length ? 2 : AHEAD)) fetchMore();
}

function showItem(item) {
  const isErased = item.stored?.isErased;
  if (isErased) $("#message").replaceChildren();
  else if (item !== onScreen) $("#message").replaceChildren(messageView(item.message));
  if (item !== onScreen) $("#message-id").textContent = item.subject.id;
  onScreen = item;
  const reason = item.why === "unsure" ? "Among the least sure" : "Spot check";
  $("#why").textContent = item.favoured === null ? "Getting started" : reason;
  const isCurrent = [item.favoured, item.rival].every((name) => !name || server.classes.includes(name));
  patch($("#legend"), ...(isCurrent && !isErased ? legend(item) : []));
  const other = othersVote(item);
  const taken = other ? `Labelled “${other.label}” by ${voter(other)}. Your label would replace that.` : "";
  $("#taken").className = other?.machine ? "hint" : "warning";
  $("#taken").textContent = isErased ? "This message has been erased. Skip it." : taken;

  const buttons = keyedClasses(item).flatMap((name, at) => (name === undefined ? [] : [choice(name, at + 1, item)]));
  const first = element("button", { className: "primary" }, "Name the first class");
  $("#choices").classList.toggle("many", classes().length > KEYS);
  patch($("#choices"), ...(isErased ? [] : buttons.length ? buttons : [first]));
}

function choice(name, key, { favoured, probabilities }) {
  const probability = new Map(probabilities).get(name);
  const properties = { className: name === favoured ? "choice favoured" : "choice", value: name, ariaKeyShortcuts: key };
  const button = element("button", properties, element("kbd", {}, key), named(name));
  if (name === favoured) button.append(element("kbd", {}, "Enter"));
  if (probability === undefined) return button;
  button.append(element("span", {}, percent(probability)), element("progress", { value: probability, ariaHidden: true }));
  return button;
}

/** The latest entries of the history, and any earlier ones that are still saving. */
function listed() {
  const isSaving = ({ action }) => (action?.undo ?? action)?.state === "saving";
  return history.filter((entry, at) => at >= history.length - LISTED || isSaving(entry));
}

function historyLine({ item, action }) {
  const label = element("bdi", { className: action && stands(action) ? "label" : "label void" }, action?.record.label ?? "skipped");
  const text = item.stored?.isErased ? "This message has been erased." : textOf(item.message).slice(0, 120);
  const note = element("p", { className: "warning" }, action?.state === "saved" && stands(action) ? storedNote(item, action) : "");
  return element("li", {}, element("p", {}, label, action ? badge(action) : ""), element("bdi", {}, text), note);
}

/** Say how what is stored differs from a saved vote, or whose label the vote replaced. */
function storedNote({ stored }, { record, undo }) {
  if (!stored || stored.isErased || undo) return "";
  const [latest, earlier] = stored.votes;
  if (stored.label === null) return "It now has no label.";
  if (stored.label !== record.label) return `Now “${stored.label}”${latest.ts === record.ts ? "" : `, by ${voter(latest)}`}.`;
  const hasReplaced = latest.ts === record.ts && earlier?.label && earlier.label !== record.label;
  return hasReplaced ? `It replaced “${earlier.label}”, by ${voter(earlier)}.` : "";
}

/** Label the message on the screen, or with no label, skip it. */
function answer(label) {
  const item = queue.shift();
  history.push({ item, action: label && vote(item.record, label, labellerName()) });
  render();
}

const isUndoable = ({ item, action }) => !item.stored?.isErased && (!action || stands(action));

/** Give one class to the ticked messages of the open theme. */
async function answerTheme() {
  const theme = opened;
  const label = await pickClass();
  if (!label || theme !== opened) return;
  for (const item of ticked()) {
    history.push({ item, theme, action: vote(item.record, label, labellerName()) });
    queue = queue.filter(({ subject }) => subject.key !== item.subject.key);
  }
  closeTheme(true);
  render();
}

function undoLatest() {
  const entry = history.findLast(isUndoable);
  if (entry.theme) return history.filter((one) => one.theme === entry.theme && isUndoable(one)).forEach(({ action }) => undo(action));
  if (entry.action) undo(entry.action);
  else history.splice(history.indexOf(entry), 1);
  queue = [entry.item, ...queue.filter((item) => item !== entry.item)];
  render();
}

/** Choose a class by name. The dialog opens even with no message, or the letters typed would run shortcuts. */
async function chooseOther() {
  const [item] = queue;
  const label = await pickClass(new Map(item?.probabilities));
  if (label && item && queue[0] === item) answer(label);
}

$("#choices").onclick = ({ target }) => {
  const button = target.closest("button");
  if (button) button.value ? answer(button.value) : chooseOther();
};
$("#other").onclick = chooseOther;
$("#give").onclick = answerTheme;
$("#back").onclick = () => {
  closeTheme();
  render();
};
$("#skip").onclick = () => answer();
$("#undo").onclick = undoLatest;
$("#again").onclick = () => fetchMore(true);
// A button that was clicked gives the focus back, so that Enter does not press it again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

function pressed(key) {
  const press = (selector) => $(selector)?.checkVisibility() && $(selector).click();
  if (opened) return { "/": answerTheme, escape: () => press("#back") }[key];
  const scroll = (pages) => $("#message .text")?.scrollBy(0, pages * $("#message .text").clientHeight);
  if (/^[1-9]$/.test(key)) return () => press(`.choice[aria-keyshortcuts="${key}"]`);
  return {
    enter: () => press(".favoured, #choices .primary"),
    "/": chooseOther,
    s: () => press("#skip"),
    u: () => press("#undo"),
    arrowdown: () => scroll(0.5),
    arrowup: () => scroll(-0.5),
    pagedown: () => scroll(0.9),
    pageup: () => scroll(-0.9),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (!isCommand(event) || (event.key === "Enter" && event.target.closest("a, button"))) return;
  const command = pressed(event.key.toLowerCase());
  if (command) event.preventDefault();
  command?.();
});

follow({
  render,
  watched: () => ({
    items: [...queue, ...(opened?.items ?? []), ...listed().map(({ item }) => item)].slice(0, 1000),
    held: [...queue, ...(opened?.items ?? [])].map(({ subject }) => subject.key),
  }),
});
offerThemes(render);
