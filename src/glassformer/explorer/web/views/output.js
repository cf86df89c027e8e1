import { figure } from "../draw/figure.js";
import { bar, box, pressable, text, token } from "../draw/shapes.js";
import { table } from "../draw/table.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fixed, percent } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {object} Guess
 * @property {number} position
 * @property {string} label
 * @property {string} guess
 * @property {number} prob
 * @property {string | null} actual
 * @property {number | null} actual_prob
 * @typedef {object} Data
 * @property {string} label
 * @property {number[]} final
 * @property {number | null} cap
 * @property {boolean} tied Whether the output table is the embedding's.
 * @property {{id: number, label: string, vector: number[], logit: number, prob: number}[]} rows
 * @property {Guess[]} every
 */

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export const output = (data, context) => [products(data, context), everyPosition(data, context)];

/** @type {(data: Data, context: Context) => HTMLElement} */
function products({ label, final, cap, tied, rows }, { live, explain }) {
  const strip = { x: 130, width: 350, height: 30 };
  const limit = scaleFor(...rows.map((row) => row.vector));
  const key = `${tied ? "Embeddings" : "The output table's rows"} reach ±${limit}. Only the differences between logits matter.`;
  return figure(
    {
      title: "The final vector, against the five best tokens",
      height: 88 + 38 * rows.length,
      note: key,
      hint: live && "Click a logit for its arithmetic.",
    },
    box(0, 2, 530, 52, "orange-wash", 8),
    text(120, 17, "final vector of", "small quiet end"),
    token(120, 38, label, "bold end"),
    vector(final, { ...strip, y: 28 }),
    table(
      [
        text(120, 74, tied ? "embedding of" : "output row of", "small quiet end"),
        text(580, 74, cap ? "capped product: logit" : "dot product: logit", "small quiet end"),
        text(760, 74, "softmax: probability", "small quiet end"),
      ],
      rows.map((row, i) => [
        token(120, 104 + 38 * i, row.label, "end"),
        vector(row.vector, { ...strip, y: 104 + 38 * i, limit, axis: false }),
        pressable(
          text(580, 104 + 38 * i, fixed(row.logit), "end"),
          `Logit of ${row.label}`,
          explain("logit", row.id),
        ),
        bar(596, 104 + 38 * i, 84, row.prob / rows[0].prob),
        text(760, 104 + 38 * i, percent(row.prob), "bold end"),
      ]),
    ),
  );
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function everyPosition({ every }, { focus }) {
  return figure(
    { title: "Every position predicts, in the same pass", height: 30 + 28 * every.length },
    table(
      [
        text(120, 12, "after", "small quiet end"),
        text(150, 12, "the best guess", "small quiet"),
        "its probability",
        text(480, 12, "what really came next", "small quiet"),
        "its probability",
      ],
      every.map(({ position, label, guess, prob, actual, actual_prob }, i) => {
        const y = 40 + 28 * i;
        return [
          position === focus.position && box(0, y - 13, 760, 26, "blue-wash", 6),
          token(120, y, label, "bold end"),
          token(150, y, guess),
          bar(270, y, 100, prob),
          text(438, y, percent(prob), "end"),
          actual === null || actual_prob === null
            ? text(480, y, "still to be drawn", "quiet")
            : [
                token(480, y, actual),
                ...bar(596, y, 84, actual_prob, "orange"),
                text(754, y, percent(actual_prob), "end"),
              ],
        ];
      }),
    ),
  );
}
