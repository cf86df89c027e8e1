import { figure } from "../draw/figure.js";
import { bar, box, line, pressable, text, token } from "../draw/shapes.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fixed, percent, whole } from "../format.js";

/**
 * @typedef {object} Row
 * @property {number} key
 * @property {string} label
 * @property {number[]} vector
 * @property {number} length
 * @property {number} cosine
 * @property {number} dot
 * @property {number} score
 * @property {number} weight
 * @typedef {object} Data
 * @property {string} label
 * @property {number[]} query
 * @property {number} length
 * @property {number} divisor
 * @property {number | null} cap
 * @property {Row[]} rows
 * @property {number} others
 * @property {number} rest
 */

/**
 * @param {Data} data
 * @param {import("../types.js").Context} context
 */
export function weights(
  { label, query, length, divisor, cap, rows, others, rest },
  { focus, live, explain },
) {
  const limit = scaleFor(query, ...rows.map((row) => row.vector));
  const strip = { x: 120, width: 170, height: 28, limit, axis: false };
  const headers = {
    345: "length",
    442: "cos θ",
    508: "q · k",
    578: cap ? "score" : `÷ ${divisor}`,
    760: "softmax: weight",
  };
  const bottom = 104 + 34 * rows.length;
  return [
    figure(
      {
        title: `One query meets each key, in head ${focus.layer}.${focus.head}`,
        height: bottom + (others ? 12 : -12),
        note: `Bars reach ±${limit}.${live ? " Click a score or a weight for its arithmetic." : ""}`,
      },
      box(0, 2, 360, 52, "orange-wash", 8),
      text(110, 17, "the query of", "small quiet end"),
      token(110, 38, label, "bold end", 11),
      vector(query, { ...strip, y: 28 }),
      text(345, 28, fixed(length, 1), "end"),
      text(110, 74, "the key of", "small quiet end"),
      Object.entries(headers).map(([x, name]) => text(Number(x), 74, name, "small quiet end")),
      rows.map((row, i) => {
        const y = 104 + 34 * i;
        const angle = Math.acos(Math.max(-1, Math.min(1, row.cosine)));
        return [
          token(110, y, row.label, "end", 11),
          vector(row.vector, { ...strip, y }),
          text(345, y, fixed(row.length, 1), "end"),
          line(`M370 ${y + 7}h16`, "orange", 2),
          line(`M370 ${y + 7}l${16 * Math.cos(angle)} ${-16 * Math.sin(angle)}`, "blue", 2),
          text(442, y, fixed(row.cosine), "end"),
          text(508, y, fixed(row.dot, 1), "end"),
          pressable(
            text(578, y, fixed(row.score), "end"),
            `Score of position ${row.key}`,
            explain("score", row.key),
          ),
          bar(598, y, 94, row.weight),
          pressable(
            text(760, y, percent(row.weight), "bold end"),
            `Weight of position ${row.key}`,
            explain("weight", row.key),
          ),
        ];
      }),
      others > 0 &&
        text(760, bottom, `${whole(others)} other keys share ${percent(rest)}`, "quiet end"),
    ),
  ];
}
