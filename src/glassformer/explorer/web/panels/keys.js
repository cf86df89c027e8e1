// The presenter's keys, which work wherever the focus is.

import { byId } from "../dom.js";
import { indexIn, pagesOf } from "../order.js";
import { isPresenting } from "./appearance.js";

/** @import { App } from "../types.js" */

const CONTROLS = "input, textarea, select, button, a, [role=button]";
const LINE = 60; // pixels
const SLACK = 24; // a slide this near the top of the stage is the one in view

/** @param {App} app */
export function connectKeys(app) {
  const stage = byId("stage");
  document.addEventListener("keydown", (event) => {
    const target = /** @type {Element} */ (event.target);
    const isModified = event.altKey || event.ctrlKey || event.metaKey;
    if (event.defaultPrevented || isModified || app.state().embed || target.closest("dialog"))
      return;
    const isInField = Boolean(target.closest("input, textarea"));
    const pageStep = { PageDown: 1, PageUp: -1 }[event.key];
    const arrowStep = !isInField && { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    const lines =
      !isInField && !target.closest("select") && { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const isSpace = event.key === " " && isPresenting() && !target.closest(CONTROLS);
    const step = isSpace ? (event.shiftKey ? -1 : 1) : (pageStep ?? arrowStep);
    if (event.key === "Escape") {
      if (isPresenting()) app.set({ present: false });
      stage.focus();
    } else if (step) {
      if (isInField || target.closest("select")) stage.focus();
      if (!(isPresenting() && showNextSlide(step))) turn(app, step);
    } else if (lines) stage.scrollBy(0, LINE * lines);
    else return;
    event.preventDefault();
  });

  // A control that the pointer has touched gives the keys back.
  document.addEventListener("pointerup", () =>
    setTimeout(() => {
      if (document.activeElement?.matches("input[type=range], #tokens *")) stage.focus();
    }),
  );
  stage.focus({ preventScroll: true });
}

/** @type {(app: App, step: number) => void} */
function turn({ set, state, shown }, step) {
  const context = shown();
  if (!context) return;
  const pages = pagesOf(context.model, context.live);
  const next = pages[indexIn(pages, state()) + step];
  if (next) set(next.place);
}

/**
 * @param {number} step
 * @returns {boolean} Whether this page had one more.
 */
function showNextSlide(step) {
  const stage = byId("stage");
  if (getComputedStyle(stage).overflowY === "visible") {
    // On a phone the page scrolls as a whole.
    const before = scrollY;
    scrollBy(0, step * (innerHeight - LINE));
    return Math.abs(scrollY - before) > 1;
  }
  const tops = [...stage.querySelectorAll(".screen, .slide")].map(
    (slide) => slide.getBoundingClientRect().top - stage.getBoundingClientRect().top - SLACK / 2,
  );
  const top = step > 0 ? tops.find((y) => y > SLACK) : tops.findLast((y) => y < -SLACK);
  const before = stage.scrollTop;
  stage.scrollBy(0, top ?? 0);
  return stage.scrollTop !== before;
}
