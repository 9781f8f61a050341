// Showing a message, with its words shaded by their evidence for a class, or as matches of a search.

import { element, named } from "./common.js";

const LONG = 320; // characters, above which the type is smaller
const FIELD_BREAK = "\u2029";
const HANDLE_OR_LINK = /((?<![\p{L}\p{N}])@\w+|https?:\/\/\S+)/u;
const PREFIXES = /^[\s>]*(?:(?:re|fwd?|rt)\b:?\s*)*/i;
const RIGHT_TO_LEFT = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;

/** A line is right-to-left if its first word is, or half of its words. "Re:", handles and links are ignored. */
function direction(line) {
  const prose = line.split(HANDLE_OR_LINK).filter((_, at) => at % 2 === 0).join(" ").replace(PREFIXES, "");
  const votes = (prose.match(/[\p{L}\p{M}]+/gu) ?? []).map((word) => RIGHT_TO_LEFT.test(word));
  return votes.length && (votes[0] || 2 * votes.filter(Boolean).length >= votes.length) ? "rtl" : "ltr";
}

/** Split the pieces into text fields, and each field into lines. */
function fieldsOf(pieces) {
  const fields = [[[]]];
  for (const [text, style] of pieces) {
    for (const part of text.split(/([\n\u2029])/)) {
      if (part === FIELD_BREAK) fields.push([[]]);
      else if (part === "\n") fields.at(-1).push([]);
      else if (part) fields.at(-1).at(-1).push([part, style]);
    }
  }
  return fields;
}

function line(pieces) {
  const made = element("p", { dir: direction(pieces.map(([text]) => text).join("")) });
  for (const [text, style] of pieces) {
    const parts = text.split(HANDLE_OR_LINK).map((part, at) => (at % 2 ? element("bdi", { dir: "ltr" }, part) : part));
    made.append(...(style ? [element("mark", { className: style }, ...parts)] : parts));
  }
  return made;
}

export const textOf = ({ pieces }) => pieces.map(([text]) => text).join("");

export function messageView(message) {
  const { about, hasSubject, fields: names, pieces } = message;
  const text = element("div", { className: "text", tabIndex: 0, role: "group", ariaLabel: "The text" });
  const fields = fieldsOf(pieces);
  fields.forEach((lines, at) => {
    if (fields.length > 1 && names[at]) text.append(element("p", { className: "field" }, names[at]));
    for (const one of lines) text.append(line(one));
  });
  if (hasSubject) text.firstChild.className = "subject";
  if (!textOf(message).trim()) text.replaceChildren(element("p", { className: "hint" }, "This message has no text."));
  text.classList.toggle("long", textOf(message).length > LONG);
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, element("bdi", {}, value)));
  return element("div", { className: "message" }, element("dl", { className: "envelope" }, ...about.map(fact)), text);
}

/** Say what the shading means. */
export function legend({ message, favoured, rival }) {
  if (favoured === null) return ["The model will start to answer once it has examples of two classes."];
  if (!message.pieces.some(([, style]) => style)) return ["No word pushes much either way."];
  const key = (side, label) => element("mark", { className: `${side} s3` }, named(label));
  return ["Shaded words push towards ", key("for", favoured), " or ", key("against", rival)];
}

/** Say who cast a vote. */
export function voter({ by, seed, machine }) {
  const kind = machine ? "a machine" : seed ? "a seed" : "";
  return by && kind ? `${by} (${kind})` : by || kind || "someone";
}
