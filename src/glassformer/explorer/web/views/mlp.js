import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { arrow, bar, box, dot, line, pressable, text } from "../draw/shapes.js";
import { vector } from "../draw/vector.js";
import { fitted, fixed, whole } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {object} Data
 * @property {string} name
 * @property {boolean} gated
 * @property {number[]} x
 * @property {number[]} pre
 * @property {number[]} post
 * @property {number[]} out
 * @property {number} neuron
 * @property {{x: number[], y: number[]}} curve
 * @property {{neuron: number, pre: number, bent: number, post: number}[]} top
 */

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export const mlp = (data, context) => [funnel(data, context), neurons(data, context)];

/** @type {(data: Data, context: Context) => HTMLElement} */
function funnel({ name, gated, x, pre, post, out }, { explain }) {
  const width = 712;
  const narrow = Math.min(width, (width * x.length) / pre.length);
  const left = (width - narrow) / 2;
  const limit = Number(Math.max(1, ...post.map(Math.abs)).toPrecision(2));
  return figure(
    { title: "Widen, bend, narrow", height: 360 },
    text(left - 12, 26, `${whole(x.length)} in`, "quiet end"),
    vector(x, { x: left, y: 26, width: narrow, height: 40 }),
    svg("path", { d: `M${left} 54h${narrow}L${width} 90H0z`, class: "wash" }),
    text(width / 2, 73, `widen to ${whole(pre.length)} neurons`, "middle"),
    vector(pre, { x: 0, y: 132, width, height: 72, limit, pick: (i) => explain("linear", i) }),
    arrow(width / 2, 176, width / 2, 198),
    text(
      width / 2 + 14,
      187,
      gated ? `${name}, then times its partner` : `${name}, on each by itself`,
    ),
    vector(post, { x: 0, y: 238, width, height: 72, limit }),
    svg("path", { d: `M0 270H${width}L${left + narrow} 306H${left}z`, class: "wash" }),
    text(width / 2, 287, "narrow", "middle"),
    text(left - 12, 334, `${whole(out.length)} out`, "quiet end"),
    vector(out, { x: left, y: 334, width: narrow, height: 40 }),
  );
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function neurons({ name, gated, curve, top, neuron: chosen }, { live, goTo }) {
  const [low, high] = [curve.x[0], curve.x[curve.x.length - 1]];
  /** @param {number} value */
  const x = (value) => 16 + (320 * (value - low)) / (high - low);
  /** @param {number} value */
  const y = (value) => 184 - (164 * Math.min(value, high)) / high;
  const peak = Math.max(...top.map(({ post }) => Math.abs(post)));
  return figure(
    {
      title: `${name}, with the chosen neuron and those that fire most`,
      height: 224,
      note:
        gated &&
        "The dots are the gates. The bars are the outputs: each gate, bent, times its partner.",
      hint: live && "Choose a neuron, and you can switch it off.",
    },
    box(0, 0, 352, 224, "wash", 10),
    line(`M${x(low)} ${y(0)}H${x(high)}M${x(0)} 12V212`, "quiet"),
    text(x(high), 202, `in: ${fixed(high, 1)}`, "small quiet end"),
    text(Math.max(90, x(0) - 8), 20, `out: ${fixed(high, 1)}`, "small quiet end"),
    text(x(low), 202, fixed(low, 0), "small quiet"),
    line(`M${curve.x.map((value, i) => `${x(value)} ${y(curve.y[i])}`).join("L")}`, "blue", 3),
    top.map(({ neuron, pre, bent, post }, i) => [
      dot(x(pre), y(bent), 4.5, "orange"),
      neuron === chosen && box(374, 4 + 31 * i, 386, 28, "blue-wash", 6),
      pressable(
        text(384, 18 + 31 * i, `neuron ${neuron}`),
        `Follow neuron ${neuron}`,
        goTo({ neuron }),
      ),
      bar(506, 18 + 31 * i, 170, Math.abs(post) / peak, post < 0 ? "orange" : "blue"),
      text(750, 18 + 31 * i, fitted(post, 2, 7) ?? "", "end"),
    ]),
  );
}
