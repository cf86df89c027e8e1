// Why one token: a minimal pair, and the few heads and neurons that carry its difference.

import { button, html } from "../dom.js";
import { roughPercent } from "../format.js";
import { changeOf } from "../panels/changes.js";
import { keyOf } from "../state.js";
import { card, switchable } from "./why-card.js";
import { graph } from "./why-graph.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context, State } from "../types.js"
 * @typedef {{value: number, is_start: boolean, before: string, token: string, after: string}} Passage
 * @typedef {object} Part
 * @property {"head" | "neuron" | "feature"} kind
 * @property {number} layer
 * @property {number} index
 * @property {number} position
 * @property {number} estimate
 * @property {number} effect
 * @property {number} direct
 * @property {boolean} acts_directly
 * @property {boolean} is_on_route
 * @property {number | null} source The position that a head reads.
 * @property {number} probability The answer's, without it.
 * @property {[string, number][]} reads
 * @property {[string, number][]} promotes
 * @property {Passage[] | null} passages
 * @property {string | null} looks Why a head attends to its source.
 * @typedef {{pos: number, text: string, is_word: boolean}} Word
 * @typedef {object} Data
 * @property {string} answer
 * @property {number} answer_id
 * @property {number} probability
 * @property {number | null} because The word that is followed.
 * @property {Word[]} words
 * @property {number[]} [turning] The words whose replacement turns the answer.
 * @property {{replacement: string, left: number}} [pair] With the answer's probability there.
 * @property {{rival: string, before: number[], after: number[]}} [contrast]
 * @property {{id: number, label: string}} [suggestion] A content word that is close behind.
 * @property {boolean} [is_partial] The route is yet to come.
 * @property {{part: number, role: string, share: number}[]} [route]
 * @property {number} together
 * @property {string} verdict
 * @property {string} quantity
 * @property {Part[]} parts
 * @property {{lanes: number[][], depths: number[], places: number[][]}} layout See display/layout.py.
 * @property {{source: number, target: number, estimate: number}[]} links
 */

let isUnfolded = false; // whether all parts are shown

/** @type {(data: Data, context: Context) => Child[]} */
export function why(data, context) {
  if (data.is_partial) return [html("p", { class: "quiet" }, "Measuring which heads carry it…")];
  if (!data.parts) return [];
  const chosen = chosenPart(data, context.state);
  const [picture, details] = [graph(data, chosen, context), chosen && card(data, chosen, context)];
  if (!data.route) return [picture, details];
  /** @param {{currentTarget: HTMLDetailsElement}} event */
  const toggle = ({ currentTarget }) => {
    isUnfolded = currentTarget.open;
  };
  const summary = html("summary", {}, `All ${data.parts.length} parts that were measured`);
  return [
    [data.route.length > 0 && route(data, chosen, context), html("p", {}, data.verdict)],
    [details, html("details", { open: isUnfolded, toggle }, summary, picture)],
  ];
}

/** @type {(data: Data, chosen: Part | undefined, context: Context) => HTMLElement} */
function route(data, chosen, { state, set }) {
  /** @param {number} share */
  function measured(share) {
    const bar = html("span", { class: "bar" });
    bar.style.width = `${100 * Math.max(0, Math.min(1, share))}%`;
    const reading = roughPercent(Math.abs(share) < 0.005 ? 0 : share).replace("-", "−");
    return [html("td", { class: "number" }, reading), html("td", { class: "track" }, bar)];
  }
  const rows = (data.route ?? []).map((step) => {
    const part = data.parts[step.part];
    const own = switchable(part, data);
    const attributes = {
      class: own && changeOf(state, own) && "off",
      "aria-pressed": String(part === chosen),
      "data-key": keyOf(part),
      click: () => set({ part: keyOf(part) }),
    };
    const name = button(attributes, `${part.kind} ${part.layer}.${part.index}`);
    const cells = [html("th", { scope: "row" }, name), html("td", {}, step.role)];
    return html("tr", {}, cells, measured(step.share));
  });
  const names = ["Part", "What it does"].map((name) => html("th", { scope: "col" }, name));
  const last = html("th", { scope: "col", colspan: 2 }, "Share of the difference");
  const all = html("th", { scope: "row", colspan: 2 }, "All of these at once");
  return html(
    "table",
    { id: "route" },
    html(
      "caption",
      {},
      "A head moves information between words, and a neuron works at one place in the text. The number before the dot is its block, or layer. The difference is how far the answer's lead falls in the second text, in logits, the scores that become probabilities. A part's share is the fall when only that part acts as in the second text. Parts feed one another, so shares need not add up. These parts carry the difference for this pair; what the model knows may be stored in others. Click one for more.",
    ),
    html("thead", {}, html("tr", {}, names, last)),
    html("tbody", {}, rows),
    rows.length > 1 && html("tfoot", {}, html("tr", {}, all, measured(data.together))),
  );
}

/** @type {(data: Data, state: State) => {part: import("../panels/changes.js").Part, key: string} | undefined} */
export function chosenToSwitch(data, state) {
  const chosen = chosenPart(data, state);
  const part = chosen && switchable(chosen, data);
  return part && { part, key: keyOf(part) };
}

/** With no route, by default the strongest.
 * @type {(data: Data, state: State) => Part | undefined} */
function chosenPart({ parts = [], route }, state) {
  const [strongest] = route ? [] : parts.toSorted((a, b) => b.effect - a.effect);
  return parts.find((part) => keyOf(part) === state.part) ?? strongest;
}
