// The current stop: its place on the path, its words, its formula and its pictures.

import { button, byId, html, show } from "../dom.js";
import { VIEWS } from "../views/index.js";

let lastNumber = 0;

/** @param {import("../types.js").Context} context */
export function drawStage(context) {
  const { model, reply, set } = context;
  const { number, sentences, formula, data } = reply.stop;
  const { name, title } = model.stops[number - 1];

  /** @type {(stop: number, label: string) => HTMLElement} */
  const turn = (stop, label) =>
    button(
      {
        class: "turn",
        title: "Or use the arrow keys",
        "data-key": label,
        disabled: !model.stops[stop - 1],
        click: () => set({ stop }),
      },
      label,
    );
  const dots = model.stops.map((entry, index) =>
    button(
      {
        title: entry.title,
        "aria-current": index + 1 === number && "step",
        "data-key": entry.name,
        click: () => set({ stop: index + 1 }),
      },
      String(index + 1),
    ),
  );
  show("path", turn(number - 1, "← Back"), dots, turn(number + 1, "Next →"));

  // The picture comes after the first thought, so that a projector shows both without scrolling.
  const [lead, ...more] = sentences.map((sentence) => html("p", {}, sentence));
  const [picture, ...others] = VIEWS[name](data, context);
  const heading = [html("h2", {}, title), html("span", { class: "formula" }, formula)];
  const scroll = number === lastNumber ? byId("stage").scrollTop : 0;
  show("stage", html("div", { class: "heading" }, heading), lead, picture, more, others);
  byId("stage").scrollTop = scroll;
  lastNumber = number;
  document.title = `${title} · Glassformer`;
}
