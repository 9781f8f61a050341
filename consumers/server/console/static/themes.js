// Review's themes: groups of messages that no class seems to cover, to be given a class together.

import { $, ask, element, number, patch, pause } from "./common.js";
import { messageView, voter } from "./message.js";

const EVERY_MS = 15_000;

let themes = [];
export let opened; // the theme on the screen: its `items` each have a `row` and a tick `box`

export const ticked = () => opened.items.filter(({ box }) => box.checked);
const title = ({ words }) => words.map((word) => `“${word}”`).join(", ");

export function closeTheme(isDone = false) {
  if (isDone) themes = themes.filter((theme) => title(theme) !== title(opened));
  opened = undefined;
  $("#members").replaceChildren();
}

async function openTheme(theme) {
  const { items } = await ask("console/theme", theme.keys);
  for (const item of items) {
    item.box = element("input", { type: "checkbox", checked: true, ariaLabel: `Include message ${item.subject.id}` });
    item.row = element("li", {}, item.box, element("div", {}, messageView(item.message), element("p", { className: "warning" })));
  }
  opened = { ...theme, items };
  $("#members").replaceChildren(...items.map(({ row }) => row));
}

/** Show the offers and any open theme. A message that is erased or labelled meanwhile is unticked. */
export function renderThemes() {
  const offer = (theme, at) =>
    element("li", {}, element("button", { value: at }, element("bdi", {}, title(theme)), element("span", {}, `${number(theme.keys.length)} messages`)));
  patch($("#themes ul"), ...themes.map(offer));
  $("#themes").hidden = !themes.length;
  $("#theme").hidden = !opened;
  if (!opened) return;
  for (const { stored, row, box } of opened.items) {
    const [vote] = stored?.label ? stored.votes : [];
    box.disabled = Boolean(stored?.isErased || (vote && !vote.machine));
    if (box.disabled) box.checked = false;
    if (stored?.isErased) $(".message", row)?.remove();
    $(".warning", row).textContent = !box.disabled ? "" : vote ? `Labelled “${vote.label}” by ${voter(vote)}.` : "This message has been erased.";
  }
  $("#theme bdi").textContent = title(opened);
  $("#give span").textContent = `Give these ${ticked().length} a class`;
  $("#give").disabled = !ticked().length;
}

/** Keep the offers up to date. `render` draws the whole screen. */
export async function offerThemes(render) {
  $("#themes").onclick = async ({ target }) => {
    const theme = themes[target.closest("button")?.value];
    if (theme) await openTheme(theme).then(render, () => {}); // the page already says if the server is away
  };
  $("#members").onclick = ({ target }) => {
    if (!target.matches("input") && getSelection().isCollapsed) target.closest("li")?.firstChild.click();
    render();
  };
  for (await pause(1000); ; await pause(EVERY_MS)) {
    themes = await ask("console/themes").catch(() => themes);
    render();
  }
}
