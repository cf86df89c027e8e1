// The page's state, and its form in the URL.

/** @import { Change, State } from "./types.js" */

/** @type {State} */
export const DEFAULTS = {
  prompt: "Canadians are friendly and",
  added: [],
  changes: [],
  stop: 1,
  layer: null,
  head: null,
  position: null,
  neuron: null,
  temperature: 1,
  top_k: 0,
  top_p: 1,
  seed: 1,
};

const NUMBERS = /** @type {const} */ ([
  "stop",
  "layer",
  "head",
  "position",
  "neuron",
  "temperature",
  "top_k",
  "top_p",
  "seed",
]);

/** @returns {State} */
export function readState() {
  const query = new URLSearchParams(location.search);
  const state = { ...DEFAULTS, prompt: query.get("prompt") ?? DEFAULTS.prompt };
  for (const name of NUMBERS) {
    const value = Number.parseFloat(query.get(name) ?? "");
    if (Number.isFinite(value)) state[name] = value;
  }
  state.added = (query.get("added")?.match(/\d+/g) ?? []).map(Number);
  state.changes = query.getAll("change").flatMap(parseChange);
  return state;
}

/** @param {State} state */
export function writeState(state) {
  const query = new URLSearchParams();
  if (location.protocol !== "file:") query.set("prompt", state.prompt);
  for (const name of NUMBERS) {
    if (state[name] !== DEFAULTS[name]) query.set(name, String(state[name]));
  }
  if (state.added.length) query.set("added", state.added.join("."));
  for (const { kind, layer, index, factor } of state.changes) {
    query.append("change", `${kind}.${layer}.${index}*${factor}`);
  }
  try {
    history.replaceState(null, "", `?${query}`);
  } catch {
    // Safari limits how often this may be done, and some viewers forbid it. The view still works.
  }
}

/**
 * @param {string} text Such as head.9.6*0
 * @returns {Change[]}
 */
function parseChange(text) {
  const match = text.match(/^(head|neuron|block)\.(\d+)\.(\d+)\*(-?[\d.]+)$/);
  if (!match) return [];
  const [layer, index, factor] = match.slice(2).map(Number);
  return [{ kind: /** @type {Change["kind"]} */ (match[1]), layer, index, factor }];
}
