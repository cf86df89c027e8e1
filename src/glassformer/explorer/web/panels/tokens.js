// The prompt's tokens. The tour follows the chosen one.

import { button, byId, show } from "../dom.js";

/** @param {import("../types.js").Context} context */
export function drawTokens({ reply, state, focus, live, goTo, set }) {
  const firstAdded = reply.tokens.length - state.added.length;
  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const position = focus.position + ({ ArrowRight: 1, ArrowLeft: -1 }[event.key] ?? Number.NaN);
    if (Number.isNaN(position) || !event.target) return;
    event.preventDefault();
    if (position >= 0 && position < reply.tokens.length) set({ position });
  }
  const chips = reply.tokens.map((label, position) => {
    const isChosen = position === focus.position;
    return button(
      {
        class: position >= firstAdded ? "token added" : "token",
        title: `Position ${position}, id ${reply.ids[position]}`,
        "aria-current": isChosen,
        "data-key": isChosen ? "chosen" : null,
        tabindex: isChosen ? 0 : -1, // one tab stop, and arrow keys within it
        disabled: !live,
        click: () => {
          /** @type {HTMLElement} */ (document.activeElement).blur();
          goTo({ position })?.();
        },
        keydown,
      },
      label,
    );
  });
  show("tokens", chips);
  const strip = byId("tokens");
  const offset = chips[focus.position].offsetTop - strip.offsetTop - strip.scrollTop;
  if (offset < 0 || offset > strip.clientHeight - 20) strip.scrollTop += offset - 2;
}
