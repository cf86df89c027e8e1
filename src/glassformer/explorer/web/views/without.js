// What the model says with and without the ingredient that a stop is about.

import { figure } from "../draw/figure.js";
import { bar, box, text, token, WIDTH } from "../draw/shapes.js";
import { clip, percent, wrap } from "../format.js";

/**
 * @typedef {{top: {label: string, prob: number}[], text: string} | null} Outcome Null if it overflows.
 * @typedef {{ingredient: {name: string, words: string}, without: {before: Outcome, after: Outcome}}} Data
 */

const COLUMN = WIDTH / 2 + 10;

/** @type {(data: Data, context: import("../types.js").Context) => HTMLElement} */
export function without({ ingredient, without: { before, after } }, { reply }) {
  const ending = clip(reply.tokens.join("").replaceAll("␣", " "), 36, "start");
  /** @type {(x: number, title: string, outcome: Outcome, colour: string) => import("../dom.js").Child} */
  const column = (x, title, outcome, colour) => [
    box(x, 0, WIDTH / 2 - 10, 296, `${colour}-wash`, 8),
    text(x + 14, 20, title, "bold"),
    !outcome && text(x + 14, 54, "The numbers overflow, so it says nothing.", "small"),
    outcome?.top.map(({ label, prob }, i) => [
      token(x + 130, 54 + 26 * i, label, "end"),
      bar(x + 140, 54 + 26 * i, 140, prob, colour),
      text(x + 356, 54 + 26 * i, percent(prob), "end"),
    ]),
    outcome && [
      text(x + 14, 196, "Taking the likeliest token each time:", "small quiet"),
      text(x + 14, 222, ending, "token small quiet"),
      wrap(outcome.text, 40)
        .slice(0, 2)
        .map((line, i) => text(x + 14, 246 + 22 * i, line, "token small bold")),
    ],
  ];
  return figure(
    {
      title: `The next token, with and without ${ingredient.words}`,
      height: 298,
      note: `This model was trained with ${ingredient.words}, and relies on that. One that is trained without may do better, as the Learn page can show. The rest of this page is of the whole model.`,
    },
    column(0, "As it is", before, "blue"),
    column(COLUMN, `Without ${ingredient.words}`, after, "orange"),
  );
}
