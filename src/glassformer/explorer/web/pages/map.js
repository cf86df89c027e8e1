// The whole model in one picture: a lane for each token, from its id to the token that is drawn next.

import { byId, svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell } from "../draw/heat.js";
import { arrow, box, curve, dot, line, pressable, text, token, WIDE } from "../draw/shapes.js";
import { along, shade } from "../draw/stripes.js";
import { clip, counted, percent, shortName, whole } from "../format.js";
import { isStill, NARROW } from "../panels/appearance.js";
import { closedBlocks, crossings, openBlock } from "./map-blocks.js";
import { BLOCKS, EMBEDDING, layOut, OUTPUT } from "./map-layout.js";
import { CARD, outputs, placeOutputs } from "./map-outputs.js";

/**
 * @import { Context } from "../types.js"
 * @import { Drawing } from "./map-blocks.js"
 * @import { Data } from "./map-layout.js"
 */

export const PASS_MS = 1400;

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export function map(data, context) {
  const layout = layOut(data, context.focus.layer, NARROW.matches);
  const { isTall, rim, loop } = layout;
  const count = context.reply.tokens.length;
  const lanes =
    count > data.lanes.length ? `${data.lanes.length} of its ${whole(count)} tokens` : "";
  const resting = data.sink !== null && clip(context.reply.tokens[data.sink], 20);
  const sink = resting ? ` Grey curves read “${resting}”, where idle heads rest.` : "";
  const parts = [inputs, closedBlocks, openBlock, guesses, wayBack];
  const marks = [
    parts.map((part) => svg("g", {}, part(data, layout, context))),
    svg("rect", { id: "veil", x: 0, y: rim - 2, width: WIDE, height: loop - rim - 8, opacity: 0 }),
  ];
  const key = isTall
    ? " Purple curves are attention. On the right is the best guess after each block."
    : "";
  return [
    figure(
      {
        title: `One pass of ${shortName(context.model.name)} over your text${lanes && `, with lanes for ${lanes}`}`,
        width: isTall ? loop + 2 : WIDE,
        height: isTall ? placeOutputs(layout).drawn[1] + 54 : loop + 22,
        note: `Stripes are a vector's first numbers: blue above zero, orange below.${key}${sink}`,
      },
      outputs(data, layout, context),
      isTall ? transposed(marks) : marks,
    ),
  ];
}

/** Swaps x and y. Lettering stays upright, unless it is to run along a lane.
 * @param {import("../dom.js").Child} marks */
function transposed(marks) {
  const group = svg("g", { transform: "matrix(0 1 1 0 0 0)" }, marks);
  for (const label of group.querySelectorAll("text")) {
    const [x, y] = ["x", "y"].map((name) => Number(label.getAttribute(name)));
    const matrix = label.matches(".along") ? `1 0 0 -1 0 ${2 * y}` : `0 1 1 0 ${x - y} ${y - x}`;
    label.setAttribute("transform", `matrix(${matrix})`);
  }
  return group;
}

/** The token that was drawn runs back to the start, and the new pass spreads from there. */
export function playPass() {
  if (isStill()) return;
  const duration = PASS_MS - 150;
  const offsetPath = `path("${byId("way-back").firstElementChild?.getAttribute("d")}")`;
  byId("runner").animate(
    { offsetPath: [offsetPath, offsetPath], offsetDistance: ["0%", "100%"], opacity: [1, 1] },
    0.3 * duration,
  );
  const veiled = { opacity: 0.8, transform: "scaleX(1)" };
  byId("veil").animate(
    [veiled, { ...veiled, offset: 0.3 }, { ...veiled, transform: "scaleX(0)" }],
    duration,
  );
}

/** @type {Drawing} */
function inputs(data, layout, context) {
  const [{ lanes, streams }, { ys, thickness, edges }] = [data, layout];
  const { isTall, top, bottom } = layout;
  const { model, reply, state, focus, goTo, visit } = context;
  const height = Math.min(28, 1.8 * thickness);
  const chips = lanes.map((position, lane) => {
    const isChosen = position === focus.position;
    const isAdded = position >= reply.tokens.length - state.added.length;
    const chip = svg(
      "g",
      {},
      box(
        0,
        ys[lane] - height / 2,
        86,
        height,
        isChosen ? "blue" : isAdded ? "orange-wash" : "wash",
        6,
      ),
      token(
        43,
        ys[lane],
        reply.tokens[position],
        `small middle along ${isChosen ? "inverse" : ""}`,
        10,
      ),
    );
    const isAfterGap = position > lanes[lane - 1] + 1;
    const name = `Follow ${reply.tokens[position]}, at position ${position}`;
    return [
      pressable(chip, name, goTo({ position }), false),
      text(EMBEDDING - 2, ys[lane], String(reply.ids[position]), "tiny quiet end along"),
      isAfterGap && gap(lanes[lane - 1], position, (ys[lane] + ys[lane - 1]) / 2, context),
    ];
  });
  const embedding = box(
    EMBEDDING + 2,
    top - 4,
    BLOCKS - EMBEDDING - 4,
    bottom - top + 8,
    "blue-wash",
    6,
  );
  const vectors = crossings(data, layout, EMBEDDING, BLOCKS - EMBEDDING, (position) =>
    visit("latent", { position }),
  );
  const stripes = ys.flatMap((y, lane) =>
    along(streams[0][lane], EMBEDDING + 5, y, BLOCKS - EMBEDDING - 5, thickness),
  );
  const end = edges[edges.length - 1];
  const middle = (BLOCKS + end) / 2;
  const [tokensName, embedName] = isTall
    ? [text(43, 4, "token, id", "tiny bold"), text(BLOCKS - 18, 4, "embed", "tiny bold")]
    : [
        text(60, top - 16, "token, id", "small bold middle"),
        text(BLOCKS - 3, top - 16, "embed", "small bold end"),
      ];
  const stack = text(middle, 10, counted(model.layers, "block"), "small bold middle");
  return [
    pressable(tokensName, "Tokens", visit("tokens")),
    pressable(embedName, "Embedding", visit("latent")),
    pressable(svg("g", {}, embedding, vectors), "Each token's vector", visit("latent"), false),
    shade(stripes, 0.85),
    chips,
    !isTall && [
      line(`M${BLOCKS + 2} 18v-8H${middle - 52}m104 0H${end - 2}v8`, "quiet"),
      pressable(stack, "The stack", visit("stack")),
    ],
  ];
}

/**
 * Stands for the tokens between two lanes.
 * @type {(before: number, after: number, y: number, context: Context) => SVGElement}
 */
function gap(before, after, y, { focus, goTo }) {
  const name = `${counted(after - before - 1, "token")} left out`;
  const marks = svg(
    "g",
    {},
    box(0, y - 7, BLOCKS, 14, "clear"),
    text(0, y, name, "tiny quiet along"),
    line(`M${EMBEDDING} ${y}H${BLOCKS}`, "quiet dashed"),
  );
  const position = after > focus.position ? before + 1 : after - 1;
  return pressable(marks, `${name}. Show them`, goTo({ position }));
}

/** @type {Drawing} */
function guesses({ guesses }, { isTall, bottom, edges }, { focus, visit }) {
  const y = bottom + (isTall ? 10 : 16);
  const starts = [EMBEDDING, ...edges];
  let lastLabelled = Infinity;
  const marks = [...guesses.keys()].toReversed().map((depth) => {
    const { label, prob } = guesses[depth];
    const [x, width] = [starts[depth], starts[depth + 1] - starts[depth]];
    const at = x + width - Math.min(width, 30) / 2;
    const isLast = depth === guesses.length - 1;
    const isNews = isLast || label !== guesses[depth - 1]?.label;
    const isLabelled = (isNews || width > 20) && lastLabelled - at >= 21;
    if (isLabelled) lastLabelled = at;
    const style = `${isTall ? "tiny" : "small end"} ${isLast ? "bold" : isNews ? "" : "quiet"}`;
    const slant = { transform: `translate(${at} ${y + 17}) rotate(-42)` };
    const group = svg(
      "g",
      {},
      box(x + 1, y, width - 2, 9, "grey", 2),
      cell(x + 1, y, width - 1, 10, prob),
      isLabelled &&
        (isTall
          ? token(at, y + 12, label, style, 9)
          : svg("g", slant, token(0, 0, label, style, 9))),
    );
    const name = `After ${depth ? `block ${depth - 1}` : "the embedding"}: ${label} ${percent(prob)}`;
    return pressable(
      group,
      name,
      visit("stack", { layer: Math.max(0, depth - 1), neuron: null }),
      false,
    );
  });
  return [
    marks,
    !isTall && text(edges[focus.layer] + 12, y + 24, "the best guess after each block", "small"),
  ];
}

/** @type {Drawing} */
function wayBack(_data, layout, { reply }) {
  const { isTall, bottom, loop } = layout;
  const [x, y] = placeOutputs(layout).drawn;
  const next = bottom + 22; // where the drawn token arrives
  const start = isTall ? `M${y + 25} ${x + CARD}` : `M${x + CARD / 2} ${y + 50}`;
  const path = `${start}V${loop - 12}q0 12 -12 12H56q-12 0 -12 -12V${next + 14}`;
  return [
    svg("g", { id: "way-back" }, line(path, "orange", 1.5)),
    arrow(44, next + 24, 44, next + 14, "orange"),
    line(`M6 ${next - 11}h74q6 0 6 6v10q0 6 -6 6h-74q-6 0 -6 -6v-10q0 -6 6 -6`, "orange dashed"),
    token(43, next, reply.prediction.drawn_label, "small middle orange along", 10),
    !isTall && [
      text(
        OUTPUT + 50,
        loop + 13,
        "the drawn token joins the text, and it all runs again",
        "small orange end",
      ),
      line(curve(BLOCKS, loop + 8, BLOCKS + 24, loop + 19), "purple", 3),
      text(BLOCKS + 32, loop + 13, "attention: a token reads an earlier one", "small bold purple"),
    ],
    svg("g", { id: "runner", opacity: 0 }, dot(0, 0, 8, "orange")),
  ];
}
