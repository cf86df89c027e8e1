// Fits points into a frame, and labels them without overlaps.

import { clip, columns } from "../format.js";
import { CHARACTER, token } from "./shapes.js";

/** @typedef {[number, number]} Point */

/**
 * A map into the frame that stretches each axis to fill it. Straight lines stay straight.
 * @param {Point[]} points
 * @param {{x: number, y: number, width: number, height: number}} frame
 * @returns {(point: Point) => Point}
 */
export function fit(points, { x, y, width, height }) {
  const [across, down] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return (/** @type {number} */ value) =>
      high - low > 1e-5 ? (value - low) / (high - low) : 0.5;
  });
  return ([a, b]) => [x + width * across(a), y + height * down(b)];
}

/**
 * Labels in order of importance. Each takes the first free place around its point, or is left out.
 * @param {{at: Point, label: string, style: string, gap?: number}[]} entries
 * @param {{width: number, height: number}} frame From the figure's corner. No label leaves it.
 */
export function labelPoints(entries, frame) {
  /** @type {{x: number, y: number, width: number}[]} */
  const taken = entries.map(({ at }) => ({ x: at[0] - 3, y: at[1], width: 6 }));
  return entries.map(({ at: [x, y], label, style, gap = 8 }) => {
    const width = columns(clip(label, 16)) * CHARACTER * (style.includes("small") ? 0.87 : 1);
    const places = [0, -17, 17, -34, 34].flatMap((shift) => [
      { x: x + gap, y: y + shift, width },
      { x: x - gap - width, y: y + shift, width },
    ]);
    const free = places.find(
      (a) =>
        a.x > 0 &&
        a.x + width < frame.width &&
        Math.abs(a.y - frame.height / 2) < frame.height / 2 - 9 &&
        taken.every((b) => Math.abs(a.y - b.y) > 16 || a.x > b.x + b.width || b.x > a.x + a.width),
    );
    if (!free) return null;
    taken.push(free);
    return token(free.x, free.y, label, `${style} haloed`, 16);
  });
}
