import { html, range, svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { legend } from "../draw/heat.js";
import { bar, box, line, pressable, text, token } from "../draw/shapes.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fixed } from "../format.js";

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
function glance({ thumbnails, pooled, writes }, { model, focus, live, goTo }) {
  const size = Math.min(48, 444 / model.heads);
  const [left, top, side] = [52, 40, size - 3];
  const row = Math.max(20, Math.min(34, (size * model.layers) / model.heads));
  const height = top + Math.max(size * model.layers, row * model.heads);
  const peak = Math.max(...writes.map((write) => write.length)) || 1;
  const key = `Each square is one head's weights, as at the last stop${pooled ? ", pooled over stretches of the text" : ""}.`;
  return figure(
    {
      title: `All ${model.layers * model.heads} heads at a glance`,
      height: height + 24,
      note: key + (live ? " Click one to follow it." : ""),
    },
    text(left, 8, "head", "small quiet"),
    text(0, 28, "block", "small quiet"),
    range(model.heads).map((head) =>
      text(left + size * head + side / 2, 28, String(head), "small quiet middle"),
    ),
    thumbnails.map((patterns, layer) => [
      text(left - 10, top + size * layer + side / 2, String(layer), "small quiet end"),
      patterns.flatMap((pattern, head) => {
        const [x, y] = [left + size * head, top + size * layer];
        return [
          box(x, y, side, side, "wash", 2),
          svg("image", {
            x,
            y,
            width: side,
            height: side,
            href: picture(pattern),
            class: "pixels",
          }),
          pressable(
            box(x, y, side, side, "clear"),
            `Head ${layer}.${head}`,
            goTo({ layer, head }),
            false,
          ),
        ];
      }),
    ]),
    line(
      `M${left + size * focus.head - 2} ${top + size * focus.layer - 2}h${side + 4}v${side + 4}h${-side - 4}z`,
      "orange",
      2.5,
    ),
    legend(left + 60, height + 12, "weight 0", "1", Math.sqrt),
    text(520, 8, `In block ${focus.layer}, each head`, "small quiet"),
    text(548, 28, "looks most at", "small quiet"),
    text(760, 28, "and writes", "small quiet end"),
    writes.map(({ length, label }, head) => {
      const y = top + row * (head + 0.5);
      return [
        head === focus.head && box(512, y - row / 2, 248, row - 1, "orange-wash", 6),
        text(538, y, String(head), "small quiet end"),
        token(548, y, label, "", 11),
        bar(656, y, 56, length / peak),
        text(756, y, fixed(length, 1), "small end"),
      ];
    }),
  );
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
