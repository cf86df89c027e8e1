// The prompt's tokens. The tour follows the chosen one.

import { button, byId, show } from "../dom.js";
import { clip } from "../format.js";

/** @param {import("../types.js").Context} context */
export function drawTokens({ reply, state, focus, live, goTo, set }) {
  const firstAdded = reply.tokens.length - state.added.length;
  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const step = !event.altKey && { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const last = reply.tokens.length - 1;
    set(({ position }) => ({ position: Math.max(0, Math.min(last, (position ?? last) + step)) }));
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
        click: goTo({ position }),
        keydown,
      },
      clip(label, 40),
    );
  });
  show("tokens", chips);
  const strip = byId("tokens");
  const offset =
    /** @type {HTMLElement} */ (strip.children[focus.position]).offsetTop -
    strip.offsetTop -
    strip.scrollTop;
  if (offset < 0 || offset > strip.clientHeight - 20) strip.scrollTop += offset - 2;
}
