// Try: the answer follows the text as it is typed.

import { $, ask, element, named, notify, percent, sentence, showMessage } from "./common.js";

const CLASSES = 8;
const typed = $("#typed");
let asking = false;

async function update() {
  if (asking) return;
  asking = true;
  const text = typed.value;
  try {
    if (text.trim()) show(await ask("/console/try", { method: "POST", body: text }));
    else $("#answer").hidden = true;
    notify();
  } catch (error) {
    $("#answer").hidden = true;
    notify(sentence(error.message));
  }
  asking = false;
  if (typed.value !== text) update();
}

function bar(name, value, figure, className = "") {
  const progress = element("progress", { value, className, ariaHidden: true });
  return element("li", {}, name, progress, element("span", {}, figure));
}

function show(answer) {
  const { favoured, abstains, probabilities, features } = answer;
  $("#untrained").hidden = favoured !== null;
  $("#answer").hidden = favoured === null;
  if (favoured === null) return;
  const sureness = percent(new Map(probabilities).get(favoured));
  $("#label").replaceChildren(named(abstains ? "No label" : favoured));
  $("#sureness").textContent = abstains ? `${favoured}, at ${sureness}, is not sure enough` : `${sureness} sure`;
  showMessage(answer);

  const likely = ([name, share]) => bar(element("bdi", {}, name), share, percent(share));
  $("#probabilities").replaceChildren(...probabilities.slice(0, CLASSES).map(likely));
  const strongest = Math.max(...features.map(([, , push]) => Math.abs(push)), 1e-9);
  const evidence = ([name, group, push]) =>
    bar(
      element("bdi", {}, name, " ", element("small", {}, group)),
      Math.abs(push) / strongest,
      `${push < 0 ? "−" : "+"}${Math.abs(push).toFixed(2)}`,
      push < 0 ? "against" : "",
    );
  const none = element("li", { className: "hint" }, "None, so the answer is a guess.");
  $("#features").replaceChildren(...(features.length ? features.map(evidence) : [none]));
}

typed.addEventListener("input", update);
update();
