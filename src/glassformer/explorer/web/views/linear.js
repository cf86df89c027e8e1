import { figure } from "../draw/figure.js";
import { cell, legend } from "../draw/heat.js";
import { arrow, box, line, pressable, text } from "../draw/shapes.js";
import { vector } from "../draw/vector.js";
import { fitted, fixed, whole } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {object} Data
 * @property {number[]} x
 * @property {number} neuron
 * @property {number[]} column
 * @property {number[]} products
 * @property {number | null} bias
 * @property {number} result
 * @property {[number, number]} shape
 * @property {number} first The first column of the corner.
 * @property {number[][]} corner
 * @property {number[]} outputs
 * @property {[string, string]} pair
 * @property {{a: number, b: number, sum: number, double: number}} mapped
 */

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export const linear = (data, context) => [table(data, context), oneColumn(data), linearity(data)];

/** @type {(data: Data, context: Context) => HTMLElement} */
function table({ x, neuron, shape, first, corner, outputs }, { live, explain, goTo }) {
  const limit = Math.max(...corner.flat().map(Math.abs));
  /** @param {number} column */
  const left = (column) => 150 + 66 * column;
  return figure(
    {
      title: `A corner of the ${whole(shape[0])} × ${whole(shape[1])} table`,
      height: 300,
      hint: live && "Click an output for its arithmetic, or a column's number to follow it.",
    },
    text(56, 12, "inputs", "quiet middle"),
    corner.map((row, i) => [
      box(22, 28 + 28 * i, 68, 27, "wash"),
      text(56, 42 + 28 * i, fixed(x[i], 3), "middle"),
      text(120, 42 + 28 * i, "×", "quiet middle"),
      row.flatMap((weight, j) => [
        cell(left(j), 28 + 28 * i, 66, 28, (0.6 * weight) / limit),
        text(left(j) + 33, 42 + 28 * i, fixed(weight, 3), "small middle"),
      ]),
    ]),
    text(56, 208, `${whole(shape[0] - corner.length)} more`, "small quiet middle"),
    text(120, 246, "outputs", "quiet end"),
    outputs.map((value, j) => [
      pressable(
        text(left(j) + 33, 12, String(first + j), "small quiet middle"),
        `Follow output ${first + j}`,
        goTo({ neuron: first + j }),
      ),
      arrow(left(j) + 33, 202, left(j) + 33, 226),
      pressable(
        text(left(j) + 33, 246, fitted(value, 3, 6) ?? "", "bold middle"),
        `Output ${first + j}`,
        explain("linear", first + j),
      ),
    ]),
    line(`M${left(neuron - first) - 1} 0h67v264h-67z`, "blue", 2),
    legend(600, 286, `weight ${fixed(-limit)}`, fixed(limit), (share) => 1.2 * share - 0.6),
  );
}

/** @param {Data} data */
function oneColumn({ x, column, products, neuron, bias, result }) {
  const rows = { inputs: x, "× weights": column, "= products": products };
  const total =
    bias === null
      ? `They add up to the output, ${fixed(result, 3)}.`
      : `They add up to ${fixed(result - bias, 3)}. With the bias, ${fixed(bias, 3)}, the output is ${fixed(result, 3)}.`;
  return figure(
    { title: `The whole of column ${neuron}`, height: 208 },
    Object.entries(rows).map(([name, values], i) => [
      text(100, 28 + 60 * i, name, "end"),
      vector(values, { x: 112, y: 28 + 60 * i, width: 596, height: 44 }),
    ]),
    text(112, 196, total, "bold"),
  );
}

/** @param {Data} data */
function linearity({ pair, mapped: { a, b, sum, double } }) {
  const lines = [
    ["f(a) + f(b)", `${fixed(a, 3)} + ${fixed(b, 3)} = ${fixed(a + b, 3)}`, "f(a + b)", sum],
    ["2 · f(a)", `2 × ${fixed(a, 3)} = ${fixed(2 * a, 3)}`, "f(2a)", double],
  ];
  return figure(
    {
      title: "Linear: the same answer both ways",
      height: 76,
      note: `a is the vector of “${pair[0]}”, b that of “${pair[1]}”, and f is this column with no bias.`,
    },
    lines.map(([left, working, right, value], i) => [
      box(0, 2 + 38 * i, 420, 32, "wash", 6),
      text(14, 18 + 38 * i, String(left), "quiet"),
      text(406, 18 + 38 * i, String(working), "bold end"),
      text(450, 18 + 38 * i, "=", "large middle"),
      box(480, 2 + 38 * i, 280, 32, "wash", 6),
      text(494, 18 + 38 * i, String(right), "quiet"),
      text(746, 18 + 38 * i, fixed(Number(value), 3), "bold end"),
    ]),
  );
}
