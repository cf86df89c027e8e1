import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell, inkOn, legend } from "../draw/heat.js";
import { box, line, pressable, text, token } from "../draw/shapes.js";
import { counted, fitted, fixed, percent } from "../format.js";

const SIDE = 204;
const TOP = 96;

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
  const room = Math.floor((size - 1) / 7.6); // for the characters of a score
  const chosen = positions.indexOf(focus.position);

  /** @type {(step: number, x: number, i: number, j: number) => import("../dom.js").Leaf[]} */
  function square(step, x, i, j) {
    const [left, top] = [x + size * j, TOP + size * i];
    /** @type {(content: string | null, style: string) => SVGElement | false} */
    const writing = (content, style) =>
      size > 28 &&
      content !== null &&
      text(left + size / 2, top + size / 2, content, `tiny middle ${style}`);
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
        isWeight
          ? fixed(weights[i][j]).replace(/^0/, "").slice(0, 3)
          : fitted(scores[i][j], 1, room),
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
  const earlier = skipped ? ` The lines stand for ${counted(skipped, "token")} left out.` : "";
  return [
    figure(
      {
        title: `From scores to weights, in head ${focus.layer}.${focus.head}`,
        height: TOP + SIDE + 34,
        note: `A row is a query, and a column a key.${earlier}`,
        hint: live && "Click a square for its arithmetic.",
      },
      labels.map((label, i) =>
        token(90, TOP + size * (i + 0.5), label, `tiny end ${i === chosen ? "bold" : ""}`, 11),
      ),
      titles.map((title, step) => {
        const x = 96 + 228 * step;
        return [
          text(x, 10, title, "bold"),
          labels.map((label, j) =>
            svg(
              "g",
              { transform: `translate(${x + size * (j + 0.5)} ${TOP - 5}) rotate(-90)` },
              token(0, 0, label, "tiny quiet", 9),
            ),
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
        `score ${fitted(-limit, 1, 7)}`,
        fitted(limit, 1, 7) ?? "",
        (share) => 2 * share - 1,
      ),
      legend(612, TOP + SIDE + 20, "weight 0", "1"),
    ),
  ];
}
