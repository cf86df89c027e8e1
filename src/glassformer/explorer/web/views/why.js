import { figure } from "../draw/figure.js";
import { box, line, pressable, slantedToken, text, token, WIDTH } from "../draw/shapes.js";
import { roughPercent } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {{english: string[], german: string[], links: number[][], verb: number[]}} Illustration
 * @typedef {object} Real
 * @property {number} layer
 * @property {number} head
 * @property {number} query
 * @property {number} key
 * @property {number} weight
 * @property {number} start
 * @property {string[]} labels
 * @property {number[][]} pattern
 */

/** @type {(data: {illustration: Illustration, real: Real | null}, context: Context) => HTMLElement[]} */
export const why = ({ illustration, real }, context) => [
  translation(illustration, context),
  ...(real ? [arcs(real, context)] : []),
];

/** @type {(index: number, count: number) => number} */
const centre = (index, count) => ((index + 0.5) * WIDTH) / count;

/** @type {(illustration: Illustration, context: Context) => HTMLElement} */
function translation({ english, german, links, verb }, { goTo }) {
  const [label, open] = ["See a real model translate it", goTo({ page: "translate", part: null })];
  const englishVerb = links.filter(([, to]) => verb.includes(to)).map(([from]) => from);
  /** @type {(words: string[], marked: number[], y: number) => import("../dom.js").Leaf[][]} */
  const sentence = (words, marked, y) =>
    words.map((word, i) => [
      box(
        centre(i, words.length) - 45,
        y - 16,
        90,
        32,
        marked.includes(i) ? "orange-wash" : "wash",
        8,
      ),
      text(centre(i, words.length), y, word, "large middle"),
    ]);
  const [stem, particle] = verb.map((i) => centre(i, german.length));
  return figure(
    { title: "An illustration, not the model's numbers", height: 190 },
    links.map(([from, to]) => {
      const [a, b] = [centre(from, english.length), centre(to, german.length)];
      const isVerb = verb.includes(to);
      return line(
        `M${a} 36C${a} 72 ${b} 68 ${b} 104`,
        isVerb ? "orange" : "quiet",
        isVerb ? 3 : 1.2,
        isVerb ? 1 : 0.6,
      );
    }),
    sentence(english, englishVerb, 20),
    sentence(german, verb, 120),
    line(`M${stem} 138C${stem} 174 ${particle} 174 ${particle} 138`, "orange", 3),
    text((stem + particle) / 2, 180, "one verb, five words apart", "orange middle"),
    open && pressable(text(WIDTH, 180, label, "small end"), label, open),
  );
}

/** @type {(real: Real, context: Context) => HTMLElement} */
function arcs({ layer, head, query, key, weight, start, labels, pattern }, { live, visit }) {
  const base = 150;
  /** @param {number} index */
  const x = (index) => 40 + (centre(index, labels.length) * (WIDTH - 50)) / WIDTH;
  /** @type {(from: number, to: number) => number} */
  const rise = (from, to) => 120 * Math.sqrt((from - to) / labels.length);
  const [from, to] = [query - start, key - start];
  const open = live && visit("weights", { layer, head, position: query });
  const isRoomy = labels.length <= 7;
  return figure(
    {
      title: `Real: where head ${layer}.${head} looks in your text`,
      height: base + (isRoomy ? 34 : 88),
      note: "An arc runs from a token back to one that it reads. The thicker, the more attention.",
    },
    pattern.map((row, i) =>
      row.slice(0, i).map((share, j) => {
        const path = `M${x(j)} ${base}A${(x(i) - x(j)) / 2} ${rise(i, j)} 0 0 1 ${x(i)} ${base}`;
        const isMain = i === from && j === to;
        return (
          share > 0.05 && line(path, isMain ? "orange" : "blue", 0.5 + 7 * share, isMain ? 1 : 0.3)
        );
      }),
    ),
    text(
      (x(from) + x(to)) / 2,
      base - rise(from, to) - 16,
      roughPercent(weight),
      "bold orange middle",
    ),
    labels.map((label, i) => {
      const style = i === from || i === to ? "bold orange" : "";
      return isRoomy
        ? token(x(i), base + 20, label, `${style} middle`, 10)
        : slantedToken(x(i), base + 14, label, `${style} end`);
    }),
    open && pressable(text(WIDTH, 8, "Open this head", "small end"), "Open this head", open),
  );
}
