// Train a small model, and watch its curves, its text and its heads.

import { button, html } from "../dom.js";
import { save } from "../draw/figure.js";
import { fixed, whole } from "../format.js";
import { fetchFolder } from "../source.js";
import { FRESH, RUN } from "../state.js";
import { store, stored } from "../storage.js";
import { chart } from "./learn-chart.js";
import { HOW_TO_READ_HEADS, heads } from "./learn-heads.js";
import { recipe } from "./learn-recipe.js";
import { oneStep } from "./learn-step.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context } from "../types.js"
 * @typedef {[step: number, value: number][]} Points
 * @typedef {{name: string, losses: Points, held_out: Points, accuracy: Points}} Curve
 * @typedef {{loss: number | null, accuracy: number | null}} Scores On held-out text.
 * @typedef {object} Run
 * @property {Curve[]} curves Its own, and any that it is compared with.
 * @property {number} steps In all.
 * @property {number} step Whose model is shown.
 * @property {number[]} kept
 * @property {string[]} [models] Of a run that the command made: the model of each kept step.
 * @property {number} [every] How far apart its kept steps are.
 * @property {string} [sample]
 * @property {string | null} [failure]
 * @property {Scores} [edited]
 * @property {import("./learn-heads.js").Head[]} heads
 * @property {import("./learn-step.js").Step} [one_step]
 * @property {boolean} [is_partial]
 * @typedef {Run & Scores} Data
 */

const PACE_MS = 120; // so that a run which the server has already made can still be watched

/** The run that is being trained. @type {string | undefined} */
let training;
let timer = 0;

export function stopTraining() {
  clearTimeout(timer);
  training = undefined;
}

/** @type {(data: Data, context: Context) => Child[]} */
export function learn(data, context) {
  const { state, set } = context;
  if (data.models) {
    const own = button({ click: () => set({ ...FRESH, model: RUN }) }, "Train one of your own");
    const move = (/** @type {number} */ i) => set({ model: data.models?.[i] }, "dragging");
    return [[board(chart(data, data.steps, move), scores(data, own), heads(data.heads, context))]];
  }
  // A server shares a run among all who have its recipe, so it may be ahead of this student.
  const reached = Math.min(state.step, data.step); // not a step that is only asked for
  const furthest = Math.max(reached, Number(stored(`furthest ${state.run}`)));
  store(`furthest ${state.run}`, String(furthest));
  const isOver = Boolean(data.failure) || data.step === data.steps;
  if (training !== state.run || isOver) stopTraining();
  const onwards = () => set({ step: data.step + (data.every ?? 1) }, "training");
  clearTimeout(timer);
  if (training && !data.is_partial) timer = setTimeout(onwards, PACE_MS);

  function toggle() {
    const wasTraining = training;
    stopTraining();
    if (wasTraining) return set({ step: data.step }, "training");
    training = state.run;
    onwards();
  }
  /** @param {number} index */
  function move(index) {
    stopTraining();
    set({ step: data.kept[index] }, "dragging");
  }
  async function download() {
    const folder = await context.attempt(
      () => fetchFolder({ ...state, step: data.step }),
      () => true,
    );
    if (folder)
      save(new Blob([Uint8Array.from(atob(folder.data), (c) => c.charCodeAt(0))]), folder.name);
  }
  const action = { class: "primary", "data-key": "train", disabled: isOver, click: toggle };
  const train = button(action, training ? "Pause" : "Train");
  const saver = button({ "data-key": "folder", click: download }, "Download this model");
  const isFirst = !furthest && !training && !state.against;
  return [
    [
      recipe(train, furthest, context),
      data.failure && html("p", { class: "warning" }, data.failure),
      board(
        isFirst ? data.one_step && oneStep(data.one_step) : chart(data, furthest, move),
        scores(data, saver),
        heads(data.heads, context),
      ),
      !isFirst && !state.step && !training && data.one_step && oneStep(data.one_step),
    ],
  ];
}

/** @type {(curves: Child, numbers: Child, heads: Child) => HTMLElement} */
const board = (curves, numbers, heads) =>
  html(
    "div",
    { id: "board" },
    html("div", {}, curves, numbers, html("p", { class: "quiet" }, HOW_TO_READ_HEADS)),
    heads,
  );

/** @type {(data: Data, action: HTMLElement) => HTMLElement} */
function scores({ step, loss, accuracy, edited, sample }, action) {
  /** @param {Scores} own */
  const told = (own) =>
    [
      own.loss !== null && `loss ${fixed(own.loss)}`,
      own.accuracy !== null && `accuracy ${fixed(100 * own.accuracy, 1)}%`,
    ]
      .filter(Boolean)
      .join(", ");
  const unseen =
    loss === null ? "." : `, on text that it has not seen: ${told({ loss, accuracy })}.`;
  return html(
    "div",
    { id: "scores" },
    html(
      "p",
      {},
      html("strong", {}, `Step ${whole(step)}`),
      unseen,
      edited && html("strong", { class: "changed" }, ` With your edits: ${told(edited)}.`),
      sample && [" It writes ", html("span", { class: "token sample" }, sample)],
    ),
    action,
  );
}
