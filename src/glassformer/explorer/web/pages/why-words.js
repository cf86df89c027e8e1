// The minimal pair: the sentence above the same sentence with one word replaced, each with its answer.

import { button, html } from "../dom.js";
import { clip, percent } from "../format.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context } from "../types.js"
 * @import { Data, Word } from "./why.js"
 */

/** @param {string} text */
const shown = (text) => clip(text.trim() || (text.includes("\n") ? "⏎" : "␣"), 30);

/** @type {(data: Data, context: Context) => HTMLElement} */
export function pair(data, context) {
  const { words, because, turning = [], answer, probability, contrast, pair, suggestion } = data;
  const { state, set } = context;
  /** @param {Word} word */
  function chip({ pos, text, is_word }) {
    if (!is_word) return html("span", {}, shown(text));
    const attributes = {
      class: turning.includes(pos) && "turning-word",
      "aria-pressed": String(pos === because),
      "data-key": `word ${pos}`,
      click: () => set({ because: pos, instead: null, part: null }),
    };
    return button(attributes, shown(text));
  }
  /** @param {Word} word */
  const echo = ({ pos, text, is_word }) =>
    pos === because
      ? ownWord(data, context)
      : html("span", { class: is_word && "word" }, shown(text));

  const [before, after] = [contrast?.before, contrast?.after];
  const first = outcome([answer, probability], contrast && before && [contrast.rival, before[1]]);
  const second =
    pair &&
    (contrast && after
      ? outcome([contrast.rival, after[1]], [answer, pair.left], "rival")
      : outcome([answer, pair.left]));
  const whole = {
    "aria-pressed": String(state.because === "none"),
    "data-key": "all words",
    click: () => set({ because: "none", instead: null, part: null }),
  };
  const other = () => set({ answer: suggestion?.id, because: null, instead: null, part: null });
  return html(
    "div",
    { id: "pair" },
    html("div", { class: "words", role: "group", "aria-label": "Your text" }, words.map(chip)),
    first,
    second && [html("div", { class: "words second-text" }, words.map(echo)), second],
    html(
      "div",
      { class: "quiet hint" },
      pair
        ? "Any word may matter: only a few replacements were tried. Click a word to replace it."
        : "Click a word to replace it.",
      turning.length > 1 && " Dotted words were seen to matter.",
      suggestion &&
        button(
          { class: "primary", "data-key": "suggestion", click: other },
          `Explain ${clip(suggestion.label, 16)} instead`,
        ),
      button(whole, "Explain with no pair"),
    ),
  );
}

/** @type {(leader: [string, number], other?: [string, number], kind?: string) => HTMLElement} */
function outcome(leader, other, kind = "") {
  /** @param {[string, number]} token */
  const named = ([label, share]) => [
    html("span", { class: "token" }, clip(label, 18)),
    ` ${percent(share)}`,
  ];
  return html(
    "div",
    { class: `outcome ${kind}` },
    html("strong", {}, "→ ", named(leader)),
    other && html("span", { class: "quiet" }, named(other)),
  );
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function ownWord({ because, pair }, { set }) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    const instead = String(new FormData(event.currentTarget).get("instead")).trim() || null;
    set({ because, instead, part: null });
  }
  const value = pair?.replacement ?? "";
  const field = { name: "instead", value, size: Math.min(30, value.length + 2), maxlength: 100 };
  const plain = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };
  return html(
    "form",
    { submit },
    html("input", { ...field, ...plain, "aria-label": "The replacement", "data-key": "instead" }),
  );
}
