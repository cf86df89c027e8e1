// The next-token bars: the model's true probabilities, beside what edits and filters make of them.

import { button, html, show } from "../dom.js";
import { clip, counted, percent, whole } from "../format.js";
import { append, hasRoom, pause } from "./transport.js";

/** @import { Context, Shares } from "../types.js" */

/** @param {Context} context */
export function drawCandidates(context) {
  const { state, reply, live, set } = context;
  const { candidates, rest, others, kept, cut } = reply.prediction;
  const isEdited = rest.before !== null;
  const isFiltered = cut > 0 || candidates.some((c) => Math.abs(c.chance - c.prob) > 1e-5);
  const peak = Math.max(...candidates.flatMap(({ prob, before }) => [prob, before ?? 0]));
  const room = 17 - 4 * (Number(isEdited) + Number(isFiltered)); // for a token's characters

  /** @type {(name: string, text: string) => HTMLElement} */
  const cell = (name, text) => html("span", { class: `share ${name}` }, text);
  /** @param {Shares} shares */
  const cells = ({ before, prob, chance, is_cut }) => [
    before !== null && cell("before quiet", percent(before)),
    cell("prob", percent(prob)),
    isFiltered && cell("chance", is_cut ? "cut" : percent(chance || Number.MIN_VALUE)),
  ];
  /** @type {(name: string, share: number) => HTMLElement} */
  function bar(name, share) {
    const element = html("span", { class: name });
    element.style.width = `${(100 * share) / peak}%`;
    return element;
  }

  const rows = candidates.map((candidate, rank) => {
    const { id, label, prob, before, is_cut } = candidate;
    const pick = button(
      {
        class: is_cut ? "candidate cut" : "candidate",
        title: live ? `Continue with ${label}` : label,
        "data-key": rank,
        disabled: !live || !hasRoom(context),
        click: () => append(context, id),
      },
      html("span", { class: "token" }, clip(label, room)),
      cells(candidate),
      bar("bar", prob),
      before !== null && bar("bar earlier", before),
    );
    const why = {
      class: "why",
      "aria-label": `Why ${label}?`,
      "aria-current": id === reply.stop.data.answer_id && state.page === "why",
      "data-key": `why ${id}`,
      click() {
        pause();
        // After the tokens in view, though Play may be a step ahead.
        set({
          page: "why",
          answer: id,
          because: null,
          instead: null,
          part: null,
          added: state.added,
        });
      },
    };
    return row(pick, cells(candidate), live && button(why, "why?"));
  });

  const names = [isEdited && "before", isEdited ? "after" : "model", isFiltered && "drawn"];
  const header = [html("span", {}, live ? "pick one" : ""), names.map((n) => n && cell("", n))];
  const footer = [html("span", {}, `${whole(others)} more`), cells(rest)];
  const spoken = ["token", ...names].map(
    (name) => name && html("span", { role: "columnheader", class: "unseen" }, name),
  );
  const cutOff = `${counted(kept, "token")} left to draw from. ${percent(cut)} of the probability is cut off.`;
  show(
    "candidates",
    html(
      "div",
      { class: "row", "aria-hidden": "true" },
      html("div", { class: "candidate quiet" }, header),
    ),
    html(
      "div",
      { role: "table", "aria-label": "The likeliest tokens" },
      html("div", { role: "row" }, spoken),
      rows,
      row(
        html(
          "div",
          { class: "candidate quiet rest", role: "img", "aria-label": `${whole(others)} more` },
          footer,
        ),
        cells(rest),
      ),
    ),
    cut > 0 && html("p", { class: "quiet" }, cutOff),
    state.prompt.endsWith(" ") &&
      !state.added.length &&
      html("p", { class: "quiet" }, "A final space misleads the model: words carry their own."),
  );
}

/** A bar is one button, so its numbers are given again as cells, for a screen reader.
 * @type {(bar: HTMLElement, numbers: (HTMLElement | false)[], why?: HTMLElement | false) => HTMLElement} */
function row(bar, numbers, why) {
  return html(
    "div",
    { class: "row", role: "row" },
    html("div", { role: "rowheader" }, bar),
    numbers.map(
      (number) => number && html("span", { role: "cell", class: "unseen" }, number.textContent),
    ),
    why && html("div", { role: "cell" }, why),
  );
}
