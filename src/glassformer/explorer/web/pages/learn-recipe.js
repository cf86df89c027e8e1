// A run's recipe: its task, its ingredients and its seed.

import { button, html } from "../dom.js";
import { FRESH } from "../state.js";
import { store, stored } from "../storage.js";

/** @import { Context } from "../types.js" */

const TASKS = {
  copy: [
    "Copying",
    "Each text repeats four invented words, so a word can be finished only by looking back. Accuracy counts just those letters. The rest are guesses, which keep the loss above 2.",
  ],
  sort: ["Sorting", "After six digits and =, it must write them in order."],
  text: ["Your text", "It learns to predict each next character."],
};
const INGREDIENTS = {
  positions: "positions",
  scaling: "scaling",
  mask: "mask",
  norm: "norms",
  activation: "GELU",
  mlp: "feed-forward",
  residual: "residual stream",
};
const WHY_NO_MLP =
  "Feed-forward starts off, as with it the model copies by other means than an induction head.";
const [SHORTEST, LONGEST] = [300, 100_000]; // characters of a text, as in run.py

let isWriting = false; // "Your text" has been chosen, and there is none yet

/** @type {(train: HTMLElement, furthest: number, context: Context) => HTMLElement} */
export function recipe(train, furthest, { state, set }) {
  const [task, seed, lacking] = state.run.split(".");
  const without = lacking.split("-").filter(Boolean);
  const chosen = /** @type {keyof typeof TASKS} */ (isWriting ? "text" : task);

  /** The run so far stays on the chart. @type {(seed: string, without: string[]) => void} */
  function vary(seed, without) {
    const against = furthest ? `${state.run}@${furthest}` : state.against;
    const run = `${task}.${seed}.${without.toSorted().join("-")}`;
    set({ run, step: 0, changes: [], against: against?.startsWith(`${run}@`) ? null : against });
  }
  /** @param {string} name */
  function choose(name) {
    isWriting = name === "text" && !stored("text");
    if (isWriting) return set({});
    set({
      ...FRESH,
      run: `${name}.${seed}.${name === "copy" ? "mlp" : ""}`,
      step: 0,
      against: null,
    });
  }
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    store("text", String(new FormData(event.currentTarget).get("text")));
    store(`furthest text.${seed}.`, "0");
    choose("text");
  }
  const tasks = Object.entries(TASKS).map(([name, [label]]) =>
    button(
      { "aria-pressed": String(name === chosen), "data-key": name, click: () => choose(name) },
      label,
    ),
  );
  const ticks = Object.entries(INGREDIENTS).map(([name, label]) => {
    const others = without.filter((own) => own !== name);
    const isIn = !without.includes(name);
    const change = () => vary(seed, isIn ? [...others, name] : others);
    const tick = html("input", { type: "checkbox", checked: isIn, "data-key": name, change });
    return html("label", {}, tick, label);
  });
  /** @param {{currentTarget: HTMLInputElement}} event */
  function reseed({ currentTarget }) {
    if (currentTarget.reportValidity()) vary(String(currentTarget.valueAsNumber), without);
  }
  const number = { type: "number", min: 0, max: 999_999_999, required: "", value: seed };
  const area = { name: "text", rows: 2, minlength: SHORTEST, maxlength: LONGEST, required: "" };
  const placeholder = `Paste a text of ${SHORTEST} characters or more. It is in no link.`;
  const forget = () => set({ against: null });
  return html(
    "div",
    { id: "recipe" },
    html(
      "div",
      {},
      html("div", { role: "group", "aria-label": "Task" }, tasks),
      html(
        "label",
        {},
        "Run's seed",
        html("input", { ...number, "data-key": "seed", change: reseed }),
      ),
      !isWriting && train,
      html("span", { class: "quiet" }, TASKS[chosen][1]),
    ),
    chosen === "text" &&
      html(
        "form",
        { submit },
        html("textarea", { ...area, placeholder, "aria-label": "Your text" }, stored("text")),
        html("button", {}, "Use this text"),
      ),
    html(
      "div",
      { role: "group", "aria-label": "Ingredients" },
      html("span", { class: "quiet" }, "Ingredients"),
      ticks,
      task === "copy" && !state.against && html("span", { class: "quiet" }, WHY_NO_MLP),
      state.against && button({ "data-key": "forget", click: forget }, "Hide the other run"),
    ),
  );
}
