// The map in small, on its side: the lanes run down through the parts, and each stop is beside its part.

import { range, show, svg } from "../dom.js";
import { arrow, box, dot, line, pressable, text } from "../draw/shapes.js";
import { numberOf } from "../order.js";

/**
 * @import { Leaf } from "../dom.js"
 * @import { Context } from "../types.js"
 */

const [WIDTH, HEIGHT, ROW] = [244, 590, 28];
const LANES = range(4).map((lane) => 20 + 11 * lane);
const [FIRST, LAST] = [LANES[0], LANES[3]];

// Each stop's height on the page.
const PLACES = {
  tokens: 30,
  latent: 62,
  stack: 104,
  norm: 134,
  why: 168,
  weights: 196,
  causality: 224,
  hull: 252,
  heads: 280,
  mlp: 330,
  linear: 358,
  output: 416,
  softmax: 448,
  iteration: 480,
  function: 540,
  parameters: 568,
};

/** @param {Context} context */
export function drawMinimap({ model, state, visit }) {
  const stops = Object.entries(PLACES).map(([name, y]) => {
    const number = numberOf(model, name);
    const { title } = model.stops[number - 1];
    const isHere = number === state.stop;
    const row = svg(
      "g",
      { "aria-current": isHere && "step" },
      box(64, y - ROW / 2 + 1, WIDTH - 68, ROW - 2, isHere ? "blue" : "clear", 7),
      text(84, y, String(number), `small bold end ${isHere ? "inverse" : "quiet"}`),
      text(90, y, title, isHere ? "small inverse" : "small"),
    );
    return pressable(row, `Stop ${number}: ${title}`, visit(name));
  });
  const picture = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "xMinYMin" };
  show("pipeline", svg("svg", picture, schematic(model.parallel), stops));
}

/** @type {(isParallel: boolean) => (Leaf | Leaf[])[]} */
function schematic(isParallel) {
  /** @type {(y: number, height: number, style: string) => SVGElement[]} */
  const perLane = (y, height, style) =>
    LANES.map((x) => box(x - 4, y - height / 2, 8, height, style, 2));
  /** @param {number} y */
  const add = (y) => [dot(36.5, y, 7, "quiet"), line(`M33 ${y}h7m-3.5 -3.5v7`, "inverse", 1.5)];
  const curves = LANES.flatMap((from, key) =>
    LANES.slice(key + 1).map((to) =>
      line(`M${from} 162C${from} 230 ${to} 220 ${to} 286`, "purple", 1.5),
    ),
  );
  return [
    box(9, 86, WIDTH - 10, 308, "inverse outlined", 10),
    box(12, 152, WIDTH - 16, 144, "purple-wash", 8),
    box(12, 314, WIDTH - 16, 60, "wash", 8),
    LANES.map((x) => line(`M${x} 30V${x === LAST ? 480 : 400}`, "quiet", 1.2, 0.7)),
    perLane(PLACES.tokens, 12, "quiet"),
    perLane(PLACES.latent, 20, "blue"),
    perLane(PLACES.norm, 5, "quiet"),
    curves,
    !isParallel && add(305),
    perLane(344, 36, "blue"),
    add(384),
    box(FIRST - 4, PLACES.output - 8, LAST - FIRST + 8, 16, "blue"),
    [41, 22, 12].map((width, i) => box(LAST + 4 - width, 438 + 7 * i, width, 5, "blue", 1)),
    line(`M${LAST} 480H12q-9 0 -9 -9V15q0 -9 9 -9H${LAST}`, "orange", 1.5),
    arrow(LAST, 6, LAST, 21, "orange"),
    box(LAST - 6, 474, 12, 12, "orange"),
    text(12, 514, "And as a whole", "small quiet"),
  ];
}
