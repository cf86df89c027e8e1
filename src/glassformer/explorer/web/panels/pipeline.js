// The diagram of the model. It opens into the chosen block, and that into the chosen head.

import { button, html, range, show } from "../dom.js";

/** @import { Child } from "../dom.js" */

const IN_HEAD = ["weights", "causality", "hull"];
const IN_ATTENTION = [...IN_HEAD, "why", "heads"];
const IN_BLOCK = [...IN_ATTENTION, "norm", "linear", "mlp"];

/** @param {import("../types.js").Context} context */
export function drawPipeline({ model, state, focus, reply, live, set, goTo }) {
  const here = model.stops[reply.stop.number - 1].name;
  /** @param {string} name */
  const numberOf = (name) => model.stops.findIndex((stop) => stop.name === name) + 1;

  /** @type {(name: string, label: string) => HTMLElement} */
  const part = (name, label) =>
    button(
      {
        "aria-current": name === here && "step",
        "data-key": label,
        title: `Stop ${numberOf(name)}`,
        click: () => set({ stop: numberOf(name) }),
      },
      label,
    );

  /** @type {(stops: string[], ...children: Child[]) => HTMLElement} */
  const box = (stops, ...children) =>
    html("div", { class: stops.includes(here) ? "box open" : "box" }, ...children);
  /** @type {(name: string, ...children: Child[]) => HTMLElement} */
  const group = (name, ...children) => html("div", { class: name }, ...children);

  /**
   * Choosing a block or head, from a stop that does not show one, also goes to a stop that does.
   * @type {(kind: "layer" | "head", count: number, shows: string[], otherwise: string) => Child}
   */
  const picker = (kind, count, shows, otherwise) =>
    group(
      "picker",
      range(count).map((index) => {
        const isChanged = state.changes.some((change) =>
          kind === "layer"
            ? change.kind === "block" && change.layer === index
            : change.kind === "head" && change.layer === focus.layer && change.index === index,
        );
        const stop = numberOf(shows.includes(here) ? here : otherwise);
        return button(
          {
            class: isChanged && "changed",
            "aria-label": `${kind === "layer" ? "Block" : "Head"} ${index}`,
            "aria-pressed": String(index === focus[kind]),
            "data-key": `${kind} ${index}`,
            disabled: !live,
            click: goTo({ [kind]: index, stop, ...(kind === "layer" && { neuron: null }) }),
          },
          String(index),
        );
      }),
    );

  const attention = box(
    IN_ATTENTION,
    group("pair", part("why", "Attention"), part("heads", `${model.heads} heads`)),
    picker("head", model.heads, [...IN_HEAD, "heads"], "weights"),
    group("pair", part("weights", "Score"), part("causality", "Mask"), part("hull", "Mix")),
  );
  const block = group(
    "flow",
    part("norm", `Norm, in block ${focus.layer}`),
    attention,
    group("add", model.parallel ? "and from the same input" : "add, then norm again"),
    box(["linear", "mlp"], part("mlp", "Feed-forward"), part("linear", "A linear map")),
    group("add", model.parallel ? "add both, and on to the next" : "add, and on to the next"),
  );
  show(
    "pipeline",
    group(
      "flow",
      part("tokens", "Text to tokens"),
      box(
        ["function"],
        group("pair", part("function", "The model"), part("parameters", "Its size")),
        group(
          "flow",
          part("latent", "Embed"),
          box(
            [...IN_BLOCK, "stack"],
            part("stack", `${model.layers} blocks`),
            picker(
              "layer",
              model.layers,
              [...IN_BLOCK.filter((s) => s !== "why"), "stack"],
              "stack",
            ),
            block,
          ),
          part("output", "Output"),
          part("softmax", "Softmax"),
        ),
      ),
      part("iteration", "Draw, and repeat ↺"),
    ),
  );
}
