// Switch off or scale a head, a neuron or a block.

import { button, html, show } from "../dom.js";
import { clip } from "../format.js";
import { handout } from "../source.js";
import { keyOf } from "../state.js";

/**
 * @import { Change, Context, State } from "../types.js"
 * @typedef {Omit<Change, "factor">} Part
 */

/** @param {Part} part */
const nameOf = ({ kind, layer, index, position }) =>
  (kind === "block" ? `block ${layer}` : `${kind} ${layer}.${index}`) +
  (position === null ? "" : ` at ${position}`);

/**
 * The one description of an edit, for wherever it is in force or on offer.
 * @type {(change: Change, tokens: string[]) => string}
 */
export function described(change, tokens) {
  const { position, baseline = null, instead, factor } = change;
  /** @param {number} at */
  const token = (at) => `${clip(tokens[at] ?? "token", 14)} (${at})`;
  const name = nameOf({ ...change, position: null });
  const place = `at ${position === null ? "every token" : token(position)}`;
  if (baseline === null || position === null) {
    return `${name} ${factor ? `multiplied by ${factor}` : "set to zero"} ${place}`;
  }
  const replaced = `with “${clip(instead ?? "", 20)}” for the word at ${baseline}`;
  if (factor) {
    const from = baseline === "mean" ? "its average" : `its value ${replaced}`;
    return `${name} ${place} moved to ${factor} times its distance from ${from}`;
  }
  if (baseline === "mean") return `${name} set to its average ${place}`;
  return `${name} ${place} set to its value ${replaced}`;
}

/** @type {(state: State, part: Part) => Change | undefined} */
export const changeOf = (state, part) => state.changes.find((c) => keyOf(c) === keyOf(part));

/** The edits in force, for a page whose numbers they change.
 * @param {Context} context */
export function inForce({ state, reply }) {
  const edits = state.changes.map((change) => described(change, reply.tokens));
  return edits.length > 0 && `In force: ${edits.join("; ")}.`;
}

// These start from the state as it is when they run, which may be ahead of what the page shows.

/** @type {(part: Part, factor: number) => (state: State) => Partial<State>} */
export const scaling = (part, factor) => (state) => {
  const { kind, layer, index, position, baseline = null, instead = null } = part;
  const change = { kind, layer, index, position, factor, baseline, instead };
  if (!changeOf(state, part)) return { changes: [...state.changes, change] };
  return { changes: state.changes.map((other) => (keyOf(other) === keyOf(part) ? change : other)) };
};

/** @type {(part: Part) => (state: State) => Partial<State>} */
export const restoring = (part) => (state) => ({
  changes: state.changes.filter((other) => keyOf(other) !== keyOf(part)),
});

/**
 * A button that switches a part off, or on again. What is chosen in the picture stays chosen.
 * @type {(part: Part, chosen: string, context: Context) => HTMLElement}
 */
export function switchFor(part, chosen, { state, set }) {
  const isOff = Boolean(changeOf(state, part));
  const flip = isOff ? restoring(part) : scaling(part, 0);
  const click = () => set((now) => ({ ...flip(now), part: chosen }));
  const label = isOff ? "Switch it on" : "Switch it off";
  return button({ class: "primary", "data-key": "switch", click }, label);
}

/**
 * @param {Context} context
 * @param {{part: Part, key: string}} [chosen] In Why's or Compare's picture.
 */
export function drawChanges({ model, state, focus, reply, set }, chosen) {
  if (handout) {
    const edits = handout.edits.map((edit) => html("p", { class: "token" }, edit));
    return show("changes", edits.length > 0 && html("h2", {}, "Edits in force"), edits);
  }

  const { layer } = chosen?.part ?? focus;
  /** @type {(kind: Change["kind"], index?: number) => Part[]} */
  const whole = (kind, index) =>
    index === undefined ? [] : [{ kind, layer, index, position: null }];
  const neuron = state.neuron ?? reply.stop.data.neuron;
  const inView = chosen
    ? [chosen.part]
    : [...whole("head", focus.head), ...whole("neuron", neuron)];
  const offers = [...inView, ...whole("block", 0)].map((part) => {
    // Or the page would move on to the part that now matters most.
    const pinned = chosen ? { part: chosen.key } : part.kind === "neuron" && { neuron: part.index };
    const attributes = {
      "aria-label": `Switch off ${nameOf(part)}`,
      "aria-disabled": String(Boolean(changeOf(state, part))),
      "data-key": part.kind,
      click: () => set((now) => ({ ...scaling(part, 0)(now), ...pinned })),
    };
    return button(attributes, nameOf(part));
  });

  const dials = state.changes.map((change) => {
    const name = nameOf(change);
    const dial = html("input", {
      type: "range",
      min: -2,
      max: 5,
      step: 0.25,
      value: change.factor,
      "aria-label": `Scale of ${name}`,
      "data-key": name,
      input: (event) => set(scaling(change, event.currentTarget.valueAsNumber), name),
    });
    const restore = { "aria-label": `Restore ${name}`, "data-key": `Restore ${name}` };
    return html(
      "div",
      { class: "dials" },
      html("span", {}, described(change, reply.tokens)),
      dial,
      html("output", {}, change.factor ? `×${change.factor}` : "off"),
      button({ ...restore, click: () => set(restoring(change)) }, "×"),
    );
  });

  show(
    "changes",
    html("h2", {}, "Switch off, then scale"),
    html("div", { class: "offers" }, offers),
    dials,
    model.edits?.map((edit) => html("p", { class: "token" }, `In force: ${edit}`)),
  );
}
