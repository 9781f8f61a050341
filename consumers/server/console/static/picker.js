// The reviewer's name, and the dialog for choosing a class by typing its name.

import { $, element, named, percent } from "./common.js";
import { saving, server } from "./sync.js";

// Each tab keeps its own name. A new tab starts with the name that was typed last.
const labeller = $("#labeller");
labeller.value = sessionStorage.getItem("labeller") ?? localStorage.getItem("labeller") ?? "";
sessionStorage.setItem("labeller", labeller.value);
labeller.oninput = () => [sessionStorage, localStorage].forEach((one) => one.setItem("labeller", labeller.value));
labeller.onkeydown = ({ key }) => void ((key === "Enter" || key === "Escape") && labeller.blur());

export const labellerName = () => labeller.value.trim() || "console";

/** The server's classes, and any new ones that are still being saved. */
export function classes() {
  const coming = saving().flatMap(({ record }) => (record.label && !record.undo ? [record.label] : []));
  return [...new Set([...server.classes, ...coming])];
}

/** The form in which the learner stores a new class, as `fold_label` gives it. */
function folded(name) {
  const plain = name.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
  return plain.replace(/(?<=[^.。 ]) ?[.。]$/, "").replace(/^(-?\d+)\.0$/, "$1");
}

const words = (name) => folded(name).split(/(?<=\p{L})[\s_/-]+|\s+/u).filter(Boolean);
const letterPairs = (word) => Array.from(word.slice(1), (_, at) => word.slice(at, at + 2));

function likeness(typed, word) {
  if (word.startsWith(typed)) return word === typed ? 4 : 3;
  const [ours, theirs] = [letterPairs(typed), letterPairs(word)];
  const shared = (2 * ours.filter((pair) => theirs.includes(pair)).length) / (ours.length + theirs.length);
  return typed.length > 3 && shared >= 0.5 ? 1 + shared : 0;
}

/** How well a class fits what was typed. It is zero unless every typed word is found. */
function fit(typed, name) {
  const parts = words(name);
  const best = (one) => Math.max(parts.join("").includes(one) ? 1 : 0, ...parts.map((part) => likeness(one, part)));
  return words(typed).reduce((product, one) => product * best(one), 1);
}

/** The class that a name stands for, if there is one. */
function meant(typed, known) {
  const alias = server.aliases.find(([name]) => folded(name) === folded(typed))?.[1];
  const isAlike = (name) => words(name).join(" ") === words(alias || typed).join(" ");
  return known.find((name) => folded(name) === folded(alias || typed)) ?? known.find(isAlike) ?? (alias || undefined);
}

const picker = $("#picker");
const [query, question, options] = picker.children;

/**
 * Let the user find a class, or name a new one. Resolves to undefined if they do not.
 * Enter takes only a class's whole name, or the row that the user has moved to. It never guesses.
 */
export function pickClass(probabilities = new Map()) {
  const { promise, resolve } = Promise.withResolvers();
  let names, known, active;

  function list() {
    const typed = folded(query.value);
    known = classes().sort((a, b) => (probabilities.get(b) ?? 0) - (probabilities.get(a) ?? 0));
    const exact = typed ? meant(typed, known) : undefined;
    const fits = new Map(known.map((name) => [name, fit(typed, name)]));
    names = known.filter((name) => name !== exact && fits.get(name)).sort((a, b) => fits.get(b) - fits.get(a));
    if (exact) names.unshift(exact);
    else if (typed && !server.isClosed) names.push(typed);
    options.replaceChildren(...names.map(option));
    question.textContent = names.length ? "" : typed ? "No class is like that." : "Type a name for the first class.";
    activate(exact ? 0 : -1);
  }

  function option(name, at) {
    const note = probabilities.has(name) ? percent(probabilities.get(name)) : "";
    const properties = { id: `option-${at}`, role: "option", onclick: () => choose(name) };
    return element("li", properties, named(name), element("span", {}, known.includes(name) ? note : "new class"));
  }

  function activate(at) {
    active = at;
    [...options.children].forEach((item, index) => (item.ariaSelected = index === at));
    options.children[Math.max(at, 0)]?.scrollIntoView({ block: "nearest" });
    query.setAttribute("aria-activedescendant", options.children[at]?.id ?? "");
  }

  function confirm() {
    if (names[active] !== undefined) return choose(names[active]);
    if (!names.length || !query.value.trim()) return;
    const isOnlyNew = names.length === 1 && !known.includes(names[0]);
    question.textContent = isOnlyNew
      ? "No class has that name. Press Enter again to make it."
      : "No class has exactly that name. Choose one below with ↓ or ↑.";
    if (isOnlyNew) activate(0);
  }

  function choose(name) {
    picker.close();
    query.blur();
    resolve(name);
  }

  query.oninput = list;
  query.onkeydown = (event) => {
    const next = { ArrowDown: active + 1, ArrowUp: Math.max(active, 0) - 1 }[event.key];
    if (event.isComposing || (next === undefined && event.key !== "Enter")) return;
    event.preventDefault();
    if (next === undefined) confirm();
    else if (names.length) activate((next + names.length) % names.length);
  };
  picker.oncancel = () => choose();
  picker.onclick = (event) => event.target === picker && choose();
  picker.onmousedown = (event) => void (event.target !== query && event.preventDefault()); // keep the focus
  query.value = "";
  query.placeholder = server.isClosed ? "Find a class" : "Find a class, or name a new one";
  picker.showModal();
  list();
  return promise;
}
