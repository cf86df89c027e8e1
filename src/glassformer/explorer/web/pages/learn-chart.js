// A run's loss and accuracy by step, with any other run's dashed. Dragging along it chooses a step.

import { html, listen, range, svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { box, dot, line, text } from "../draw/shapes.js";
import { clip, whole } from "../format.js";
import { NARROW } from "../panels/appearance.js";

/** @import { Data, Points } from "./learn.js" */

const [TOP, BOTTOM, MARGIN] = [30, 220, 44];

/** `move` is given an index among the kept steps.
 * @type {(data: Data, furthest: number, move: (index: number) => void) => import("../dom.js").Child} */
export function chart({ curves, steps, step, kept: all }, furthest, move) {
  const width = NARROW.matches ? 400 : 620;
  const [left, right, [own, other]] = [MARGIN, width - MARGIN, curves];
  const kept = all.filter((own) => own <= furthest);
  const losses = curves.flatMap((curve) => [...curve.losses, ...curve.held_out]);
  const peak = Math.ceil(Math.max(1, ...losses.map(([, loss]) => loss)));
  const x = (/** @type {number} */ at) => left + ((right - left) * at) / Math.max(1, steps);
  const y = (/** @type {number} */ share) => BOTTOM - (BOTTOM - TOP) * share;

  /** @type {(points: Points, top: number, style: string, thickness: number, opacity?: number) => SVGElement} */
  function path(points, top, style, thickness, opacity) {
    const marks = points.map(([at, value], i) => `${i ? "L" : "M"}${x(at)} ${y(value / top)}`);
    return line(marks.join(""), style, thickness, opacity);
  }
  /** @param {Points} points */
  const seen = (points) => points.filter(([at]) => at <= furthest);
  /** @param {Points} points */
  const now = (points) => points.find(([at]) => at === step)?.[1];
  const [loss, accuracy] = [now(own.held_out), now(own.accuracy)];
  const hasAccuracy = curves.some((curve) => curve.accuracy.length);

  /** @param {PointerEvent & {currentTarget: Element}} event */
  function drag({ buttons, clientX, currentTarget }) {
    if (!buttons) return;
    const bounds = currentTarget.getBoundingClientRect();
    const at = (steps * (clientX - bounds.left)) / bounds.width;
    const gaps = kept.map((own) => Math.abs(own - at));
    const nearest = gaps.indexOf(Math.min(...gaps));
    if (kept[nearest] !== step) move(nearest);
  }
  const area = box(left, TOP, right - left, BOTTOM - TOP, "clear draggable", 0);
  listen(area, { pointerdown: drag, pointermove: drag });

  const grid = range(3).map((i) => [
    line(`M${left} ${y(i / 2)}H${right}`),
    text(left - 8, y(i / 2), String((peak * i) / 2), "small blue end"),
    hasAccuracy && text(right + 6, y(i / 2), `${50 * i}%`, "small purple"),
  ]);
  const ticks = range(5).map((i) => Math.round((steps * i) / 4));
  const dashed = other ? ` Dashed: ${other.name}.` : "";
  const picture = figure(
    {
      title: `Learning: ${clip(own.name, 70)}`,
      width,
      height: BOTTOM + 22,
      note: `Thick lines are on held-out text, and the thin one is on each step's own batch.${dashed}`,
      hint: "Drag along the curve. The other pages then show the model of that step.",
    },
    text(0, 8, "loss, in nats a token", "small blue"),
    hasAccuracy && text(width, 8, "accuracy", "small purple end"),
    grid,
    ticks.map((at, i) =>
      text(x(at), BOTTOM + 14, `${i ? "" : "step "}${whole(at)}`, "small quiet middle"),
    ),
    svg(
      "g",
      {},
      other && path(other.held_out, peak, "blue dashed", 2),
      other && path(other.accuracy, 1, "purple dashed", 2),
    ),
    path(seen(own.losses), peak, "blue", 1, 0.5),
    path(seen(own.held_out), peak, "blue", 2.5),
    path(seen(own.accuracy), 1, "purple", 2.5),
    line(`M${x(step)} ${TOP - 6}V${BOTTOM}`, "orange", 1.5),
    svg(
      "g",
      {},
      loss !== undefined && dot(x(step), y(loss / peak), 4.5, "blue"),
      accuracy !== undefined && dot(x(step), y(accuracy), 4.5, "purple"),
    ),
    area,
  );
  const slider = html("input", {
    type: "range",
    class: "unseen",
    max: kept.length - 1,
    value: kept.indexOf(step),
    "aria-label": "Step",
    "aria-valuetext": whole(step),
    "data-key": "step",
    input: (event) => move(event.currentTarget.valueAsNumber),
  });
  picture.append(slider);
  return picture;
}
