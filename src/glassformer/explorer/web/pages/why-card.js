// One head or neuron of Why: its effect, what it reads and promotes, and its switch.

import { button, html } from "../dom.js";
import { clip, percent, roughPercent, signed } from "../format.js";
import { isChanged, restoring, scaling } from "../panels/changes.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context } from "../types.js"
 * @import { Data, Part, Passage } from "./why.js"
 */

/** @type {(data: Data, part: Part, context: Context) => HTMLElement} */
export function card({ answer, probability, has_examples }, part, { state, reply, set, visit }) {
  const { kind, layer, index, position, reads, promotes, passages } = part;
  /** @type {(title: string, ...content: Child[]) => HTMLElement} */
  const column = (title, ...content) => html("section", {}, html("h4", {}, title), ...content);
  /** @type {(rows: [string, number][], format: (value: number) => string) => HTMLElement[]} */
  const list = (rows, format) =>
    rows.map(([label, value]) =>
      html(
        "div",
        { class: "pair" },
        html("span", { class: "token" }, clip(label, 18)),
        format(value),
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
  const lacking = has_examples
    ? `No harvest has block ${layer}'s ${kind === "head" ? "attn.z" : "mlp.post"}.`
    : "Start the explorer with --examples and a harvest, to see texts that excite it.";

  const actions = [];
  if (kind !== "feature") {
    const piece = { kind, layer, index, position };
    const isOff = isChanged(state, piece);
    const toggle = () => set(isOff ? restoring(piece) : scaling(piece, 0));
    const look = visit(kind === "head" ? "weights" : "mlp", { layer, position, [kind]: index });
    actions.push(
      button(
        { class: "primary", "data-key": "switch", click: toggle },
        isOff ? "Switch it on" : "Switch it off",
      ),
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
      html(
        "span",
        {},
        "Without it, ",
        html("span", { class: "token" }, clip(answer, 20)),
        ` goes from ${percent(probability)} to ${percent(part.probability)}.`,
      ),
      actions,
    ),
    html(
      "div",
      { class: "columns" },
      column(
        "Effect",
        list(
          [
            ["measured", part.effect],
            ["estimated", part.estimate],
          ],
          signed,
        ),
      ),
      column("Reads", list(reads, kind === "head" ? roughPercent : signed)),
      column(
        position === reply.tokens.length - 1 ? "Promotes" : "Would promote, if last",
        list(promotes, signed),
      ),
      column("Top passages", passages?.map(quotation) ?? html("span", { class: "quiet" }, lacking)),
    ),
  );
}
