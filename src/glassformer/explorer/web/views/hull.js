import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { fit, labelPoints } from "../draw/scatter.js";
import { bar, dot, line, pressable, text, token } from "../draw/shapes.js";
import { vector } from "../draw/vector.js";
import { percent, roughPercent } from "../format.js";

/**
 * @import { Point } from "../draw/scatter.js"
 * @typedef {object} Data
 * @property {number} first The earliest position that the head can see.
 * @property {string[]} labels
 * @property {Point[]} points
 * @property {number[]} weights
 * @property {Point} mixture
 * @property {number} kept
 * @property {number[]} z
 */

/**
 * @param {Data} data
 * @param {import("../types.js").Context} context
 */
export function hull({ first, labels, points, weights, mixture, kept, z }, { live, explain }) {
  const place = fit(points, { x: 40, y: 24, width: 400, height: 262 });
  const [spots, mixed] = [points.map(place), place(mixture)];
  const strongest = [...weights.keys()].sort((a, b) => weights[b] - weights[a]);
  const listed = strongest.slice(0, 8).sort((a, b) => a - b);
  const rest = strongest.slice(8).reduce((sum, key) => sum + weights[key], 0);
  /** @param {number} key */
  const radius = (key) => 3 + 9 * Math.sqrt(weights[key]);
  const outline = `M${convexHull(spots).join("L")}z`;
  return [
    figure(
      {
        title: "The mixture stays inside",
        height: 310,
        note: `A flat shadow of the values, which keeps ${roughPercent(kept)} of their differences. What is inside in the full space is inside here too.`,
      },
      svg("path", { d: outline, class: "blue-wash" }),
      line(outline, "blue", 1.5),
      strongest
        .slice(0, 16)
        .map((key) => line(`M${spots[key]}L${mixed}`, "orange", 0.4 + 8 * weights[key], 0.55)),
      spots.map((spot, key) => dot(...spot, radius(key), "blue")),
      dot(...mixed, 10, "inverse"),
      dot(...mixed, 7.5, "orange"),
      labelPoints(
        [
          { at: mixed, label: "mixture", style: "bold orange", gap: 13 },
          ...strongest.slice(0, 14).map((key) => ({
            at: spots[key],
            label: labels[key],
            style: "",
            gap: radius(key) + 5,
          })),
        ],
        { width: 520, height: 310 },
      ),
      text(760, 12, "weight", "small quiet end"),
      listed.map((key, i) => [
        token(620, 40 + 28 * i, labels[key], "end", 10),
        bar(628, 40 + 28 * i, 64, weights[key]),
        pressable(
          text(760, 40 + 28 * i, percent(weights[key]), "end"),
          `Weight of position ${first + key}`,
          explain("weight", first + key),
        ),
      ]),
      weights.length > 8 && [
        text(620, 264, weights.length > 9 ? "the others" : "the other", "quiet end"),
        text(760, 264, percent(rest), "quiet end"),
      ],
    ),
    figure(
      {
        title: `The mixture's ${z.length} numbers`,
        height: 84,
        hint: live && "Click one to see how it was mixed.",
      },
      vector(z, { x: 0, y: 50, width: 712, height: 60, pick: (index) => explain("mix", index) }),
    ),
  ];
}

/**
 * The outline of a set of points, by Andrew's monotone chain.
 * @param {Point[]} points
 */
function convexHull(points) {
  if (points.length < 3) return points;
  /** @type {(a: Point, b: Point, c: Point) => boolean} */
  const turnsLeft = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) > (b[1] - a[1]) * (c[0] - a[0]);
  /** @param {Point[]} ordered */
  function side(ordered) {
    /** @type {Point[]} */
    const chain = [];
    for (const point of ordered) {
      while (
        chain.length > 1 &&
        !turnsLeft(chain[chain.length - 2], chain[chain.length - 1], point)
      )
        chain.pop();
      chain.push(point);
    }
    return chain.slice(0, -1);
  }
  const sorted = points.toSorted((a, b) => a[0] - b[0] || a[1] - b[1]);
  return [...side(sorted), ...side(sorted.toReversed())];
}
