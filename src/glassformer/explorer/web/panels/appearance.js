// The theme, which is remembered, and the presenting mode.

import { byId } from "../dom.js";
import { store, stored } from "../storage.js";

export const NARROW = matchMedia("(width < 700px)");

export const isPresenting = () => document.body.classList.contains("presenting");
export const isStill = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

/** @param {import("../types.js").State} state */
export function drawAppearance({ present, embed }) {
  document.body.classList.toggle("embedded", embed > 0);
  if (present === isPresenting()) return;
  document.body.classList.toggle("presenting", present);
  byId("present").ariaPressed = String(present);
  byId("stage").scrollTop = 0;
  if (present) byId("stage").focus(); // or Space would press the button again
}

/** @param {import("../types.js").App} app */
export function connectAppearance({ set }) {
  const { dataset } = document.documentElement;
  const theme = stored("theme");
  if (theme) dataset.theme = theme;
  byId("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    store("theme", dataset.theme);
  });
  byId("present").addEventListener("click", () => set({ present: !isPresenting() }));
}
