import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { box, CHARACTER, text, token, WIDTH } from "../draw/shapes.js";
import { clip, columns, percent, whole } from "../format.js";

/**
 * @typedef {object} Step
 * @property {string} context
 * @property {string} label The token drawn.
 * @property {number} prob
 * @property {number} rank
 * @property {number} above The probability of all likelier tokens.
 * @property {{label: string, prob: number}[]} top
 */

const ROW = 84;

/**
 * @param {{steps: Step[]}} data
 * @param {import("../types.js").Context} context
 */
export function iteration({ steps }, { live }) {
  const key = "Each strip is all the probability, likeliest first. Orange is what was drawn.";
  const hint = "Try it yourself: press “Draw a token”, or pick a candidate.";
  return [
    figure(
      { title: "The next draws", height: ROW * steps.length - 10, note: key, hint: live && hint },
      steps.map((step, index) => draw(step, 14 + ROW * index)),
    ),
  ];
}

/**
 * @param {Step} step
 * @param {number} y
 */
function draw({ context, label, prob, rank, above, top }, y) {
  const sentence = token(0, y, clip(context, 44, "start"), "quiet", 44);
  sentence.append(svg("tspan", { class: "orange bold" }, clip(label, 14)));
  let x = 0;
  const slices = top.flatMap((candidate, i) => {
    const [left, width] = [x, WIDTH * candidate.prob];
    x += width;
    const isDrawn = i + 1 === rank;
    const room = Math.floor((width - 4) / (0.87 * CHARACTER));
    return [
      box(left, y + 16, width - 1, 32, isDrawn ? "orange" : "blue-wash"),
      room >= Math.min(5, columns(candidate.label)) &&
        token(
          left + width / 2,
          y + 32,
          candidate.label,
          `small middle ${isDrawn ? "inverse" : ""}`,
          room,
        ),
    ];
  });
  return [
    sentence,
    text(WIDTH, y, `${percent(prob)} chance, rank ${whole(rank)}`, "small quiet end"),
    box(x, y + 16, WIDTH - x, 32, "wash"),
    x < 600 &&
      (rank <= top.length || above + prob < 0.85) &&
      text(WIDTH - 8, y + 32, "all the others", "small quiet end"),
    ...slices,
    rank > top.length && box(WIDTH * above, y + 13, Math.max(2, WIDTH * prob), 38, "orange", 1),
  ];
}
