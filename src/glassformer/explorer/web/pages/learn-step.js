// Learning on real numbers: one example's loss, one weight's gradient, the step, and the loss after.

import { html } from "../dom.js";
import { fixed, percent, whole } from "../format.js";

/**
 * @typedef {object} Step
 * @property {string} prompt
 * @property {string} answer
 * @property {number} loss
 * @property {number} weight
 * @property {number} gradient
 * @property {number} rate
 * @property {number} moved
 * @property {number} loss_after_one
 * @property {number} loss_after_all
 * @property {number} weights How many there are.
 */

/** @param {Step} step */
export function oneStep(step) {
  const { prompt, answer, loss, weight, gradient, rate, moved, weights } = step;
  const token = (/** @type {string} */ text) => html("span", { class: "token" }, text);
  const [chance, after] = [loss, step.loss_after_all].map((own) => percent(Math.exp(-own)));
  /** @type {(title: string, sum: string, ...words: import("../dom.js").Child[]) => HTMLElement} */
  const card = (title, sum, ...words) =>
    html(
      "li",
      {},
      html("strong", {}, title),
      html("p", {}, words),
      html("p", { class: "sum" }, sum),
    );
  return html(
    "div",
    { id: "one-step" },
    html(
      "ol",
      {},
      card(
        "The loss",
        `−ln ${chance} = ${fixed(loss, 3)}`,
        ["After ", token(prompt), " comes ", token(answer)],
        `. The weights are still random, and give it ${chance}. The loss says how wrong that is.`,
      ),
      card(
        "A gradient",
        `gradient = ${fixed(gradient, 3)}`,
        ["Take one of the weights that score ", token(answer)],
        `, which is ${fixed(weight, 3)}. Its gradient is how fast the loss grows as it grows.`,
      ),
      card(
        "A step",
        `${fixed(weight, 3)} − ${rate} × (${fixed(gradient, 3)}) = ${fixed(moved, 3)}`,
        `Move the weight a little against its gradient. The learning rate, ${rate}, says how far.`,
      ),
      card(
        "The loss afterwards",
        `${fixed(loss, 3)} → ${fixed(step.loss_after_one, 3)}`,
        `That is one weight's work. Moving all ${whole(weights)} makes the loss ${fixed(step.loss_after_all, 3)}, which is a chance of ${after}.`,
      ),
    ),
    html(
      "p",
      {},
      "Training does this again and again, on new examples, with a step size that adapts to each weight. Press Train.",
    ),
  );
}
