// How a translation was chosen: each token's probability, and the beams.

import { figure } from "../draw/figure.js";
import { box, curve, line, text, token, WIDE } from "../draw/shapes.js";
import { fixed, percent } from "../format.js";

/**
 * @import { Context } from "../types.js"
 * @import { Data } from "./translate.js"
 */

const PER_ROW = 11;
const SLOT = WIDE / PER_ROW;

/** @type {(data: Data, context: Context) => HTMLElement} */
export function probabilities({ written, probabilities: shares }, { state }) {
  const total = shares.reduce((sum, share) => sum + Math.log(share), 0);
  return figure(
    {
      title: `The probability of each token of ${state.target ? "your" : "the model's"} translation`,
      width: WIDE,
      height: 62 * Math.ceil(written.length / PER_ROW),
      note: `The log-probability of the whole is ${fixed(total)}.`,
    },
    written.map((label, i) => {
      const [x, y] = [(i % PER_ROW) * SLOT, 62 * Math.floor(i / PER_ROW)];
      return [
        token(x + SLOT / 2, y + 10, label, "middle", 9),
        box(x + 4, y + 22, SLOT - 8, 10, "wash"),
        box(x + 4, y + 22, (SLOT - 8) * shares[i], 10, "blue"),
        text(x + SLOT / 2, y + 44, percent(shares[i]), "small quiet middle"),
      ];
    }),
  );
}

/** @param {Data} data */
export function beams({ beams: steps }) {
  const pitch = 40;
  const band = pitch * Math.max(...steps.map((step) => step.length)) + 16;
  return figure(
    {
      title: "The beams as they grow",
      width: WIDE,
      height: band * Math.ceil(steps.length / PER_ROW),
      note:
        "Each column is a step, with the likeliest texts so far and their log-probabilities. " +
        "Orange is the one that wins.",
    },
    steps.map((step, i) =>
      step.map(({ token: label, parent, score, wins }, rank) => {
        const [x, top] = [(i % PER_ROW) * SLOT, band * Math.floor(i / PER_ROW)];
        const [y, from] = [top + (rank + 0.5) * pitch, top + (parent + 0.5) * pitch];
        return [
          i > 0 && line(curve(x, from, x + 16, y), wins ? "orange" : "quiet", wins ? 2.5 : 1),
          box(x + 16, y - 18, SLOT - 16, 36, wins ? "orange-wash" : "wash", 5),
          token(x + 8 + SLOT / 2, y - 8, label, "small middle", 8),
          text(x + 8 + SLOT / 2, y + 9, fixed(score), "small quiet middle"),
        ];
      }),
    ),
  );
}
