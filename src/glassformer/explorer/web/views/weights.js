import { figure } from "../draw/figure.js";
import { bar, box, line, pressable, text, token } from "../draw/shapes.js";
import { table } from "../draw/table.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fitted, fixed, percent, whole } from "../format.js";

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
  const strip = { x: 120, width: 150, height: 28, limit, axis: false };
  const headers = {
    110: "the key of",
    326: "length",
    408: "cos θ",
    496: "q · k",
    584: cap ? "score" : `÷ ${Number(divisor.toPrecision(4))}`,
    760: "softmax: weight",
  };
  const bottom = 104 + 34 * rows.length;
  return [
    figure(
      {
        title: `One query meets each key, in head ${focus.layer}.${focus.head}`,
        height: bottom + (others ? 12 : -12),
        note: `Bars reach ±${limit}.`,
        hint: live && "Click a score or a weight for its arithmetic.",
      },
      box(0, 2, 336, 52, "orange-wash", 8),
      text(110, 17, "the query of", "small quiet end"),
      token(110, 38, label, "bold end", 11),
      vector(query, { ...strip, y: 28 }),
      text(326, 28, fitted(length, 1, 5) ?? "", "end"),
      table(
        Object.entries(headers).map(([x, name]) => text(Number(x), 74, name, "small quiet end")),
        rows.map((row, i) => {
          const y = 104 + 34 * i;
          const angle = Math.acos(Math.max(-1, Math.min(1, row.cosine)));
          return [
            token(110, y, row.label, "end", 11),
            vector(row.vector, { ...strip, y }),
            text(326, y, fitted(row.length, 1, 5) ?? "", "end"),
            line(`M346 ${y + 7}h14`, "orange", 2),
            line(`M346 ${y + 7}l${14 * Math.cos(angle)} ${-14 * Math.sin(angle)}`, "blue", 2),
            text(408, y, fixed(row.cosine), "end"),
            text(496, y, fitted(row.dot, 1, 8) ?? "", "end"),
            pressable(
              text(584, y, fitted(row.score, 2, 8) ?? "", "end"),
              `Score of position ${row.key}`,
              explain("score", row.key),
            ),
            bar(596, y, 84, row.weight),
            pressable(
              text(760, y, percent(row.weight), "bold end"),
              `Weight of position ${row.key}`,
              explain("weight", row.key),
            ),
          ];
        }),
      ),
      others > 0 &&
        text(
          760,
          bottom,
          `${others > 1 ? `${whole(others)} other keys share` : "1 other key has"} ${percent(rest)}`,
          "quiet end",
        ),
    ),
  ];
}
