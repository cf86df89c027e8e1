import { figure } from "../draw/figure.js";
import { box, line, text, token } from "../draw/shapes.js";
import { table } from "../draw/table.js";
import { fixed, percent, roughPercent, whole } from "../format.js";

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {number} temperature
 * @property {number[]} x
 * @property {number[]} exp
 * @property {number} total
 * @property {number[]} probs
 * @property {number} among_all The leader's probability when every token takes part.
 * @typedef {{labels: string[], columns: Column[], vocab: number}} Data
 */

/** @param {Data} data */
export const softmax = (data) => [compared(data), steps(data.labels, data.columns[1])];

/** @param {Data} data */
function compared({ labels, columns, vocab }) {
  const moods = ["flatter: temperature 6", "as they are", "sharper: temperature 1/6"];
  const amongAll = columns.map((column) => percent(column.among_all)).join(", ");
  return figure(
    {
      title: "The same scores at three scales",
      height: 244,
      note: `Among all ${whole(vocab)} tokens, the leader would get ${amongAll}.`,
    },
    labels.map((label, row) => token(112, 74 + 30 * row, label, "end")),
    columns.map(({ name, probs }, index) => {
      const x = 124 + 214 * index;
      return [
        box(x, 0, 206, 244, index === 1 ? "blue-wash" : "wash", 10),
        text(x + 12, 20, `softmax(${name})`, "bold"),
        text(x + 12, 42, moods[index], "small quiet"),
        ...probs.flatMap((prob, row) => [
          box(x + 12, 64 + 30 * row, 144 * prob, 20, "blue"),
          text(x + 18 + 144 * prob, 74 + 30 * row, roughPercent(prob), "small"),
        ]),
      ];
    }),
  );
}

/**
 * @param {string[]} labels
 * @param {Column} column
 */
function steps(labels, { x, exp, total, probs }) {
  const headers = ["score, x", "1. raise e to it", `3. divide by ${fixed(total, 3)}`];
  const bottom = 44 + 26 * labels.length;
  return figure(
    { title: "The three steps, for x", height: bottom + 20 },
    table(
      ["token", ...headers.map((header, i) => text(280 + 220 * i, 14, header, "quiet end"))],
      labels.map((label, row) => [
        token(112, 42 + 26 * row, label, "end"),
        text(280, 42 + 26 * row, fixed(x[row], 3), "end"),
        text(500, 42 + 26 * row, fixed(exp[row], 3), "end"),
        text(720, 42 + 26 * row, percent(probs[row]), "bold end"),
      ]),
    ),
    line(`M380 ${bottom - 12}h120M600 ${bottom - 12}h120`, "quiet"),
    text(500, bottom + 4, `2. total ${fixed(total, 3)}`, "bold end"),
    text(720, bottom + 4, "100%", "quiet end"),
  );
}
