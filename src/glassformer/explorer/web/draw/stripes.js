// Thousands of small tinted rectangles, drawn as one path for each shade.

import { svg } from "../dom.js";

/** @typedef {{x: number, y: number, width: number, height: number, value: number}} Stripe */

const SHADES = 6;
const FULL = 2.5; // the value that gets the deepest shade

/**
 * A vector as a piece of a lane, with its first number on top.
 * @type {(values: number[], x: number, y: number, width: number, height: number) => Stripe[]}
 */
export const along = (values, x, y, width, height) =>
  values.map((value, i) => {
    const thickness = height / values.length;
    return { x, y: y - height / 2 + i * thickness, width, height: thickness, value };
  });

/**
 * The same, with its numbers from left to right.
 * @type {(values: number[], x: number, y: number, width: number, height: number) => Stripe[]}
 */
export const across = (values, x, y, width, height) =>
  values.map((value, i) => {
    const thickness = width / values.length;
    return { x: x + i * thickness, y: y - height / 2, width: thickness, height, value };
  });

/**
 * @param {Stripe[]} stripes
 * @param {number} opacity Of the deepest shade.
 */
export function shade(stripes, opacity) {
  /** @type {Map<number, string>} */
  const paths = new Map();
  for (const { x, y, width, height, value } of stripes) {
    const level = Math.round(SHADES * Math.max(-1, Math.min(1, value / FULL)));
    const [left, top, w, h] = [x, y, width, height].map((length) => length.toFixed(2));
    if (level) paths.set(level, `${paths.get(level) ?? ""}M${left} ${top}h${w}v${h}h-${w}z`);
  }
  const marks = [...paths].map(([level, d]) => {
    const strength = (opacity * Math.abs(level)) / SHADES;
    return svg("path", { d, class: level < 0 ? "orange" : "blue", "fill-opacity": strength });
  });
  return svg("g", { class: "stripes", "pointer-events": "none" }, marks);
}
