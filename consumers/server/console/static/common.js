// What every screen uses. Text only ever enters a page as a text node.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A class's name, which may break after an underscore. */
export function named(label) {
  return element("bdi", {}, ...label.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]));
}

export function percent(share) {
  if (share > 0.995) return ">99%";
  return share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

/** The server's answer in JSON. An error has the server's `reason`, and a message for people. */
export async function ask(path, options) {
  let response, answer;
  try {
    response = await fetch(path, options);
    answer = await response.json();
  } catch {
    throw new Error(response ? "the server failed" : "the server cannot be reached");
  }
  if (response.status === 401) location.assign("/login");
  if (!response.ok) throw Object.assign(new Error(answer.detail), { reason: answer.reason });
  return answer;
}

export const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;

/** Say what went wrong, or with no text, stop saying it. */
export function notify(text = "") {
  Object.assign($("#notice"), { textContent: text, hidden: !text });
}

$("#notice").addEventListener("click", () => notify());

/** Show a message with its words shaded by how they pushed. */
export function showMessage({ pieces, headers, favoured, rival, features }) {
  const shaded = ([text, shade]) =>
    shade ? element("mark", { className: `${shade > 0 ? "for" : "against"} s${Math.abs(shade)}` }, text) : text;
  const text = $("#text");
  text.replaceChildren();
  for (const piece of pieces) text.append(shaded(piece));
  text.classList.toggle("long", text.textContent.length > 320);
  text.scrollTop = 0;
  Object.assign($("#headers"), { textContent: headers ?? "", hidden: !headers });

  const legend = $("#legend");
  if (favoured === null) {
    legend.replaceChildren("The model will start to answer once it has examples of two classes.");
  } else if (!pieces.some(([, shade]) => shade)) {
    legend.replaceChildren(features.length ? "No word pushes much either way." : "The model knows none of these words.");
  } else {
    const key = (side, label) => element("mark", { className: `${side} s3` }, named(label));
    legend.replaceChildren("Words push towards ", key("for", favoured), " or ", key("against", rival));
  }
}
