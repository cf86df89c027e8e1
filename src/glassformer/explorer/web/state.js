// The page's state, and its form in the URL and the browser's history.

import { course } from "./course.js";
import { notebook } from "./notebook.js";

/** @import { Change, State } from "./types.js" */

/** As a state's model: that of its own training run. */
export const RUN = "run";

/** @type {State} */
export const DEFAULTS = {
  model: null,
  prompt: "",
  added: [],
  changes: [],
  page: "stop",
  stop: 1,
  layer: null,
  head: null,
  position: null,
  neuron: null,
  norm: 1,
  temperature: 1,
  top_k: 0,
  top_p: 1,
  seed: 1,
  answer: null,
  because: null,
  instead: null,
  other: null,
  over: "heads",
  source: null,
  target: null,
  to: "de",
  shown: null,
  off: [],
  download: false,
  without: false,
  run: "copy.0.mlp",
  step: 0,
  against: null,
  part: null,
  exercise: null,
  present: false,
  embed: 0,
};

const TEXTS = /** @type {const} */ ([
  "model",
  "page",
  "instead",
  "other",
  "over",
  "source",
  "target",
  "to",
  "shown",
  "run",
  "against",
  "part",
  "exercise",
]);
const NUMBERS = /** @type {const} */ ([
  "stop",
  "layer",
  "head",
  "position",
  "neuron",
  "norm",
  "temperature",
  "top_k",
  "top_p",
  "seed",
  "answer",
  "because",
  "step",
  "embed",
]);
const SWITCHES = /** @type {const} */ (["without", "present"]);

/** @returns {State} */
export function readState() {
  const query = new URLSearchParams(notebook ?? location.search);
  const state = { ...DEFAULTS, prompt: query.get("prompt") ?? course.prompt };
  if (!query.has("prompt") && !query.has("stop")) state.page = "map";
  for (const name of TEXTS) {
    if (query.has(name)) Object.assign(state, { [name]: query.get(name) });
  }
  for (const name of NUMBERS) {
    const value = Number.parseFloat(query.get(name) ?? "");
    if (Number.isFinite(value)) state[name] = value;
  }
  for (const name of SWITCHES) state[name] = query.get(name) === "1";
  if (query.get("because") === "none") state.because = "none";
  state.added = (query.get("added")?.match(/\d+/g) ?? []).map(Number);
  state.off = query.getAll("off");
  state.changes = query.getAll("change").flatMap(parseChange);
  return state;
}

/** @param {State} state */
export function linkTo(state) {
  const query = new URLSearchParams();
  if (location.protocol === "file:") query.set("stop", String(state.stop));
  else query.set("prompt", state.prompt);
  for (const name of [...TEXTS, ...NUMBERS]) {
    if (state[name] !== DEFAULTS[name]) query.set(name, String(state[name]));
  }
  for (const name of SWITCHES) if (state[name]) query.set(name, "1");
  if (state.added.length) query.set("added", state.added.join("."));
  for (const head of state.off) query.append("off", head);
  for (const change of state.changes) {
    const baseline = change.baseline == null ? "" : `~${change.baseline}`;
    const instead = change.instead ? `:${change.instead}` : "";
    query.append("change", `${keyOf(change)}*${change.factor}${baseline}${instead}`);
  }
  return `?${query}`;
}

/**
 * @param {State} state
 * @param {boolean} isNewEntry Whether Back should return to the state before.
 */
export function writeState(state, isNewEntry) {
  const link = linkTo(state);
  if (location.search === link) return;
  try {
    history[isNewEntry ? "pushState" : "replaceState"](null, "", link);
  } catch {
    // Safari limits how often this may be done, and some viewers forbid it. The view still works.
  }
}

/**
 * Such as head.9.6, or head.9.6@13 at one position.
 * @param {{kind: string, layer: number, index: number, position: number | null}} part
 */
export const keyOf = ({ kind, layer, index, position }) =>
  `${kind}.${layer}.${index}${position === null ? "" : `@${position}`}`;

/**
 * The model that a run makes has other tokens and parts than any other.
 * @type {Partial<State>}
 */
export const FRESH = {
  prompt: "",
  added: [],
  changes: [],
  layer: null,
  head: null,
  neuron: null,
  position: null,
  answer: null,
  because: null,
  instead: null,
  other: null,
  part: null,
};

/**
 * For when tokens change or go: what named a position may now name nothing.
 * @type {(state: State, keptTokens?: number) => Partial<State>}
 */
export const withoutPositions = ({ changes }, keptTokens = 0) => ({
  position: null,
  answer: null,
  because: null,
  instead: null,
  part: null,
  changes: changes.filter(({ position }) => position === null || position < keptTokens),
});

/**
 * @param {string} text Such as head.9.6*0, or head.9.6@13*0~3:Jane for its value with Jane for the word at 3
 * @returns {Change[]}
 */
function parseChange(text) {
  const match = text.match(
    /^(head|neuron|block)\.(\d+)\.(\d+)(?:@(\d+))?\*(-?[\d.]+)(?:~(\d+|mean)(?::(.+))?)?$/,
  );
  if (!match) return [];
  const kind = /** @type {Change["kind"]} */ (match[1]);
  const [layer, index, position, factor] = match.slice(2).map(Number);
  const baseline = match[6] === "mean" ? "mean" : match[6] ? Number(match[6]) : null;
  return [
    {
      kind,
      layer,
      index,
      factor,
      position: match[4] ? position : null,
      baseline,
      instead: match[7] ?? null,
    },
  ];
}
