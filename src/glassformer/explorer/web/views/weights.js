import { figure } from "../draw/figure.js";
import { arrow, bar, box, line, pressable, text, token } from "../draw/shapes.js";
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
 * @property {number[]} input The normed vector.
 * @property {Record<"q" | "k" | "v", number[]>} projected
 * @property {number[]} query
 * @property {number} length
 * @property {number} divisor
 * @property {number | null} cap
 * @property {number} slope Of ALiBi.
 * @property {Row[]} rows
 * @property {number} others
 * @property {number} rest
 */

/**
 * @param {Data} data
 * @param {import("../types.js").Context} context
 */
export function weights(
  { label, input, projected, query, length, divisor, cap, slope, rows, others, rest },
  { focus, live, explain },
) {
  const limit = scaleFor(query, ...rows.map((row) => row.vector));
  const strip = { x: 120, width: 150, height: 28, limit, axis: false };
  const headers = {
    110: "the key of",
    326: "length",
    408: "cos θ",
    496: "q · k",
    584: cap || slope ? "score" : `÷ ${Number(divisor.toPrecision(4))}`,
    760: "softmax: weight",
  };
  const bottom = 104 + 34 * rows.length;
  return [
    projections(label, input, projected, focus),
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

const ROLES = /** @type {const} */ ([
  ["q", "query", "what it looks for"],
  ["k", "key", "what it can be found by"],
  ["v", "value", "what it hands over"],
]);

/** @type {(label: string, input: number[], projected: Data["projected"], focus: import("../types.js").Focus) => HTMLElement} */
function projections(label, input, projected, { layer, head }) {
  const rows = ROLES.map(([letter, name, role], i) => {
    const [y, values] = [34 + 72 * i, projected[letter]];
    return [
      arrow(250, 106, 300, y),
      box(306, y - 24, 116, 48, "purple-wash outlined", 6),
      text(364, y - 9, `× W_${letter.toUpperCase()}`, "bold middle"),
      text(364, y + 11, `${whole(input.length)} × ${values.length}`, "small quiet middle"),
      arrow(428, y, 462, y),
      text(470, y - 26, `${name}: ${role}`, "small"),
      vector(values, { x: 470, y: y + 6, width: 240, height: 40 }),
    ];
  });
  return figure(
    {
      title: `One vector becomes a query, a key and a value, in head ${layer}.${head}`,
      height: 212,
      note: "Each head has three tables of its own, and uses them at every position. Below, the query meets every key.",
    },
    token(0, 44, label, "bold", 20),
    text(0, 66, `${whole(input.length)} numbers, after the norm`, "small quiet"),
    vector(input, { x: 0, y: 106, width: 240, axis: false }),
    rows,
  );
}
