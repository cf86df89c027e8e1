// The controls that are always on the page: the prompt, its examples, and sampling.

import { twinOf } from "../course.js";
import { byId, inputById } from "../dom.js";
import { handout } from "../source.js";
import { DEFAULTS, withoutPositions } from "../state.js";
import { showExamples, showScript } from "./dialogs.js";
import { pause } from "./transport.js";

/** @import { App, State } from "../types.js" */

const DIALS = /** @type {const} */ (["temperature", "top_k", "top_p", "seed"]);

/** @param {App} app */
export function connectControls(app) {
  connectPrompt(app);
  connectDials(app);
  byId("copy").addEventListener("click", () => {
    pause();
    showScript(app.shown()?.reply.python ?? "");
  });
}

/** @param {App} app */
function connectPrompt({ set, state, shown }) {
  const prompt = inputById("prompt");
  /** What was drawn after each text, which comes back with that text. @type {Map<string, number[]>} */
  const drawn = new Map();
  /** @param {string} text */
  const keyFor = (text) => `${shown()?.model.vocabulary} ${text}`;

  prompt.readOnly = Boolean(handout);
  prompt.addEventListener("input", () => {
    const before = state();
    if (before.added.length) drawn.set(keyFor(before.prompt), before.added);
    else drawn.delete(keyFor(before.prompt));
    const added = drawn.get(keyFor(prompt.value)) ?? [];
    const isOwn = before.page === "compare" || before.other !== twinOf(before.prompt);
    const other = isOwn ? before.other : null;
    pause();
    set({ ...withoutPositions(before), prompt: prompt.value, added, other }, "typing");
  });
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("stage").focus();
  });
  byId("examples").addEventListener("click", () => {
    pause();
    showExamples((text) =>
      set({ ...withoutPositions(state()), prompt: text, added: [], other: null }),
    );
  });
}

/** @param {App} app */
function connectDials({ set, state }) {
  for (const name of DIALS) {
    const dial = inputById(name);
    dial.addEventListener("input", () => {
      if (dial.validity.valid) return set({ [name]: Number(dial.value) }, name);
      byId("seed-problem").textContent =
        `A seed is a whole number from 0 to ${dial.max}. It is still ${state().seed}.`;
    });
  }
  byId("seed").addEventListener("blur", () => drawControls(state()));
  byId("seed").addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    byId("stage").focus();
  });
}

/** @param {State} state */
export function drawControls(state) {
  if (inputById("prompt").value !== state.prompt) inputById("prompt").value = state.prompt;
  byId("seed-problem").textContent = "";
  for (const name of DIALS) {
    const dial = inputById(name);
    dial.value = String(state[name]);
    const isOff = name.startsWith("top") && state[name] === DEFAULTS[name];
    const output = document.querySelector(`output[for=${name}]`);
    if (output) output.textContent = isOff ? "off" : String(state[name]);
  }
}
