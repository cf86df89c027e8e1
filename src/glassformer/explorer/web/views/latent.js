import { figure } from "../draw/figure.js";
import { fit, labelPoints } from "../draw/scatter.js";
import { bar, box, dot, line, text, token } from "../draw/shapes.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fixed, roughPercent } from "../format.js";

/**
 * @typedef {object} Data
 * @property {string} label
 * @property {number[]} token
 * @property {number[] | null} position
 * @property {number[]} sum
 * @property {{label: string, similarity: number}[]} neighbours
 * @property {{label: string, x: number, y: number, group: number, own: boolean}[]} points
 * @property {number} kept
 */

/**
 * @param {Data} data
 * @param {import("../types.js").Context} context
 */
export const latent = (data, { focus }) => [sum(data, focus.position), map(data)];

/**
 * @param {Data} data
 * @param {number} position
 */
function sum(data, position) {
  const limit = scaleFor(data.token, data.sum);
  const vectors = data.position ? [data.token, data.position, data.sum] : [data.token];
  return figure(
    {
      title: `One token as ${data.token.length} numbers`,
      height: 64 * vectors.length - 2,
      note: "Each thin bar is one number: blue above zero, orange below. A dot marks one that runs off the scale.",
    },
    token(112, 32, data.label, "bold end"),
    data.position && [
      text(116, 96, `+ position ${position}`, "small end"),
      text(116, 160, "= its vector", "small bold end"),
    ],
    vectors.map((values, i) => vector(values, { x: 124, y: 32 + 64 * i, width: 590, limit })),
  );
}

/** @param {Data} data */
function map({ label, points, neighbours, kept }) {
  const place = fit(
    points.map(({ x, y }) => [x, y]),
    { x: 40, y: 26, width: 390, height: 268 },
  );
  const spots = points
    .map((point) => ({ ...point, at: place([point.x, point.y]) }))
    .sort((a, b) => Number(b.own) - Number(a.own) || a.group - b.group);
  /** @param {number} group */
  const colour = (group) => (group ? "blue" : "orange");
  return figure(
    {
      title: "Your tokens, and the tokens nearest to them",
      height: 320,
      note: `A flat shadow of the space, which keeps ${roughPercent(kept)} of the differences among these tokens. The list is measured in the full space.`,
    },
    box(0, 0, 520, 320, "wash", 10),
    spots.map(({ at, group }) => {
      const centre = spots.find((spot) => spot.own && spot.group === group)?.at ?? at;
      return line(`M${centre}L${at}`, colour(group), 1, 0.4);
    }),
    spots.map(({ at, group, own }) => dot(...at, own ? 6 : 3, colour(group))),
    labelPoints(
      spots.map((spot) => ({ ...spot, style: spot.own ? "bold" : "small quiet" })),
      { width: 520, height: 320 },
    ),
    text(540, 12, "Nearest to", "quiet"),
    token(626, 12, label, "bold orange", 14),
    text(760, 38, "cosine", "small quiet end"),
    neighbours.map(({ label, similarity }, i) => [
      token(540, 62 + 32 * i, label, "", 13),
      bar(664, 62 + 32 * i, 56, similarity, "orange"),
      text(760, 62 + 32 * i, fixed(similarity), "small end"),
    ]),
  );
}
