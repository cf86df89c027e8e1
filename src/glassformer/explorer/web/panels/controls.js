// The controls that are always on the page: prompt, examples, sampling, theme and keys.

import { byId, html, inputById, show } from "../dom.js";
import { handout } from "../source.js";
import { DEFAULTS } from "../state.js";
import { showScript } from "./dialogs.js";

/** @import { App, State } from "../types.js" */

const EXAMPLES = [
  DEFAULTS.prompt,
  "When John and Mary went to the shops, John gave the bag to",
  "The Eiffel Tower stands in the city of",
  "Mr Quillfeather opened the door. Everyone turned to Mr Quill",
  "The keys to the old wooden cabinet in the hall",
  "Morgens stehe ich um halb sieben auf.",
];
const DIALS = /** @type {const} */ (["temperature", "top_k", "top_p", "seed"]);

/** @param {App} app */
export function connectControls({ set, state, shown }) {
  const [prompt, examples] = ["prompt", "examples"].map(inputById);
  /** @param {string} text */
  const begin = (text) => set({ prompt: text, added: [], position: null });
  prompt.readOnly = Boolean(handout);
  prompt.addEventListener("input", () => begin(prompt.value));

  const title = html("option", { value: "", hidden: true }, "Examples");
  show("examples", title, ...EXAMPLES.map((text) => html("option", {}, text)));
  examples.addEventListener("change", () => {
    begin(examples.value);
    examples.value = "";
  });

  for (const name of DIALS) {
    const dial = inputById(name);
    dial.addEventListener("input", () => {
      if (dial.value && dial.validity.valid) set({ [name]: Number(dial.value) });
    });
  }
  byId("sampling").addEventListener("submit", (event) => event.preventDefault());
  byId("copy").addEventListener("click", () => showScript(shown()?.reply.python ?? ""));
  byId("theme").addEventListener("click", switchTheme);

  document.addEventListener("keydown", (event) => {
    const step = { ArrowRight: 1, PageDown: 1, ArrowLeft: -1, PageUp: -1 }[event.key];
    const target = /** @type {Element} */ (event.target);
    const isTaken = event.defaultPrevented || target.closest("input, textarea, select, dialog");
    if (!step || isTaken || event.altKey || event.metaKey) return;
    event.preventDefault();
    const stop = state().stop + step;
    if (stop >= 1 && stop <= (shown()?.model.stops.length ?? 0)) set({ stop });
  });
}

/** @param {State} state */
export function drawControls(state) {
  if (inputById("prompt").value !== state.prompt) inputById("prompt").value = state.prompt;
  for (const name of DIALS) {
    const dial = inputById(name);
    dial.value = String(state[name]);
    const isOff = name.startsWith("top") && state[name] === DEFAULTS[name];
    const output = dial.nextElementSibling;
    if (output) output.textContent = isOff ? "off" : String(state[name]);
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
}
