import { html, range, svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { legend } from "../draw/heat.js";
import { bar, box, line, pressable, text, token } from "../draw/shapes.js";
import { scaleFor, vector } from "../draw/vector.js";
import { counted, fitted, roughPercent } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {object} Data
 * @property {number[][][][]} thumbnails By layer, head, query and key, from 0 to 255.
 * @property {boolean} pooled
 * @property {{length: number, label: string, weight: number}[]} writes
 * @property {boolean} biased
 * @property {number[]} write
 * @property {number[]} out
 */

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export const heads = (data, context) => [glance(data, context), writing(data, context)];

/** @type {(data: Data, context: Context) => HTMLElement} */
function glance({ thumbnails, pooled, writes }, { model, focus, reply, live, goTo }) {
  const size = Math.min(44, 444 / model.layers, 330 / model.heads);
  const [left, top, side] = [60, 26, size - Math.min(3, size / 8)];
  const row = Math.max(17, size);
  const height = top + row * model.heads;
  const peak = Math.max(...writes.map((write) => write.length)) || 1;
  /** @type {(layer: number, head: number) => [number, number]} */
  const corner = (layer, head) => [left + size * layer, top + row * (head + 0.5) - side / 2];
  const [chosenX, chosenY] = corner(focus.layer, focus.head);
  return figure(
    {
      title: `All ${counted(model.layers * model.heads, "head")} at a glance`,
      height: height + 24,
      note: `Each square is one head's weights, as at the last stop${pooled ? ", pooled over stretches of the text" : ""}.`,
      hint: live && "Click one to follow it.",
    },
    text(left - 8, 14, "block", "tiny quiet end"),
    range(model.heads).map((head) =>
      text(left - 8, top + row * (head + 0.5), `head ${head}`, "tiny quiet end"),
    ),
    thumbnails.map((patterns, layer) => [
      layer % Math.ceil(18 / size) === 0 &&
        text(left + size * layer + side / 2, 14, String(layer), "tiny quiet middle"),
      patterns.flatMap((pattern, head) => {
        const [x, y] = corner(layer, head);
        const image = { x, y, width: side, height: side, href: picture(pattern), class: "pixels" };
        const choose = goTo({ layer, head });
        const name = `Head ${layer}.${head}: ${gaze(pattern, reply.tokens, focus.position)}`;
        return [
          box(x, y, side, side, "wash", 2),
          svg("image", image),
          pressable(box(x, y, side, side, "clear"), name, choose, false),
        ];
      }),
    ]),
    line(`M${chosenX - 1} ${chosenY - 1}h${side + 2}v${side + 2}h${-side - 2}z`, "orange", 2.5),
    legend(left + 64, height + 14, "weight 0", "1", Math.sqrt),
    text(520, 14, `in block ${focus.layer}, looks most at`, "tiny quiet"),
    text(760, 14, "and writes", "tiny quiet end"),
    writes.map(({ length, label }, head) => {
      const y = top + row * (head + 0.5);
      return [
        head === focus.head && box(512, y - row / 2, 248, row - 1, "orange-wash", 6),
        token(520, y, label, "small", 16),
        bar(656, y, 56, length / peak),
        text(756, y, fitted(length, 1, 5) ?? "", "small end"),
      ];
    }),
  );
}

/** Where a thumbnail shows one token to look most.
 * @type {(pattern: number[][], tokens: string[], position: number) => string} */
function gaze(pattern, tokens, position) {
  const stretch = tokens.length / pattern.length;
  const row = pattern[Math.ceil((position + 1) / stretch) - 1];
  const peak = Math.max(...row);
  const [first, next] = [0, 1].map((step) => Math.floor((row.indexOf(peak) + step) * stretch));
  const [who, whom] =
    stretch === 1
      ? [tokens[position], `${tokens[first]} (${first})`]
      : [`the stretch around ${tokens[position]}`, `positions ${first} to ${next - 1}`];
  return `${who} gives ${whom} the most, about ${roughPercent(peak / 255)}`;
}

/** @type {(data: Data, context: Context) => HTMLElement} */
function writing({ write, out, biased }, { model, focus }) {
  const strip = { x: 120, width: 592, limit: scaleFor(out) };
  return figure(
    { title: "What is written back to this token's vector", height: 124 },
    text(108, 30, `head ${focus.layer}.${focus.head}`, "end"),
    vector(write, { ...strip, y: 30 }),
    text(108, 94, `all ${model.heads}${biased ? ", + bias" : ""}`, "bold end"),
    vector(out, { ...strip, y: 94 }),
  );
}

const canvas = html("canvas");

/**
 * A pixel for each weight, in a blue that shows on both themes. The root lets small ones be seen.
 * @param {number[][]} pattern
 */
function picture(pattern) {
  canvas.width = canvas.height = pattern.length;
  const pixels = Uint8ClampedArray.from(
    pattern.flat().flatMap((level) => [56, 126, 245, Math.sqrt(255 * level)]),
  );
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context?.putImageData(new ImageData(pixels, pattern.length), 0, 0);
  return canvas.toDataURL();
}
