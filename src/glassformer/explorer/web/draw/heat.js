// Cells tinted by their values, and the legend that explains the tint.

import { range, svg } from "../dom.js";
import { box, text } from "./shapes.js";

/**
 * @param {number} x
 * @param {number} y
 * @param {number} width
 * @param {number} height
 * @param {number} strength From −1, full orange, to 1, full blue.
 */
export function cell(x, y, width, height, strength) {
  const tint = box(x, y, width - 1, height - 1, strength < 0 ? "orange" : "blue", 2);
  tint.setAttribute("fill-opacity", Math.min(1, Math.abs(strength)).toFixed(3));
  return tint;
}

/** The class for text on such a cell.
 * @param {number} strength */
export const inkOn = (strength) => (Math.abs(strength) > 0.7 ? "inverse" : "");

/**
 * @param {number} x
 * @param {number} y
 * @param {string} low
 * @param {string} high
 * @param {(share: number) => number} strength At each share of the way from low to high.
 */
export function legend(x, y, low, high, strength = (share) => share) {
  const steps = range(10).map((i) => cell(x + 10 * i, y - 6, 11, 13, strength(i / 9)));
  return svg(
    "g",
    {},
    box(x, y - 6, 100, 12, "wash", 2),
    steps,
    text(x - 6, y, low, "small quiet end"),
    text(x + 106, y, high, "small quiet"),
  );
}
