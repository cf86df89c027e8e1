// The current page: its words, its formula and its pictures.

import { byId, html, show } from "../dom.js";
import { indexIn, pagesOf } from "../order.js";
import { chosenHead, compare } from "../pages/compare.js";
import { learn } from "../pages/learn.js";
import { map, playPass } from "../pages/map.js";
import { translate } from "../pages/translate.js";
import { chosenToSwitch, why } from "../pages/why.js";
import { pair } from "../pages/why-words.js";
import { VIEWS } from "../views/index.js";
import { without } from "../views/without.js";
import { isPresenting } from "./appearance.js";
import { inForce } from "./changes.js";

/** @import { Context, State } from "../types.js" */

const PAGES = { map, why, compare, translate, learn };

/** @type {State | undefined} */
let last;

/** The head or neuron that is chosen in the page's picture.
 * @param {Context} context */
export function chosenOn({ state, reply }) {
  if (state.page === "why") return chosenToSwitch(reply.stop.data, state);
  return state.page === "compare" ? chosenHead(reply.stop.data, state) : undefined;
}

/** @param {Context} context */
export function drawStage(context) {
  const { model, state, reply, live } = context;
  const { number, sentences, formula, data } = reply.stop;
  const pages = pagesOf(model, live);
  const { title } = pages[indexIn(pages, state)];
  const view = state.page === "stop" ? VIEWS[model.stops[state.stop - 1].name] : PAGES[state.page];

  // The first thought and the main picture share one screen, so that a projector shows both.
  const [lead, ...more] = sentences.map((sentence) => html("p", {}, sentence));
  const isEmpty = data.is_waiting || (state.page === "stop" && !Object.keys(data).length);
  const pictures = isEmpty ? [] : view(data, context);
  if (data.without) pictures.unshift(without(data, context));
  const [main, ...others] = pictures;
  const heading = html(
    "div",
    { class: "heading" },
    html("h2", {}, number !== null && html("span", { class: "quiet" }, `${number} `), title),
    reply.is_approximate && html("span", { class: "if-approximate" }, "approximate numbers"),
    formula && html("span", { class: "formula" }, formula),
  );
  const isWhy = state.page === "why" && data.words;
  const warning = reply.warning && html("p", { class: "warning" }, reply.warning);
  const edits = state.page !== "translate" && inForce(context);
  // When presenting, each of these is a slide. The rest of the words go with the second.
  const [second, ...later] = others;
  const rest = state.page === "stop" ? [data.without && lead, more, second] : [second, more];
  const slides = more.length || second ? [rest, ...later] : [];
  const alone =
    state.embed > 0 && html("div", {}, pictures).querySelectorAll("figure")[state.embed - 1];
  if (alone && !isWhy) return show("stage", html("div", { class: "screen" }, alone));
  show(
    "stage",
    html(
      "div",
      { class: "screen" },
      heading,
      warning,
      edits && html("p", { class: "edited" }, edits),
      isWhy && pair(data, context),
      !data.without && lead,
      main,
    ),
    slides.map((slide) => html("div", { class: "slide", "data-title": title }, slide)),
  );

  const isSamePage = last && indexIn(pages, last) === indexIn(pages, state);
  if (!isSamePage) {
    byId("stage").scrollTop = 0;
    if (isPresenting()) scrollTo(0, 0);
    for (const figure of byId("stage").querySelectorAll("figure")) figure.scrollLeft = 0;
  } else if (state.part !== last?.part) byId("card")?.scrollIntoView({ block: "nearest" });
  else if (state.page === "map" && state.added.length > (last?.added.length ?? 0)) playPass();
  last = state;
  document.title = `${title} · Glassformer`;
}
