// The next-token bars: the model's true probabilities, beside what edits and filters make of them.

import { button, html, show } from "../dom.js";
import { percent, whole } from "../format.js";
import { append, hasRoom } from "./transport.js";

/** @import { Context, Shares } from "../types.js" */

/** @param {Context} context */
export function drawCandidates(context) {
  const { candidates, rest, others, kept, cut } = context.reply.prediction;
  const isEdited = rest.before !== null;
  const isFiltered = cut > 1e-6 || candidates.some((c) => Math.abs(c.chance - c.prob) > 1e-5);
  const peak = Math.max(...candidates.map((candidate) => candidate.prob));

  /** @type {(name: string, text: string) => HTMLElement} */
  const cell = (name, text) => html("span", { class: `share ${name}` }, text);
  /** @param {Shares} shares */
  const cells = ({ before, prob, chance }) => [
    before !== null && cell("before quiet", percent(before)),
    cell("prob", percent(prob)),
    isFiltered && cell("chance", chance > 0 ? percent(chance) : "cut"),
  ];

  const rows = candidates.map((candidate, rank) => {
    const bar = html("span", { class: "bar" });
    bar.style.width = `${(100 * candidate.prob) / peak}%`;
    return button(
      {
        class: candidate.chance > 0 ? "candidate" : "candidate cut",
        title: context.live && `Continue with ${candidate.label}`,
        "data-key": rank,
        disabled: !context.live || !hasRoom(context),
        click: () => append(context, candidate.id),
      },
      html("span", { class: "token" }, candidate.label),
      cells(candidate),
      bar,
    );
  });

  const header = [
    html("span", {}, context.live ? "pick one" : ""),
    isEdited && cell("", "before"),
    cell("", isEdited ? "after" : "model"),
    isFiltered && cell("", "drawn"),
  ];
  const cutOff = `${whole(kept)} left to draw from. ${percent(cut)} of the probability is cut off.`;
  show(
    "candidates",
    html("div", { class: "candidate quiet" }, header),
    rows,
    html(
      "div",
      { class: "candidate quiet rest" },
      html("span", {}, `${whole(others)} more`),
      cells(rest),
    ),
    cut > 1e-6 && html("p", { class: "quiet" }, cutOff),
    context.state.prompt.endsWith(" ") &&
      !context.state.added.length &&
      html("p", { class: "quiet" }, "A final space misleads the model: words carry their own."),
  );
}
