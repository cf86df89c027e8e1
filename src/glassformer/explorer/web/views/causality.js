import { figure } from "../draw/figure.js";
import { cell, inkOn, legend } from "../draw/heat.js";
import { box, line, pressable, slantedToken, text, token } from "../draw/shapes.js";
import { fixed, percent } from "../format.js";

const SIDE = 204;
const TOP = 104;

/**
 * @param {{positions: number[], labels: string[], scores: number[][], weights: number[][],
 *   window: number | null}} data
 * @param {import("../types.js").Context} context
 */
export function causality(data, { focus, live, explain }) {
  const { positions, labels, scores, weights } = data;
  const band = data.window ?? Infinity;
  const size = SIDE / labels.length;
  const limit = Math.max(...scores.flat().map(Math.abs)) || 1;
  const chosen = positions.indexOf(focus.position);

  /** @type {(step: number, x: number, i: number, j: number) => import("../dom.js").Leaf[]} */
  function square(step, x, i, j) {
    const [left, top] = [x + size * j, TOP + size * i];
    /** @type {(content: string, style: string) => SVGElement | false} */
    const writing = (content, style) =>
      size > 28 && text(left + size / 2, top + size / 2, content, `small middle ${style}`);
    const isMasked = j > i || positions[i] - positions[j] >= band;
    if (step > 0 && isMasked) {
      const mask = box(left, top, size - 1, size - 1, step === 1 ? "grey" : "clear", 2);
      return [mask, writing(step === 1 ? "−∞" : "0", "quiet")];
    }
    const isWeight = step === 2;
    const strength = isWeight ? weights[i][j] : scores[i][j] / limit;
    const reading = isWeight ? percent(weights[i][j]) : fixed(scores[i][j]);
    const kind = isWeight ? "weight" : "score";
    const action = isMasked ? undefined : explain(kind, positions[j], positions[i]);
    const name = `${labels[i]} on ${labels[j]}: ${reading}`;
    return [
      box(left, top, size - 1, size - 1, "wash", 2),
      cell(left, top, size, size, strength),
      writing(
        isWeight ? fixed(weights[i][j]).replace(/^0/, "").slice(0, 3) : fixed(scores[i][j], 1),
        inkOn(strength),
      ),
      pressable(
        box(left, top, size - 1, size - 1, "clear"),
        name,
        action,
        step > 0 && i === chosen,
      ),
    ];
  }

  const masking = data.window ? "2. Mask all but the band" : "2. Mask the future";
  const titles = ["1. Score every pair", masking, "3. Softmax each row"];
  const skipped = positions[positions.length - 1] + 1 - positions.length;
  const earlier = skipped ? ` ${skipped} tokens are left out, at the lines.` : "";
  return [
    figure(
      {
        title: `From scores to weights, in head ${focus.layer}.${focus.head}`,
        height: TOP + SIDE + 34,
        note: `A row is a query, and a column a key.${earlier}${live ? " Click a square for its arithmetic." : ""}`,
      },
      labels.map((label, i) =>
        token(92, TOP + size * (i + 0.5), label, `small end ${i === chosen ? "bold" : ""}`, 11),
      ),
      titles.map((title, step) => {
        const x = 100 + 222 * step;
        return [
          text(x, 10, title, "bold"),
          labels.map((label, j) =>
            slantedToken(x + size * (j + 0.5), TOP - 7, label, "small quiet"),
          ),
          labels.flatMap((_, i) => labels.flatMap((_, j) => square(step, x, i, j))),
          positions.map(
            (position, j) =>
              position > positions[j - 1] + 1 &&
              line(`M${x + size * j - 0.5} ${TOP - 4}v${SIDE + 8}`, "quiet", 1.5),
          ),
          line(
            `M${x - 1} ${TOP + size * chosen - 0.5}h${SIDE + 1}v${size}H${x - 1}z`,
            "quiet",
            1.5,
          ),
        ];
      }),
      legend(
        270,
        TOP + SIDE + 20,
        `score ${fixed(-limit, 1)}`,
        fixed(limit, 1),
        (share) => 2 * share - 1,
      ),
      legend(612, TOP + SIDE + 20, "weight 0", "1"),
    ),
  ];
}
