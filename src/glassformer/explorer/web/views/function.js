import { range } from "../dom.js";
import { figure } from "../draw/figure.js";
import { arrow, bar, box, line, text, token } from "../draw/shapes.js";
import { fixed, percent, shortName, whole, wrap } from "../format.js";

/**
 * @typedef {object} Data
 * @property {{label: string, id: number}[]} inputs
 * @property {number} earlier
 * @property {string} model
 * @property {{label: string, prob: number}[]} top
 * @property {number} vocab
 * @property {number} total
 * @property {number[]} ranks
 * @property {number[]} probs
 */

/** @param {Data} data */
export const theFunction = (data) => [machine(data), everyToken(data)];

/** @param {Data} data */
function machine({ inputs, earlier, model, top, vocab }) {
  const first = 112 - 14 * (inputs.length - 1);
  const name = wrap(shortName(model), 13).slice(0, 4);
  const rest = 1 - top.reduce((sum, { prob }) => sum + prob, 0);
  return figure(
    { title: "Tokens in, probabilities out", height: 216 },
    earlier > 0 && text(0, 6, `${whole(earlier)} earlier, then`, "small quiet"),
    inputs.map(({ label, id }, i) => [
      box(0, first + 28 * i - 12, 170, 24, "wash", 6),
      token(8, first + 28 * i, label, "", 11),
      text(162, first + 28 * i, String(id), "small quiet end"),
    ]),
    arrow(180, 112, 216, 112),
    box(226, 62, 130, 100, "blue", 14),
    name.map((part, i) =>
      token(291, 112 + 20 * (i - (name.length - 1) / 2), part, "bold inverse middle", 13),
    ),
    arrow(366, 112, 402, 112),
    top.map(({ label, prob }, i) => [
      token(524, 28 + 28 * i, label, "end"),
      bar(534, 28 + 28 * i, 160, prob / top[0].prob),
      text(760, 28 + 28 * i, percent(prob), "end"),
    ]),
    text(524, 196, `${whole(vocab - top.length)} more`, "quiet end"),
    text(760, 196, percent(rest), "quiet end"),
  );
}

/** @param {Data} data */
function everyToken({ ranks, probs, vocab, total }) {
  /** @param {number} rank */
  const x = (rank) => 110 + (630 * Math.log(rank)) / Math.log(vocab);
  /** @param {number} prob */
  const y = (prob) => 10 - 15 * Math.log10(prob);
  const shown = range(ranks.length).filter((i) => probs[i] >= 1e-12);
  const levels = ["certain", "1 in 1,000", "1 in a million", "1 in a billion", "1 in a trillion"];
  return figure(
    {
      title: `All ${whole(vocab)} probabilities, from the best to the worst`,
      height: 222,
      note: `Both scales are logarithmic, and the line stops at 1 in a trillion. Together they come to ${fixed(total, 4)}.`,
    },
    levels.map((name, i) => [
      line(`M110 ${y(1000 ** -i)}h630`),
      text(102, y(1000 ** -i), name, "small quiet end"),
    ]),
    range(Math.ceil(Math.log10(vocab))).map((power) =>
      text(x(10 ** power), 208, `rank ${whole(10 ** power)}`, "small quiet middle"),
    ),
    line(`M${shown.map((i) => `${x(ranks[i])} ${y(probs[i])}`).join("L")}`, "blue", 3),
  );
}
