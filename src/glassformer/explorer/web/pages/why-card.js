// One head or neuron of Why: its effect, what it reads and promotes, and its switch.

import { button, html } from "../dom.js";
import { clip, percent, signed } from "../format.js";
import { changeOf, described, inForce, switchFor } from "../panels/changes.js";
import { fetchMoreExamples } from "../source.js";
import { keyOf } from "../state.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context } from "../types.js"
 * @import { Data, Part, Passage } from "./why.js"
 */

/** @type {(part: Part, data: Data) => import("../panels/changes.js").Part | undefined} */
export const switchable = ({ kind, layer, index, position }, { because, pair }) =>
  kind === "feature"
    ? undefined
    : { kind, layer, index, position, baseline: because ?? "mean", instead: pair?.replacement };

/** What the switch would do or, once it is thrown, what the bars show.
 * @type {(data: Data, part: Part, context: Context) => Child} */
function outcome(data, part, context) {
  const [{ state, reply }, own] = [context, switchable(part, data)];
  const answer = html("span", { class: "token" }, clip(data.answer, 20));
  /** @type {(from: number, to: number) => string} */
  const span = (from, to) => `from ${percent(from)} to ${percent(to)}.`;
  const bar = reply.prediction.candidates.find(({ id }) => id === data.answer_id);
  if (own && bar && changeOf(state, own)) {
    return [
      inForce(context),
      " So ",
      answer,
      ` has gone ${span(bar.before ?? bar.prob, bar.prob)}`,
    ];
  }
  const edit = own ? described({ ...own, factor: 0 }, reply.tokens) : "it ablated";
  const isAlone = state.changes.some((change) => change.position !== null);
  const condition = `With ${edit}${isAlone ? ", and the other parts here on" : ""}, `;
  return [condition, answer, ` would go ${span(data.probability, part.probability)}`];
}

/** @type {(data: Data, part: Part, context: Context) => HTMLElement} */
export function card(data, part, context) {
  const { reply, visit } = context;
  const { kind, layer, index, position, reads, promotes, passages } = part;
  /** @type {(title: string, ...content: Child[]) => HTMLElement} */
  const column = (title, ...content) => html("section", {}, html("h4", {}, title), ...content);
  /** @type {(rows: [string, number][], format: (value: number) => string) => HTMLElement} */
  const list = (rows, format) =>
    html(
      "table",
      {},
      rows.map(([label, value]) =>
        html(
          "tr",
          {},
          html("th", { scope: "row", class: "token" }, clip(label, 18)),
          html("td", {}, format(value)),
        ),
      ),
    );
  /** @param {Passage} passage */
  const quotation = ({ value, is_start, before, token, after }) =>
    html(
      "div",
      { class: "pair" },
      html(
        "span",
        {},
        is_start ? html("i", { class: "quiet" }, "(start) ") : "…",
        before,
        html("mark", {}, token),
        after,
        "…",
      ),
      signed(value),
    );
  const indirect = part.acts_directly
    ? "It counts against the answer."
    : "It acts through later blocks.";

  const actions = [];
  const own = switchable(part, data);
  if (own) {
    const look = visit(kind === "head" ? "weights" : "mlp", { layer, position, [kind]: index });
    actions.push(
      switchFor(own, keyOf(own), context),
      button({ "data-key": "look", click: look }, "Look inside"),
    );
  }
  return html(
    "div",
    { id: "card" },
    html(
      "div",
      { class: "title" },
      html(
        "h3",
        {},
        `${kind} ${layer}.${index} at `,
        html("span", { class: "token" }, clip(reply.tokens[position], 20)),
      ),
      html("span", {}, outcome(data, part, context)),
      actions,
    ),
    part.looks && html("p", {}, part.looks),
    html(
      "div",
      { class: "columns" },
      column(
        `Effect on the ${data.quantity}`,
        list(
          [
            ["measured", part.effect],
            ["direct", part.direct],
            ["estimated", part.estimate],
          ],
          signed,
        ),
      ),
      column("Reads", list(reads, signed)),
      column(
        "Promotes",
        part.acts_directly && part.direct > 0
          ? list(promotes, signed)
          : html("span", { class: "quiet" }, indirect),
      ),
      (passages || kind === "neuron") &&
        column("Top passages", passages?.map(quotation) ?? offerExamples(context)),
    ),
  );
}

/** @type {{done: number, total: number} | undefined} */
let harvested;

/** A button that harvests every neuron's passages from the model's own text, or its progress.
 * @param {Context} context */
function offerExamples({ state, set, attempt }) {
  async function harvest() {
    harvested = { done: 0, total: 1 };
    set({}, "harvest");
    while (harvested && harvested.done < harvested.total) {
      harvested = await attempt(
        () => fetchMoreExamples(state),
        () => true,
      );
      if (harvested) set({}, "harvest");
    }
    harvested = undefined;
  }
  if (harvested) {
    const { done, total } = harvested;
    return html(
      "label",
      {},
      "Writing and reading text… ",
      html("progress", { value: done, max: total }),
    );
  }
  return [
    button({ "data-key": "harvest", click: harvest }, "Find examples"),
    html(
      "div",
      { class: "quiet" },
      "The model writes text of its own, and its neurons are watched. This is done once.",
    ),
  ];
}
