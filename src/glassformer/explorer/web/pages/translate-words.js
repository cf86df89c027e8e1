// Which source words each word of a translation attends to.

import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { box, CHARACTER, curve, line, pressable, text, WIDE } from "../draw/shapes.js";
import { clip, columns, roughPercent } from "../format.js";
import { NARROW } from "../panels/appearance.js";
import { whose } from "./translate-stacks.js";

/**
 * @import { Context } from "../types.js"
 * @import { Data } from "./translate.js"
 * @typedef {{x: number, y: number, width: number}} Chip Its middle, and its width.
 */

const LEAST_SHARE = 0.04;
const [LONGEST, CHIP, ROW] = [24, 28, 30];

/** Each word is as wide as its letters need.
 * @type {(words: string[], y: number) => Chip[] | undefined} */
function inRow(words, y) {
  const needed = words.map((word) => Math.max(36, 14 + CHARACTER * columns(clip(word, LONGEST))));
  const total = needed.reduce((sum, width) => sum + width);
  if (total > WIDE) return undefined;
  const spare = Math.min(40, (WIDE - total) / words.length);
  let right = (WIDE - total - spare * words.length) / 2;
  return needed.map((width) => {
    right += width + spare;
    return { x: right - (width + spare) / 2, y, width: width + spare - 4 };
  });
}

/** @type {(words: string[], x: number, width: number, height: number) => Chip[]} */
const inColumn = (words, x, width, height) =>
  words.map((_, i) => ({ x, y: (height * (i + 0.5)) / words.length, width }));

/** Two rows of words or, where those do not fit, two columns.
 * @param {Data["words"]} words */
function layOut({ source, target }) {
  const [above, below] = [inRow(source, 34), inRow(target, 132)];
  if (above && below && !NARROW.matches) {
    return { isTall: false, width: WIDE, height: 150, from: above, to: below };
  }
  const [width, chip, margin] = NARROW.matches ? [372, 130, 36] : [WIDE, 230, 150];
  const height = ROW * Math.max(source.length, target.length);
  const from = inColumn(source, margin + chip / 2, chip, height);
  const to = inColumn(target, width - margin + 36 - chip / 2, chip, height);
  return { isTall: true, width, height, from, to };
}

/** @type {(data: Data, context: Context) => HTMLElement} */
export function links(data, { state, goTo }) {
  const { source, target, shares } = data.words;
  const chosen = Math.min(Number(state.part ?? 0) || 0, target.length - 1);
  const { isTall, width, height, from, to } = layOut(data.words);
  /** @type {(label: string, chip: Chip, style: string) => SVGElement[]} */
  const word = (label, { x, y, width }, style) => [
    box(x - width / 2, y - CHIP / 2, width, CHIP, style, 6),
    text(x, y, clip(label, Math.floor(width / (CHARACTER - 1))), "middle"),
  ];
  /** @type {(a: Chip, b: Chip) => string} */
  const path = (a, b) =>
    isTall
      ? curve(a.x + a.width / 2, a.y, b.x - b.width / 2, b.y)
      : `M${a.x} 48C${a.x} 86 ${b.x} 82 ${b.x} 118`;
  const picture = figure(
    {
      title: `Cross-attention, a word at a time: ${whose("cross", data, state)}`,
      width,
      height,
      note: "Shares leave out the task's prefix and the end token. Attention is not a true alignment.",
      hint: "Click a word of the translation.",
    },
    shares.map((row, i) =>
      row.map((share, j) => {
        const [style, opacity] = i === chosen ? ["orange", 1] : ["blue", 0.25];
        return share > LEAST_SHARE && line(path(from[j], to[i]), style, 0.5 + 8 * share, opacity);
      }),
    ),
    from.map((chip, j) => {
      const share = shares[chosen]?.[j] ?? 0;
      const label = isTall
        ? text(chip.x - chip.width / 2 - 4, chip.y, roughPercent(share), "small orange end")
        : text(chip.x, 9, roughPercent(share), "small orange middle");
      return [word(source[j], chip, "wash"), share > LEAST_SHARE && label];
    }),
    target.map((label, i) => {
      const chip = svg("g", {}, word(label, to[i], i === chosen ? "orange-wash" : "wash"));
      return pressable(chip, `Word ${i}: ${label}`, goTo({ part: String(i) }));
    }),
  );
  picture.classList.toggle("tall", isTall);
  return picture;
}
