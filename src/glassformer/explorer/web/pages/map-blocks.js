// The middle of the map: the blocks, one of them open, and the attention between their lanes.

import { svg } from "../dom.js";
import { box, curve, dot, line, pressable, text } from "../draw/shapes.js";
import { across, along, shade } from "../draw/stripes.js";
import { percent } from "../format.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Action, Context } from "../types.js"
 * @import { Data, Layout } from "./map-layout.js"
 * @typedef {(data: Data, layout: Layout, context: Context) => Child} Drawing
 */

const RESULT = 14; // the width of what attention or feed-forward writes

/** Each step's stop, background and lettering. @type {Record<string, [string, string, string]>} */
const STEPS = {
  norm: ["norm", "clear", "quiet"],
  attention: ["weights", "purple-wash", "purple bold"],
  add: ["stack", "clear", "quiet"],
  "feed-forward": ["mlp", "wash", ""],
};

/**
 * Within a column that is a button, the part where each lane crosses it opens that lane's token.
 * @type {(data: Data, layout: Layout, x: number, width: number, open: (position: number) => Action) => Child}
 */
export function crossings({ lanes }, { ys, thickness }, x, width, open) {
  return lanes.map((position, lane) => {
    /** @param {Event} event */
    function click(event) {
      event.stopPropagation();
      open(position)?.();
    }
    const [y, height] = [ys[lane] - 0.65 * thickness, 1.3 * thickness];
    return svg("rect", { x, y, width, height, class: "clear", "data-lane": position, click });
  });
}

/** @type {Drawing} */
export function closedBlocks(data, layout, context) {
  const [{ isTall, rim, bottom, edges, ys, thickness }, { focus, state, goTo }] = [layout, context];
  const layers = [...data.links.keys()].filter((layer) => layer !== focus.layer);
  /** @param {number} layer */
  const widthOf = (layer) => edges[layer + 1] - edges[layer];
  const columns = layers.map((layer) => {
    const [x, width] = [edges[layer], widthOf(layer)];
    const isChanged = state.changes.some((change) => change.layer === layer);
    const isNumbered = layer % Math.ceil(19 / width) === 0;
    const number = isTall
      ? text(x + width / 2, rim + 10, `block ${layer}`, "tiny quiet")
      : text(x + width / 2, rim + 18, String(layer), "tiny quiet middle");
    const column = svg(
      "g",
      {},
      box(
        x + 1,
        rim + 4,
        width - 2,
        bottom - rim,
        isChanged ? "orange-wash" : "wash",
        Math.min(6, width / 3),
      ),
      isNumbered && number,
      crossings(data, layout, x, width, (position) => goTo({ layer, neuron: null, position })),
    );
    return pressable(column, `Open block ${layer}`, goTo({ layer, neuron: null }), false);
  });
  const stripes = layers.flatMap((layer) =>
    ys.flatMap((y, lane) =>
      along(data.streams[layer + 1][lane], edges[layer], y, widthOf(layer), thickness),
    ),
  );
  const curves = layers.map((layer) =>
    attention(data, layout, context, layer, [edges[layer] + 1, edges[layer + 1] - 1]),
  );
  const lanes = ys.map((y) =>
    box(
      edges[0],
      y - thickness / 2,
      edges[edges.length - 1] - edges[0],
      thickness,
      "inverse lane",
      0,
    ),
  );
  return [columns, svg("g", { "pointer-events": "none" }, lanes, shade(stripes, 0.7), curves)];
}

/** @type {Drawing} */
export function openBlock(data, layout, context) {
  const { isTall, rim, top, bottom, edges, steps, ys, thickness } = layout;
  const { focus, state, visit } = context;
  const [left, right] = edges.slice(focus.layer, focus.layer + 2);
  const columns = data.steps.map(({ name }, step) => {
    const [x, width] = [steps[step], steps[step + 1] - steps[step]];
    const [stop, fill, ink] = STEPS[name];
    const [start, words] = [isTall ? rim + 3 : top - 24, name.replace("-", "- ").split(" ")];
    const which = name === "norm" && { norm: step ? 2 : 1 };
    const column = svg(
      "g",
      {},
      box(x, start, width, bottom - start, fill, 8),
      isTall
        ? words.map((word, i) =>
            text(x + width / 2 + 14 * i - 7 * (words.length - 1), start + 3, word, `tiny ${ink}`),
          )
        : text(
            x + width / 2,
            top - 12,
            name,
            `${name === "attention" ? "" : "tiny"} middle ${ink}`,
          ),
      crossings(data, layout, x, width, (position) => visit(stop, { ...which, position })),
    );
    return pressable(
      column,
      `Step ${step + 1} of block ${focus.layer}: ${name}`,
      visit(stop, { ...which }),
    );
  });
  const stripes = ys.flatMap((y, lane) =>
    data.steps.flatMap(({ name, stripes }, step) => {
      const [start, end] = steps.slice(step, step + 2);
      const result = along(stripes[lane], end - RESULT, y, RESULT, thickness);
      if (name === "attention") return result;
      if (name !== "feed-forward")
        return along(stripes[lane], start + 2, y, end - start - 2, thickness);
      const room = end - start - RESULT - 12;
      const neurons = data.neurons[lane].map((output) => 3 * output); // most are well below 1
      return [...across(neurons, start + 6, y, room, 1.3 * thickness), ...result];
    }),
  );
  const isChanged = state.changes.some((change) => change.layer === focus.layer);
  const name = `inside block ${focus.layer}${isChanged ? ", which is edited" : ""}`;
  const title = text(
    isTall ? left + 13 : (left + right) / 2,
    isTall ? bottom / 2 : rim + 12,
    name,
    `small bold middle ${isChanged ? "orange" : ""}`,
  );
  return [
    box(left + 1, rim, right - left - 2, bottom + 8 - rim, "inverse framed", 10),
    pressable(title, `Block ${focus.layer}, as a whole`, visit("stack")),
    columns,
    shade(stripes, 0.85),
    svg(
      "g",
      { "pointer-events": "none" },
      ys.map((y) => additions(data, layout, y)),
    ),
    attention(data, layout, context, focus.layer, [steps[1], steps[2] - RESULT]),
  ];
}

/**
 * The running vector goes round attention and feed-forward, and what they write is added to it.
 * @type {(data: Data, layout: Layout, y: number) => SVGElement[]}
 */
function additions(data, { steps, thickness }, y) {
  const radius = Math.min(7, 0.5 * thickness);
  const reach = 0.65 * thickness + 2;
  /** @type {(from: number, to: number, side: number) => SVGElement} */
  const bypass = (from, to, side) =>
    line(
      `M${from} ${y}v${side * (reach - 4)}q0 ${4 * side} 4 ${4 * side}H${to - 4}q4 0 4 ${-4 * side}V${y}`,
      "quiet",
      1,
      0.7,
    );
  const adds = [...data.steps.keys()].filter((step) => data.steps[step].name === "add");
  const centres = adds.map((step) => (steps[step] + steps[step + 1]) / 2);
  // With one addition, feed-forward reads the block's input too, and attention goes round it.
  const sideBySide = [bypass(steps[0], steps[2] + 8, -1), bypass(steps[2] - 7, centres[0], 1)];
  return [
    ...centres.map((x, i) => bypass(i ? steps[adds[0] + 1] : steps[0], x, -1)),
    ...(adds.length === 1 ? sideBySide : []),
    ...centres.flatMap((x) => [
      dot(x, y, radius, "quiet"),
      line(`M${x - radius / 2} ${y}h${radius}M${x} ${y - radius / 2}v${radius}`, "inverse", 1.4),
    ]),
  ];
}

/**
 * @param {Data} data
 * @param {Layout} layout
 * @param {Context} context
 * @param {number} layer
 * @param {[number, number]} span
 */
function attention({ lanes, links, sink }, { ys, thickness }, context, layer, [left, right]) {
  const { focus, reply, live, visit } = context;
  const { queries, keys, heads, weights } = links[layer];
  const isOpen = layer === focus.layer;
  const widest = isOpen ? Math.min(7, thickness / 2.4) : Math.min(3.5, (right - left) / 7);
  const marks = weights.map((weight, i) => {
    const [query, key] = [lanes[queries[i]], lanes[keys[i]]];
    const opacity =
      (query === focus.position ? 0.9 : 0.45) * (key === sink ? 0.25 : 1) * weight ** 0.4;
    const path = curve(left, ys[keys[i]], right, ys[queries[i]]);
    const mark = line(
      path,
      key === sink ? "quiet link" : "purple link",
      0.4 + widest * weight,
      opacity,
    );
    const pair = `${reply.tokens[query]} (${query}) reads ${reply.tokens[key]} (${key})`;
    const open = visit("weights", { head: heads[i], position: query });
    const name = `Head ${layer}.${heads[i]}: ${pair}, ${percent(weight)}`;
    return { opacity, mark: pressable(mark, name, isOpen && live ? open : undefined, false) };
  });
  // The boldest lie on top, so that no faint curve takes their clicks.
  return marks.sort((a, b) => a.opacity - b.opacity).map(({ mark }) => mark);
}
