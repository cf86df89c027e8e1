// An encoder-decoder at work: a sentence, its translation, and the attention between their words.

import { button, html } from "../dom.js";
import { beams, probabilities } from "./translate-search.js";
import { heads, patterns } from "./translate-stacks.js";
import { links } from "./translate-words.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context } from "../types.js"
 * @typedef {"encoder" | "decoder" | "cross"} Kind
 * @typedef {{token: string, parent: number, score: number, wins: boolean}} Beam
 * @typedef {object} Data
 * @property {boolean} [needs_download]
 * @property {string} source
 * @property {string[]} languages
 * @property {string} text
 * @property {boolean} is_cut
 * @property {string} unedited
 * @property {{target: string[], source: string[], shares: number[][]}} words
 * @property {{source: string[], target: string[]}} tokens
 * @property {string[]} written
 * @property {number[]} probabilities
 * @property {Record<Kind, number[][]>} patterns
 * @property {number[]} averaged The first and last block of the means.
 * @property {Record<Kind, number[]>} shape Blocks and heads.
 * @property {Beam[][]} beams
 */

const NAMES = new Intl.DisplayNames(["en"], { type: "language" });

/** @type {(data: Data, context: Context) => Child[]} */
export function translate(data, context) {
  if (data.needs_download) {
    const click = () => context.set({ download: true });
    return [button({ class: "primary", "data-key": "download", click }, "Download it")];
  }
  if (!data.languages) return [];
  if (!data.words) return [form(data, context)];
  return [
    [form(data, context), outcome(data, context), links(data, context), heads(data, context)],
    patterns(data, context),
    probabilities(data, context),
    beams(data),
  ];
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function form({ source, languages }, { state, set }) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    const fields = new FormData(event.currentTarget);
    const [text, target, to] = ["source", "target", "to"].map((name) => String(fields.get(name)));
    const isStale = target === state.target && (text !== source || to !== state.to);
    set({ source: text, target: (!isStale && target) || null, to, part: null });
  }
  /** @type {(label: string, name: string, value: string) => HTMLElement} */
  const field = (label, name, value) =>
    html("label", {}, label, html("input", { name, value, autocomplete: "off", "data-key": name }));
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const change = ({ currentTarget }) => currentTarget.form?.requestSubmit();
  const options = languages.map((code) =>
    html("option", { value: code, selected: code === state.to }, `into ${NAMES.of(code)}`),
  );
  return html(
    "form",
    { class: "second", submit },
    field("English", "source", source),
    html("select", { name: "to", "aria-label": "Language", "data-key": "to", change }, options),
    field("Your own translation", "target", state.target ?? ""),
    html("button", { class: "primary", "data-key": "run" }, "Run"),
  );
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function outcome({ text: written, unedited, is_cut }, { state }) {
  const isEdited = state.off.length > 0;
  return html(
    "p",
    { id: "translation" },
    isEdited ? "Without the heads that are off, it writes: " : "The model writes: ",
    html("strong", {}, written),
    is_cut && " (cut short at this page's limit; try a shorter sentence)",
    isEdited && (written === unedited ? " That is no change." : ` With them: ${unedited}`),
  );
}
