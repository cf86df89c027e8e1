// The whole model in one picture: a lane for each token, from its id to the token that is drawn next.

import { byId, svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell } from "../draw/heat.js";
import { arrow, box, curve, dot, line, pressable, text, token, WIDE } from "../draw/shapes.js";
import { along, shade } from "../draw/stripes.js";
import { clip, counted, fitted, percent, shortName, whole } from "../format.js";
import { isStill } from "../panels/appearance.js";
import { closedBlocks, crossings, openBlock } from "./map-blocks.js";
import { BLOCKS, BOTTOM, EMBEDDING, GUESSES, LOOP, layOut, OUTPUT, TOP } from "./map-layout.js";

/**
 * @import { Context } from "../types.js"
 * @import { Drawing } from "./map-blocks.js"
 * @import { Data } from "./map-layout.js"
 */

export const PASS_MS = 1400;

const CARD = WIDE - OUTPUT;
const NEXT = BOTTOM + 22; // where the drawn token arrives
const DRAWN = 392;
const WAY_BACK = `M${OUTPUT + CARD / 2} ${DRAWN + 18}V${LOOP - 12}q0 12 -12 12H56q-12 0 -12 -12V${NEXT + 14}`;

/** @type {(data: Data, context: Context) => HTMLElement[]} */
export function map(data, context) {
  const layout = layOut(data, context.focus.layer);
  const count = context.reply.tokens.length;
  const lanes =
    count > data.lanes.length ? `${data.lanes.length} of its ${whole(count)} tokens` : "";
  const resting = data.sink !== null && clip(context.reply.tokens[data.sink], 20);
  const sink = resting ? ` Grey curves read “${resting}”, where idle heads rest.` : "";
  const parts = [inputs, closedBlocks, openBlock, guesses, outputs, wayBack];
  return [
    figure(
      {
        title: `One pass of ${shortName(context.model.name)} over your text${lanes && `, with lanes for ${lanes}`}`,
        width: WIDE,
        height: LOOP + 22,
        note: `Stripes are a vector's first numbers: blue above zero, orange below.${sink}`,
      },
      parts.map((part) => svg("g", {}, part(data, layout, context))),
      svg("rect", { id: "veil", x: 0, y: 22, width: WIDE, height: LOOP - 32, opacity: 0 }),
    ),
  ];
}

/** The token that was drawn runs back to the start, and the new pass spreads from there. */
export function playPass() {
  if (isStill()) return;
  const duration = PASS_MS - 150;
  const offsetPath = `path("${WAY_BACK}")`;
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
      token(43, ys[lane], reply.tokens[position], `small middle ${isChosen ? "inverse" : ""}`, 10),
    );
    const isAfterGap = position > lanes[lane - 1] + 1;
    const name = `Follow ${reply.tokens[position]}, at position ${position}`;
    return [
      pressable(chip, name, goTo({ position }), false),
      text(EMBEDDING - 2, ys[lane], String(reply.ids[position]), "tiny quiet end"),
      isAfterGap && gap(lanes[lane - 1], position, (ys[lane] + ys[lane - 1]) / 2, context),
    ];
  });
  const embedding = box(
    EMBEDDING + 2,
    TOP - 4,
    BLOCKS - EMBEDDING - 4,
    BOTTOM - TOP + 8,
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
  return [
    pressable(text(60, TOP - 16, "token, id", "small bold middle"), "Tokens", visit("tokens")),
    pressable(text(BLOCKS - 3, TOP - 16, "embed", "small bold end"), "Embedding", visit("latent")),
    pressable(svg("g", {}, embedding, vectors), "Each token's vector", visit("latent"), false),
    shade(stripes, 0.85),
    chips,
    line(`M${BLOCKS + 2} 18v-8H${middle - 52}m104 0H${end - 2}v8`, "quiet"),
    pressable(
      text(middle, 10, counted(model.layers, "block"), "small bold middle"),
      "The stack",
      visit("stack"),
    ),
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
    text(0, y, name, "tiny quiet"),
    line(`M${EMBEDDING} ${y}H${BLOCKS}`, "quiet dashed"),
  );
  const position = after > focus.position ? before + 1 : after - 1;
  return pressable(marks, `${name}. Show them`, goTo({ position }));
}

/** @type {Drawing} */
function guesses({ guesses }, { edges }, { focus, visit }) {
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
    const style = `small end ${isLast ? "bold" : isNews ? "" : "quiet"}`;
    const slant = { transform: `translate(${at} ${GUESSES + 17}) rotate(-42)` };
    const group = svg(
      "g",
      {},
      box(x + 1, GUESSES, width - 2, 9, "grey", 2),
      cell(x + 1, GUESSES, width - 1, 10, prob),
      isLabelled && svg("g", slant, token(0, 0, label, style, 9)),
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
    text(edges[focus.layer] + 12, GUESSES + 24, "the best guess after each block", "small"),
  ];
}

/** @type {Drawing} */
function outputs({ top }, { ys, edges, thickness }, { reply, state, visit }) {
  /** @type {(y: number, title: string, about: string, stop: string, rows: import("../dom.js").Child) => SVGElement} */
  function card(y, title, about, stop, rows) {
    const marks = svg(
      "g",
      {},
      box(OUTPUT, y, CARD, 142, "wash", 10),
      text(OUTPUT + 10, y + 16, title, "small bold"),
      text(WIDE - 8, y + 16, about, "tiny quiet end"),
      rows,
    );
    return pressable(marks, title, visit(stop, { position: null })); // it shows the last token's
  }
  const scores = top.map(({ label, logit }, i) => [
    token(OUTPUT + 10, 64 + 21 * i, label, "tiny", 11),
    text(WIDE - 8, 64 + 21 * i, fitted(logit, 2, 7) ?? "", "tiny end"),
  ]);
  const chances = top.map(({ label, prob }, i) => [
    cell(OUTPUT + 5, 224 + 21 * i, Math.max(1, ((CARD - 9) * prob) / top[0].prob), 20, 0.3),
    token(OUTPUT + 10, 234 + 21 * i, label, "small", 11),
    text(WIDE - 8, 234 + 21 * i, percent(prob), "small end"),
  ]);
  const drawn = svg(
    "g",
    {},
    box(OUTPUT, DRAWN - 30, CARD, 50, "orange-wash", 10),
    text(
      OUTPUT + 10,
      DRAWN - 16,
      state.temperature ? "drawn at random" : "the best one",
      "small bold",
    ),
    token(OUTPUT + CARD / 2, DRAWN + 5, reply.prediction.drawn_label, "bold middle", 15),
  );
  const [end, centre, last] = [edges[edges.length - 1], OUTPUT + CARD / 2, ys[ys.length - 1]];
  const bend = (end + OUTPUT) / 2 - 3;
  const rise = `M${end} ${last}Q${bend} ${last} ${bend} ${last - 12}V52q0 -12 10 -12`;
  return [
    line(rise, "blue", Math.min(4, thickness / 3)),
    svg("path", { d: `M${OUTPUT} 40l-9 -6v12z`, class: "blue" }),
    card(24, "output", "scores", "output", scores),
    arrow(centre, 170, centre, 190),
    card(194, "softmax", "chances", "softmax", chances),
    arrow(centre, 340, centre, 358),
    pressable(drawn, "The draw", visit("iteration")),
  ];
}

/** @type {Drawing} */
function wayBack(_data, _layout, { reply }) {
  return [
    line(WAY_BACK, "orange", 1.5),
    arrow(44, NEXT + 24, 44, NEXT + 14, "orange"),
    line(`M6 ${NEXT - 11}h74q6 0 6 6v10q0 6 -6 6h-74q-6 0 -6 -6v-10q0 -6 6 -6`, "orange dashed"),
    token(43, NEXT, reply.prediction.drawn_label, "small middle orange", 10),
    text(
      OUTPUT + 50,
      LOOP + 13,
      "the drawn token joins the text, and it all runs again",
      "small orange end",
    ),
    line(curve(BLOCKS, LOOP + 8, BLOCKS + 24, LOOP + 19), "purple", 3),
    text(BLOCKS + 32, LOOP + 13, "attention: a token reads an earlier one", "small bold purple"),
    svg("g", { id: "runner", opacity: 0 }, dot(0, 0, 8, "orange")),
  ];
}
