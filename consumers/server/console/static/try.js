// Try: the answer follows the text as it is typed, and the model as it learns.

import { $, ask, element, named, percent, sentence } from "./common.js";
import { legend, messageView } from "./message.js";
import { follow, server } from "./sync.js";

const CLASSES = 8;
const typed = $("#typed");
let answered; // the text and the model's version that the answer on the screen is for
let isAsking = false;

async function update() {
  const text = typed.value;
  const wanted = `${server.version} ${text}`;
  if (isAsking || wanted === answered) return;
  isAsking = true;
  const found = text.trim() ? await ask("console/try", text).catch((error) => ({ error })) : {};
  isAsking = false;
  answered = found.error && !found.error.isFinal ? undefined : wanted;
  $("#refused").hidden = !found.error?.isFinal;
  $("#refused p").textContent = found.error ? sentence(found.error.message) : "";
  $("#untrained").hidden = found.error || server.classes.length > 1 && found.favoured !== null;
  $("#answer").hidden = !found.favoured;
  if (found.favoured) show(found);
  if (typed.value !== text) update();
}

function bar(name, value, figure, className = "") {
  const progress = element("progress", { value, className, ariaHidden: true });
  return element("li", {}, name, progress, element("span", {}, figure));
}

function show(answer) {
  const { favoured, rival, abstains, unfamiliar, probabilities, phrases } = answer;
  const sureness = percent(new Map(probabilities).get(favoured));
  $("#label").replaceChildren(named(abstains ? "No label" : favoured));
  const doubt = unfamiliar ? "but this is unlike its examples" : "which is not sure enough";
  $("#sureness").textContent = abstains || unfamiliar ? `${favoured} is ${sureness} likely, ${doubt}` : `${sureness} sure`;
  $("#message").replaceChildren(messageView(answer.message));
  $("#legend").replaceChildren(...legend(answer));

  const likely = ([name, share]) => bar(named(name), share, percent(share));
  $("#probabilities").replaceChildren(...probabilities.slice(0, CLASSES).map(likely));
  const evidence = ([text, isQuoted, push]) => {
    const name = isQuoted ? element("q", {}, element("bdi", {}, text)) : element("em", {}, text);
    return bar(name, Math.abs(push / phrases[0][2]), "", push < 0 ? "against" : "");
  };
  const side = (label, sign) => {
    const rows = phrases.filter(([, , push]) => Math.sign(push) === sign).map(evidence);
    return rows.length ? [element("li", { className: "hint" }, "For ", named(label)), ...rows] : [];
  };
  const none = element("li", { className: "hint" }, "None, so the answer is a guess.");
  $("#evidence").replaceChildren(...(phrases.length ? [...side(favoured, 1), ...side(rival, -1)] : [none]));
}

typed.oninput = update;
follow({ render: update });
