// The Examples page, for correcting and retracting labels. Rows stay in place as their labels change.

import { $, ask, element, isCommand, named, number, patch, pause, percent, sentence, showState } from "./common.js";
import { messageView, voter } from "./message.js";
import { labellerName, pickClass } from "./picker.js";
import { badge, follow, server, stands, undo, vote } from "./sync.js";

const RETRY_MS = 2000;
const asked = Object.fromEntries(new URLSearchParams(location.search));
const form = $(".filters");
let items = []; // each also has its `row`, and the `votes` that were cast on this page

function link(id, isShown, changes) {
  const query = Object.entries({ ...asked, before: "", ...changes }).filter(([, value]) => value);
  return Object.assign($(id), { href: `examples?${new URLSearchParams(query)}`, hidden: !isShown });
}

/** Fetch the rows. While there are none, keep looking. */
async function load() {
  while (!items.length) {
    try {
      const found = await ask("console/examples", { ...asked, before: JSON.parse(asked.before || "null") });
      items = found.items.map((item) => ({ ...item, votes: [], row: newRow(item) }));
      $("#rows").replaceChildren(...items.map(({ row }) => row));
      showState(items.length ? undefined : !server.counts.length ? "no_examples" : found.checked ? "no_doubts" : "no_match");
      link("#older", found.older, { before: JSON.stringify(found.older) });
      link("#more", found.checked && items.length);
      $("#checked").hidden = !(found.checked && items.length);
      $("#checked").textContent = `The other examples contradict these labels, the most doubtful first. The newest ${number(found.checked ?? 0)} were checked.`;
    } catch (error) {
      showState(error.reason === "loading" ? "loading" : "failed");
      $("#failure").textContent = sentence(error.message);
    }
    if (!items.length) await pause(asked.search || asked.suspect ? 3 * RETRY_MS : RETRY_MS);
  }
  render();
  for (const { row } of items) {
    const text = $(".text", row);
    $("[data-do=expand]", row).hidden = text.scrollHeight <= text.clientHeight + 1;
    text.tabIndex = $("[data-do=expand]", row).hidden ? -1 : 0;
    text.scrollTop = $("mark", text)?.offsetTop - text.clientHeight / 2;
  }
}

function newRow({ subject, message }) {
  const row = $("#row").content.firstElementChild.cloneNode(true);
  $(".body", row).append(messageView(message));
  $(".id", row).textContent = subject.id;
  return row;
}

function ago(time) {
  const minutes = Math.floor((server.now - time) / 60_000);
  const [size, unit] = [[525_600, "year"], [1440, "day"], [60, "hour"], [1, "minute"]].find(([size]) => minutes >= size) ?? [];
  return unit ? new Intl.RelativeTimeFormat("en").format(-Math.floor(minutes / size), unit) : "just now";
}

function showRow({ row, stored, votes, doubt }) {
  const [latest] = stored.votes;
  const mine = votes.findLast(stands);
  if (stored.isErased) patch($(".body", row), element("p", { className: "hint" }, "This message has been erased."));
  row.classList.toggle("retracted", stored.label === null && !stored.isErased);
  $(".controls", row).hidden = Boolean(stored.isErased);
  patch($(".class", row), named(stored.label ?? "no label"));
  patch($(".by", row), latest && (latest.by || latest.seed || latest.machine) ? element("bdi", {}, voter(latest)) : "");
  $("time", row).textContent = latest ? ago(stored.time) : "";
  patch($(".progress", row), votes.length ? badge(votes.findLast(({ undo }) => undo?.state === "saving") ?? votes.at(-1)) : "");
  $("[data-do=retract]", row).disabled = stored.label === null || mine?.state === "saving";
  $("[data-do=undo]", row).disabled = !mine;
  $(".doubt", row).hidden = !doubt;
  if (!doubt) return;
  const isOpen = !mine && stored.label && stored.label !== doubt.likelier && server.classes.includes(doubt.likelier);
  $(".doubt", row).classList.toggle("settled", !isOpen);
  patch($(".doubt span", row), "Looks like ", named(doubt.likelier), ` (${percent(doubt.probability)})`);
}

function showFilter(select, counts) {
  const all = new Map([...(asked[select.name] ? [[asked[select.name], 0]] : []), ...counts]);
  const option = ([name, count]) => new Option(`${name} (${number(count)})`, name);
  const chosen = select.length > 1 ? select.value : asked[select.name];
  patch(select, select.options[0].cloneNode(true), ...[...all].sort(([a], [b]) => a.localeCompare(b)).map(option));
  if (select.value !== (chosen ?? "")) select.value = all.has(chosen) ? chosen : "";
}

function render() {
  showFilter(form.elements.label, server.counts);
  showFilter(form.elements.by, Object.entries(server.labellers || {}));
  items.forEach(showRow);
}

function cast(item, label) {
  if (label !== undefined) item.votes.push(vote(item.record, label, labellerName()));
}

const commands = {
  correct: async (item) => cast(item, await pickClass()),
  accept: (item) => cast(item, item.doubt.likelier),
  confirm: (item) => cast(item, item.stored.label),
  retract: (item) => cast(item, null),
  undo: (item) => undo(item.votes.findLast(stands)),
  expand({ row }) {
    row.classList.add("expanded");
    $("[data-do=expand]", row).hidden = true;
  },
};

$("#rows").onclick = async ({ target }) => {
  const item = items.find(({ row }) => row.contains(target));
  const command = commands[target.closest("button")?.dataset.do];
  if (!command) return;
  await command(item);
  $(".class", item.row).focus({ preventScroll: true }); // the button that was pressed may have gone
};

for (const select of form.querySelectorAll("select")) {
  // A choice made with the arrow keys waits for the button, or the page would load at each step.
  select.onkeydown = () => void (select.onchange = null);
  select.onchange = () => form.requestSubmit();
}

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  if (!isCommand(event) || !(step || event.key === "/")) return;
  event.preventDefault();
  if (!step) return form.elements.search.select();
  const rows = items.filter(({ stored }) => !stored.isErased).map(({ row }) => row);
  const next = rows[Math.max(rows.findIndex((row) => row.contains(event.target)) + step, 0)];
  if (next) $(".class", next).focus();
});

form.elements.search.value = asked.search ?? "";
form.elements.suspect.disabled = !asked.suspect;
link("#newest", true, { suspect: "" }).ariaCurrent = asked.suspect ? null : "true";
link("#suspect", true, { suspect: "true" }).ariaCurrent = asked.suspect ? "true" : null;
link("#first", asked.before);
follow({ render, watched: () => ({ items, labellers: true }) });
load();
