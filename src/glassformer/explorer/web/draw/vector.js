// A vector drawn in full: a thin bar for each number, up in blue or down in orange.

import { svg } from "../dom.js";
import { fixed } from "../format.js";
import { box, line, pressable, text } from "./shapes.js";

/** @import { Action } from "../types.js" */

/**
 * A scale that all but a few outliers fit. GPT-2 has channels a hundred times the others, above all
 * at position 0, and they would flatten everything else.
 * @param {number[][]} vectors
 */
export function scaleFor(...vectors) {
  const sizes = Float64Array.from(vectors.flat(), Math.abs).sort();
  const usual = sizes[Math.floor(0.98 * (sizes.length - 1))];
  return Number(Math.min(sizes[sizes.length - 1], 1.6 * usual).toPrecision(2)) || 1;
}

/**
 * @param {number[]} values
 * @param {object} place
 * @param {number} place.x
 * @param {number} place.y The zero line.
 * @param {number} place.width
 * @param {number} [place.height]
 * @param {number} [place.limit] The value that reaches the edge. Larger ones end in a dot.
 * @param {boolean} [place.axis] Whether to write the limit beside it.
 * @param {(index: number) => Action} [place.pick] What choosing one number does.
 */
export function vector(
  values,
  { x, y, width, height = 48, limit = scaleFor(values), axis = true, pick },
) {
  const step = width / values.length;
  const thickness = step > 3 ? 0.75 * step : Math.max(step, 0.9);
  const paths = { blue: "", orange: "" };
  let overflows = "";
  values.forEach((value, index) => {
    const reach = (-height / 2) * Math.max(-1, Math.min(1, value / limit));
    const left = (x + index * step).toFixed(2);
    paths[value < 0 ? "orange" : "blue"] += `M${left} ${y}v${reach.toFixed(2)}h${thickness}V${y}z`;
    if (Math.abs(value) > 1.06 * limit)
      overflows += `M${left} ${y + reach + 3 * Math.sign(reach)}h.01`;
  });
  return svg(
    "g",
    {},
    line(`M${x} ${y}h${width}`),
    svg("path", { d: paths.blue, class: "blue" }),
    svg("path", { d: paths.orange, class: "orange" }),
    line(overflows, "quiet", 2.5),
    axis && text(x + width + 6, y - height / 2 + 6, `+${limit}`, "small quiet"),
    axis && text(x + width + 6, y + height / 2 - 6, `−${limit}`, "small quiet"),
    pick?.(0) && cursor(values, { x, y, width, height }, pick),
  );
}

/**
 * Follows the pointer or the up and down keys along a vector, and reads out the number under it.
 * @param {number[]} values
 * @param {{x: number, y: number, width: number, height: number}} place
 * @param {(index: number) => Action} pick
 */
function cursor(values, { x, y, width, height }, pick) {
  let index = 0;
  const marker = svg("g", { "pointer-events": "none" });
  const area = box(x, y - height / 2, width, height, "clear", 0);
  pressable(area, "Click a number, or choose it with ↑ ↓, for its arithmetic", () =>
    pick(index)?.(),
  );
  /** @param {number} next */
  function move(next) {
    index = Math.max(0, Math.min(values.length - 1, next));
    const at = x + ((index + 0.5) * width) / values.length;
    const reading = text(
      at,
      y - height / 2 - 9,
      `${index}: ${fixed(values[index], 3)}`,
      "small bold middle",
    );
    marker.replaceChildren(line(`M${at} ${y - height / 2}v${height}`, "quiet"), reading);
  }
  area.addEventListener("pointermove", (event) => {
    const bounds = area.getBoundingClientRect();
    move(Math.floor(((event.clientX - bounds.left) / bounds.width) * values.length));
  });
  area.addEventListener("pointerleave", () => marker.replaceChildren());
  area.addEventListener("keydown", (event) => {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    move(index + step * (event.shiftKey ? 16 : 1));
  });
  return [area, marker];
}
