// Switch off or scale a head, a neuron or a block.

import { button, html, show } from "../dom.js";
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

/** @type {(state: State, part: Part) => boolean} */
export const isChanged = (state, part) => state.changes.some((c) => keyOf(c) === keyOf(part));

// These start from the state as it is when they run, which may be ahead of what the page shows.

/** @type {(part: Part, factor: number) => (state: State) => Partial<State>} */
export const scaling = (part, factor) => (state) => {
  const { kind, layer, index, position, baseline = null } = part;
  const change = { kind, layer, index, position, factor, baseline };
  if (!isChanged(state, part)) return { changes: [...state.changes, change] };
  return { changes: state.changes.map((other) => (keyOf(other) === keyOf(part) ? change : other)) };
};

/** @type {(part: Part) => (state: State) => Partial<State>} */
export const restoring = (part) => (state) => ({
  changes: state.changes.filter((other) => keyOf(other) !== keyOf(part)),
});

/**
 * A button that switches a part off, or on again.
 * @type {(part: Part, context: Context) => HTMLElement}
 */
export function switchFor(part, { state, set }) {
  const isOff = isChanged(state, part);
  const click = () => set(isOff ? restoring(part) : scaling(part, 0));
  const label = isOff ? "Switch it on" : "Switch it off";
  return button({ class: "primary", "data-key": "switch", click }, label);
}

/**
 * @param {Context} context
 * @param {{kind: string, layer: number, index: number}} [chosen] In Why's or Compare's picture.
 */
export function drawChanges({ state, focus, reply, set }, chosen) {
  if (handout) {
    const edits = handout.edits.map((edit) => html("p", { class: "token" }, edit));
    return show("changes", edits.length > 0 && html("h2", {}, "Edits in force"), edits);
  }

  /** @type {[Change["kind"], number | undefined][]} */
  const parts = [
    ["head", focus.head],
    ["neuron", state.neuron ?? reply.stop.data.neuron],
    ["block", 0],
  ];
  if (chosen) {
    for (const part of parts.slice(0, 2))
      part[1] = part[0] === chosen.kind ? chosen.index : undefined;
  }
  const offers = parts.map(([kind, index]) => {
    if (index === undefined) return null;
    const part = { kind, layer: (chosen ?? focus).layer, index, position: null };
    const attributes = {
      "aria-label": `Switch off ${nameOf(part)}`,
      "aria-disabled": String(isChanged(state, part)),
      "data-key": kind,
      // Or the stop would move on to the neuron that now fires most.
      click: () =>
        set((now) => ({ ...scaling(part, 0)(now), ...(kind === "neuron" && { neuron: index }) })),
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
      html("span", {}, name),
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
  );
}
