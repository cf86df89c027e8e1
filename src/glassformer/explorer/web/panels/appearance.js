// The theme, which is remembered, and the presenting mode.

import { byId } from "../dom.js";

const STORED = "glassformer-theme";

export const NARROW = matchMedia("(width < 700px)");

export const isPresenting = () => document.body.classList.contains("presenting");
export const isStill = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

/** @param {boolean} isOn */
export function present(isOn) {
  document.body.classList.toggle("presenting", isOn);
  byId("present").ariaPressed = String(isOn);
  byId("stage").scrollTop = 0;
  if (isOn) byId("stage").focus(); // or Space would press the button again
}

export function connectAppearance() {
  const { dataset } = document.documentElement;
  const stored = storage()?.getItem(STORED);
  if (stored) dataset.theme = stored;
  byId("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    storage()?.setItem(STORED, dataset.theme);
  });
  byId("present").addEventListener("click", () => present(!isPresenting()));
}

function storage() {
  try {
    return localStorage;
  } catch {
    return null; // as in a notebook's frame, where the browser may forbid it
  }
}
