import { figure } from "../draw/figure.js";
import { box, text, token } from "../draw/shapes.js";
import { counted, shortName, whole } from "../format.js";

/**
 * @typedef {object} Size
 * @property {string} name
 * @property {number} layers
 * @property {number} width
 * @property {number} total
 * @property {Record<string, number>} shares
 * @property {boolean} own
 */

const PARTS = [
  { key: "embeddings", name: "embeddings", fill: "orange", ink: "inverse" },
  { key: "feed_forward", name: "feed-forward", fill: "blue", ink: "inverse" },
  { key: "attention", name: "attention", fill: "blue-wash", ink: "" },
];

/** @param {{models: Size[]}} data */
export const parameters = ({ models }) => [shares(models), areas(models)];

/** @param {Size[]} models */
function shares(models) {
  return figure(
    { title: "Where the parameters are", height: 34 + 46 * models.length },
    PARTS.map(({ name, fill }, i) => [
      box(172 + 140 * i, 5, 14, 14, fill),
      text(192 + 140 * i, 12, name),
    ]),
    text(760, 12, "parameters", "quiet end"),
    models.map(({ name, layers, width, total, shares, own }, row) => {
      const y = 54 + 46 * row;
      let x = 172;
      const slices = PARTS.flatMap(({ key, fill, ink }) => {
        const size = 440 * shares[key];
        x += size;
        const share = `${(100 * shares[key]).toFixed(1)}%`;
        return [
          box(x - size, y - 16, Math.max(1, size - 1), 32, fill),
          size > 44 && text(x - size / 2, y, share, `small middle ${ink}`),
        ];
      });
      return [
        token(0, y - 8, shortName(name), own ? "small bold" : "small", 21),
        text(0, y + 10, `${counted(layers, "block")}, ${whole(width)} wide`, "small quiet"),
        slices,
        text(760, y, whole(total), own ? "bold end" : "end"),
      ];
    }),
  );
}

/** @param {Size[]} models */
function areas(models) {
  const largest = models[models.length - 1].total;
  let x = 0;
  return figure(
    { title: "The same models, with area for size", height: 226 },
    models.map(({ name, total, own }) => {
      const side = 200 * Math.sqrt(total / largest);
      const room = Math.max(side, 540 / (models.length - 1));
      x += room;
      return [
        box(x - room / 2 - side / 2, 202 - side, side, side, own ? "orange" : "blue", 1),
        token(x - room / 2, 216, shortName(name), "tiny middle", 11),
      ];
    }),
  );
}
