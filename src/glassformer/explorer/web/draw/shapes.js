// SVG's basic marks. Classes give them their colours, so they follow the theme.

import { listen, svg } from "../dom.js";
import { clip } from "../format.js";

/** @import { Action } from "../types.js" */

/** A stop's figure is this wide, in its own units. */
export const WIDTH = 760;

/** And that of the map, Why or Compare, which have no small map beside them. */
export const WIDE = 1000;

/** The width of a token's character, at the usual size. */
export const CHARACTER = 9.1;

/**
 * @param {number} x
 * @param {number} y The middle of the line.
 * @param {string} content
 * @param {string} style Classes. "middle" and "end" also set the anchor.
 */
export function text(x, y, content, style = "") {
  const anchor = style.match(/middle|end/)?.[0];
  return svg("text", { x, y, dy: "0.35em", class: style, "text-anchor": anchor }, content);
}

/** @type {(x: number, y: number, label: string, style?: string, most?: number) => SVGElement} */
export const token = (x, y, label, style = "", most = 12) =>
  text(x, y, clip(label, most), `token ${style}`);

/** @type {(x: number, y: number, label: string, style?: string) => SVGElement} */
export const slantedToken = (x, y, label, style = "") =>
  svg("g", { transform: `translate(${x} ${y}) rotate(-50)` }, token(0, 0, label, style, 9));

/** @type {(x: number, y: number, width: number, height: number, style: string, rx?: number) => SVGElement} */
export const box = (x, y, width, height, style, rx = 3) =>
  svg("rect", { x, y, width: Math.max(0, width), height, rx, class: style });

/** @type {(d: string, style?: string, width?: number, opacity?: number) => SVGElement} */
export const line = (d, style = "", width = 1, opacity = 1) =>
  svg("path", { d, class: `stroke ${style}`, "stroke-width": width, opacity });

/** @type {(cx: number, cy: number, r: number, style: string) => SVGElement} */
export const dot = (cx, cy, r, style) => svg("circle", { cx, cy, r, class: style });

/** @type {(x1: number, y1: number, x2: number, y2: number, style?: string) => SVGElement} */
export function arrow(x1, y1, x2, y2, style = "quiet") {
  const angle = Math.atan2(y2 - y1, x2 - x1);
  /** @param {number} turn */
  const barb = (turn) =>
    `M${x2} ${y2}l${-8 * Math.cos(angle + turn)} ${-8 * Math.sin(angle + turn)}`;
  return line(`M${x1} ${y1}L${x2} ${y2}${barb(0.5)}${barb(-0.5)}`, style, 1.5);
}

/** A path that leaves and arrives level.
 * @type {(x1: number, y1: number, x2: number, y2: number) => string} */
export const curve = (x1, y1, x2, y2) =>
  `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

/** A bar in a track, for a share from 0 to 1.
 * @type {(x: number, y: number, width: number, share: number, style?: string) => SVGElement[]} */
export const bar = (x, y, width, share, style = "blue") => [
  box(x, y - 7, width, 14, "wash"),
  box(x, y - 7, width * Math.min(1, share || 0), 14, style),
];

/**
 * Makes a mark work as a button, by pointer and by keyboard. Without an action it stays as it is.
 * @param {SVGElement} mark
 * @param {string} label
 * @param {Action} action
 */
export function pressable(mark, label, action, isTabStop = true) {
  // The title is its tooltip and its name, so that of a number has to say the number.
  const written = mark instanceof SVGTextElement ? (mark.textContent ?? "") : "";
  const isSaid = label.toLowerCase().includes(written.toLowerCase());
  mark.append(svg("title", {}, isSaid ? label : `${label}: ${written}`));
  if (!action) return mark;
  mark.setAttribute("role", "button");
  mark.setAttribute("tabindex", isTabStop ? "0" : "-1");
  mark.dataset.key = label;
  /** @param {KeyboardEvent} event */
  function keydown(event) {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action?.();
  }
  listen(mark, { click: () => action(), keydown });
  return mark;
}
