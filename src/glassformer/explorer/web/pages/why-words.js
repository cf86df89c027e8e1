// The sentence, with each word tinted by how much the answer depends on it.

import { button, html } from "../dom.js";
import { clip, percent, signed } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @import { Data } from "./why.js"
 */

const TINT = 45; // per cent, the most under which text still reads well

/** @type {(data: Data, context: Context) => HTMLElement} */
export function words({ words, because, answer }, { reply, set }) {
  const peak = Math.max(0.01, ...words.map(({ effect }) => Math.abs(effect)));
  const chips = reply.tokens.map((label, position) => {
    const word = words.find(({ pos }) => pos === position);
    if (!word) return html("span", { class: "token quiet" }, clip(label, 16));
    const { effect, replacements, probability } = word;
    const chip = button(
      {
        class: "token",
        title: `With ${replacements.join(", ")} instead, the answer has ${percent(probability)}`,
        "aria-pressed": String(position === because),
        "data-key": `word ${position}`,
        click: () => set({ because: position, part: null }),
      },
      clip(label, 16),
      html("small", {}, signed(effect)),
    );
    const colour = `var(--${effect < 0 ? "orange" : "blue"}) ${(TINT * Math.abs(effect)) / peak}%`;
    chip.style.background = `color-mix(in srgb, ${colour}, var(--card))`;
    return chip;
  });
  const all = {
    "aria-pressed": String(because === null),
    "data-key": "all words",
    click: () => set({ because: "none", part: null }),
  };
  return html(
    "div",
    { id: "words", role: "group", "aria-label": "The word to follow" },
    chips,
    html("strong", { class: "token" }, `→ ${clip(answer, 16)}`),
    html("span", { class: "quiet" }, "Click a word to follow it, or see"),
    button(all, "all words"),
  );
}
