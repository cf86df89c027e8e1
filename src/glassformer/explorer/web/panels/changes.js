// Switch off or scale a head, a neuron or a block.

import { button, html, show } from "../dom.js";
import { handout } from "../source.js";

/** @import { Change, Context } from "../types.js" */

/** @param {Change} change */
const nameOf = ({ kind, layer, index }) =>
  kind === "block" ? `block ${layer}` : `${kind} ${layer}.${index}`;

/** @param {Context} context */
export function drawChanges({ state, focus, reply, set }) {
  if (handout) {
    const edits = handout.edits.map((edit) => html("p", { class: "token" }, edit));
    return show("changes", edits.length > 0 && html("h2", {}, "Edits in force"), edits);
  }

  const neuron = state.neuron ?? reply.stop.data.neuron;
  /** @type {[Change["kind"], number | undefined][]} */
  const parts = [
    ["head", focus.head],
    ["neuron", neuron],
    ["block", 0],
  ];
  const offers = parts.map(([kind, index]) => {
    if (index === undefined) return null;
    const change = { kind, layer: focus.layer, index, factor: 0 };
    if (state.changes.some((other) => nameOf(other) === nameOf(change))) return null;
    const click = () => set({ changes: [...state.changes, change] });
    return button({ "aria-label": `Switch off ${nameOf(change)}`, click }, nameOf(change));
  });

  const dials = state.changes.map((change) => {
    const name = nameOf(change);
    const output = html("output", {}, change.factor ? `×${change.factor}` : "off");
    const dial = html("input", {
      type: "range",
      min: -2,
      max: 5,
      step: 0.25,
      value: change.factor,
      "aria-label": `Scale of ${name}`,
      "data-key": name,
      input: () => output.replaceChildren(`×${dial.value}`),
      // On release, since the answer redraws this dial and would end a drag.
      change: () => {
        const scaled = { ...change, factor: dial.valueAsNumber };
        set({ changes: state.changes.map((other) => (other === change ? scaled : other)) });
      },
    });
    const restore = () => set({ changes: state.changes.filter((other) => other !== change) });
    const remove = button({ "aria-label": `Restore ${name}`, click: restore }, "×");
    return html("div", { class: "dials" }, html("span", {}, name), dial, output, remove);
  });

  show(
    "changes",
    html("h2", {}, "Switch off, then scale"),
    html("div", { class: "offers" }, offers),
    dials,
  );
}
