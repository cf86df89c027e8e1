// A vector drawn in full: a thin bar for each number, up in blue or down in orange.

import { listen, svg } from "../dom.js";
import { fitted, fixed } from "../format.js";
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
  const edge = limit < 1000 ? limit : fitted(limit, 0, 4);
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
    axis && text(x + width + 6, y - height / 2 + 6, `+${edge}`, "small quiet"),
    axis && text(x + width + 6, y + height / 2 - 6, `−${edge}`, "small quiet"),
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
  /** The choice is kept on the reading, which outlives a redraw. @param {Event} event */
  const readingOf = (event) =>
    /** @type {SVGElement} */ (/** @type {Element} */ (event.currentTarget).lastChild);
  /** @param {Event} event */
  const chosen = (event) => Number(readingOf(event).dataset.index ?? 0);
  /** @type {(event: Event, next: number) => void} */
  function move(event, next) {
    const index = Math.max(0, Math.min(values.length - 1, next));
    const at = x + ((index + 0.5) * width) / values.length;
    const label = `${index}: ${fixed(values[index], 3)}`;
    readingOf(event).dataset.index = String(index);
    readingOf(event).replaceChildren(
      line(`M${at} ${y - height / 2}v${height}`, "quiet"),
      box(at - 52, y - height / 2 - 18, 104, 18, "inverse outlined"),
      text(at, y - height / 2 - 9, label, "small bold middle"),
    );
  }
  /** @param {PointerEvent & {currentTarget: Element}} event */
  function point(event) {
    const bounds = event.currentTarget.children[0].getBoundingClientRect();
    move(event, Math.floor(((event.clientX - bounds.left) / bounds.width) * values.length));
  }
  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (step) move(event, chosen(event) + step * (event.shiftKey ? 16 : 1));
    else if (event.key === "Enter" || event.key === " ") pick(chosen(event))?.();
    else return;
    event.preventDefault();
  }

  const area = svg("g", {}, box(x, y - height / 2, width, height, "clear", 0));
  pressable(area, "Click a number, or choose it with ↑ ↓, for its arithmetic", pick(0));
  area.append(svg("g", { "pointer-events": "none" }));
  listen(area, {
    keydown,
    pointermove: point,
    pointerleave: (event) => readingOf(event).replaceChildren(),
    click(event) {
      point(event);
      pick(chosen(event))?.();
    },
  });
  return area;
}
