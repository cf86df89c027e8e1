// The end of the map: the last lane's scores, their chances, and the token that is drawn.

import { svg } from "../dom.js";
import { cell } from "../draw/heat.js";
import { arrow, box, line, pressable, text, token, WIDE } from "../draw/shapes.js";
import { fitted, percent } from "../format.js";
import { OUTPUT } from "./map-layout.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Drawing } from "./map-blocks.js"
 * @import { Layout } from "./map-layout.js"
 * @typedef {[number, number]} Corner
 */

export const [CARD, HEIGHT] = [WIDE - OUTPUT, 142];

/** These are never transposed.
 * @type {(layout: Layout) => {scores: Corner, chances: Corner, drawn: Corner}} */
export const placeOutputs = ({ isTall }) =>
  isTall
    ? { scores: [4, OUTPUT + 10], chances: [190, OUTPUT + 10], drawn: [190, OUTPUT + 178] }
    : { scores: [OUTPUT, 24], chances: [OUTPUT, 194], drawn: [OUTPUT, 362] };

/** @type {Drawing} */
export function outputs({ top }, layout, { reply, state, visit }) {
  const places = placeOutputs(layout);
  /** @type {(corner: Corner, ...marks: Child[]) => SVGElement} */
  const at = ([x, y], ...marks) => svg("g", { transform: `translate(${x} ${y})` }, marks);
  /** @type {(corner: Corner, title: string, about: string, rows: Child) => SVGElement} */
  function card(corner, title, about, rows) {
    const marks = at(
      corner,
      box(0, 0, CARD, HEIGHT, "wash", 10),
      text(10, 16, title, "small bold"),
      text(CARD - 8, 16, about, "tiny quiet end"),
      rows,
    );
    return pressable(marks, title, visit(title, { position: null })); // it shows the last token's
  }
  const scores = top.map(({ label, logit }, i) => [
    token(10, 40 + 21 * i, label, "tiny", 11),
    text(CARD - 8, 40 + 21 * i, fitted(logit, 2, 7) ?? "", "tiny end"),
  ]);
  const chances = top.map(({ label, prob }, i) => [
    cell(5, 30 + 21 * i, Math.max(1, ((CARD - 9) * prob) / top[0].prob), 20, 0.3),
    token(10, 40 + 21 * i, label, "small", 11),
    text(CARD - 8, 40 + 21 * i, percent(prob), "small end"),
  ]);
  const drawn = at(
    places.drawn,
    box(0, 0, CARD, 50, "orange-wash", 10),
    text(10, 14, state.temperature ? "drawn at random" : "the best one", "small bold"),
    token(CARD / 2, 35, reply.prediction.drawn_label, "bold middle", 15),
  );
  /** @param {Corner} corner */
  const downTo = ([x, y]) => arrow(x + CARD / 2, y - 22, x + CARD / 2, y - 4);
  const [x, y] = places.chances;
  return [
    toScores(layout),
    card(places.scores, "output", "scores", scores),
    layout.isTall ? arrow(x - 26, y + HEIGHT / 2, x - 6, y + HEIGHT / 2) : downTo(places.chances),
    card(places.chances, "softmax", "chances", chances),
    downTo(places.drawn),
    pressable(drawn, "The draw", visit("iteration")),
    layout.isTall &&
      ["the drawn token joins the", "text, and it all runs again"].map((words, i) =>
        text(x - 10, places.drawn[1] + 17 + 16 * i, words, "small orange end"),
      ),
  ];
}

/** From the end of the last lane.
 * @param {Layout} layout */
function toScores({ isTall, ys, edges, thickness }) {
  const [end, last] = [edges[edges.length - 1], ys[ys.length - 1]];
  const bend = (end + OUTPUT) / 2 - 3;
  const [path, head] = isTall
    ? [
        `M${last} ${end}Q${last} ${bend + 4} ${last - 12} ${bend + 4}H52q-12 0 -12 12`,
        `M40 ${OUTPUT + 10}l-6 -9h12z`,
      ]
    : [
        `M${end} ${last}Q${bend} ${last} ${bend} ${last - 12}V52q0 -12 10 -12`,
        `M${OUTPUT} 40l-9 -6v12z`,
      ];
  return [line(path, "blue", Math.min(4, thickness / 3)), svg("path", { d: head, class: "blue" })];
}
