import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell, legend } from "../draw/heat.js";
import { arrow, box, dot, line, pressable, text, token } from "../draw/shapes.js";
import { table } from "../draw/table.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fixed, percent } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {object} Data
 * @property {Record<string, {values: number[], length: number}>} block
 * @property {number} start
 * @property {string[]} inputs
 * @property {string[]} depths
 * @property {string[][]} labels
 * @property {number[][]} probs
 */

const TINT = 0.55; // the most under which text still reads well

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export const stack = (data, context) => [oneBlock(data, context), lens(data, context)];

/** @type {(data: Data, context: Context) => HTMLElement} */
function oneBlock({ block }, { focus }) {
  const strip = { width: 170, height: 40, limit: scaleFor(block.resid_post.values), axis: false };
  /** @type {(name: string, title: string, x: number, y: number) => SVGElement[]} */
  const shown = (name, title, x, y) => [
    vector(block[name].values, { ...strip, x, y }),
    text(
      x + 85,
      y + (y < 60 ? -35 : 36),
      `${title}, length ${fixed(block[name].length, 0)}`,
      "small quiet middle",
    ),
  ];
  /** @type {(name: string, title: string, x: number) => (SVGElement | SVGElement[])[]} */
  const branch = (name, title, x) => [
    line(`M${x} 42H${x + 125}`, "quiet", 1.5),
    // With no stream between them, both branches start from the block's input.
    block.resid_mid || name === "attn_out"
      ? line(`M${x + 14} 42V84`, "quiet", 1.5)
      : line(`M184 70H${x + 14}V84`, "quiet", 1.5),
    box(x - 60, 84, 212, 28, "blue-wash", 8),
    text(x + 46, 98, `norm, then ${title}`, "middle"),
    arrow(x + 84, 84, x + 84, 56),
    dot(x + 84, 42, 12, "blue"),
    text(x + 84, 41, "+", "large inverse middle"),
    shown(name, "adds", x - 39, 142),
  ];
  return figure(
    {
      title: `Block ${focus.layer}: two additions to the running vector`,
      height: 188,
      note: `All bars reach ±${strip.limit}.`,
    },
    shown("resid_pre", "in", 0, 42),
    branch("attn_out", "attention", 170),
    block.resid_mid ? shown("resid_mid", "between", 295, 42) : line("M295 42h170", "quiet", 1.5),
    branch("mlp_out", "feed-forward", 465),
    shown("resid_post", "out", 590, 42),
  );
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function lens({ start, inputs, depths, labels, probs }, { focus, goTo }) {
  const [left, top, row] = [74, 30, 25];
  const width = (760 - left) / inputs.length;
  const room = Math.floor(width / 8.2);
  const bottom = top + row * depths.length;
  return figure(
    {
      title: "The logit lens: the best guess at the next token, after each block",
      height: bottom + 26,
    },
    table(
      [
        text(left - 8, 14, "after", "small quiet end"),
        ...inputs.map((label, j) =>
          token(left + width * (j + 0.5), 14, label, "small bold middle", room),
        ),
      ],
      depths.map((depth, i) => [
        text(
          left - 8,
          top + row * (i + 0.5),
          depth,
          `small end ${i - 1 === focus.layer ? "bold" : "quiet"}`,
        ),
        labels[i].map((label, j) => {
          const [x, y, prob] = [left + width * j, top + row * i, probs[i][j]];
          const go = goTo({ position: start + j, layer: Math.max(0, i - 1) });
          const marks = svg(
            "g",
            {},
            box(x, y, width - 1, row - 1, "wash", 2),
            cell(x, y, width, row, TINT * prob),
            token(x + width / 2, y + row / 2, label, "small middle", room),
          );
          const where = `After ${i ? `block ${i - 1}` : "the embedding"}, ${inputs[j]} (${start + j})`;
          return pressable(marks, `${where} predicts ${label}: ${percent(prob)}`, go, false);
        }),
      ]),
    ),
    line(
      `M${left + width * (focus.position - start) - 0.5} 1h${width}V${bottom}h${-width}z`,
      "orange",
      2,
    ),
    legend(630, bottom + 16, "probability 0", "1", (share) => TINT * share),
  );
}
