// Two prompts, and a map of the heads or positions that carry the difference between them.

import { button, html, svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell, inkOn, legend } from "../draw/heat.js";
import { bar, box, pressable, text, token, WIDE } from "../draw/shapes.js";
import { clip, fixed, roughPercent } from "../format.js";
import { changeOf, switchFor } from "../panels/changes.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Part } from "../panels/changes.js"
 * @import { Context, State } from "../types.js"
 * @typedef {object} Data
 * @property {"heads" | "positions"} over
 * @property {string} answer
 * @property {string} rival
 * @property {[number, number]} gaps The logit difference, after each prompt.
 * @property {string[]} other_tokens
 * @property {number[][]} shares By block, and head or position.
 * @typedef {{layer: number, row: number, share: number, key: string, name: string}} Square
 */

const [LEFT, RIGHT, TOP, TALLEST] = [176, 740, 24, 252];

/** @type {(data: Data, context: Context) => Child[]} */
export function compare(data, context) {
  if (!data.shares) return [form(context)];
  const squares = squaresOf(data, context.reply.tokens);
  const chosen = chosenAmong(squares, context.state);
  return [[form(context), sweep(data, squares, chosen, context), card(data, chosen, context)]];
}

/** @type {(data: Data, state: State) => {part: Part, key: string} | undefined} */
export function chosenHead(data, state) {
  if (data.over !== "heads") return undefined;
  const square = chosenAmong(squaresOf(data, []), state);
  return { part: headOf(square), key: square.key };
}

/** @type {(square: Square) => Part} */
const headOf = ({ layer, row }) => ({ kind: "head", layer, index: row, position: null });

/** @type {(squares: Square[], state: State) => Square} */
const chosenAmong = (squares, { part }) => squares.find(({ key }) => key === part) ?? squares[0];

/** The largest first.
 * @type {(data: Data, tokens: string[]) => Square[]} */
function squaresOf({ over, shares }, tokens) {
  const squares = shares.flatMap((rows, layer) =>
    rows.map((share, row) => {
      const place = `${clip(tokens[row] ?? "", 9)} (${row}), block ${layer}`;
      const name = over === "heads" ? `head ${layer}.${row}` : place;
      return { layer, row, share, key: `${layer}.${row}`, name };
    }),
  );
  return squares.sort((a, b) => Math.abs(b.share) - Math.abs(a.share));
}

/** @param {Context} context */
function form({ state, set }) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    const other = String(new FormData(event.currentTarget).get("other"));
    const over = event.submitter?.getAttribute("value") ?? state.over;
    set({ other, over: over === "heads" ? "heads" : "positions", part: null });
  }
  const field = { name: "other", value: state.other, spellcheck: "false", autocomplete: "off" };
  return html(
    "form",
    { class: "second", submit },
    html("label", {}, "Second prompt", html("input", { ...field, "data-key": "other" })),
    html("button", { class: "primary", "data-key": "run" }, "Run"),
    ["heads", "positions"].map((over) =>
      html(
        "button",
        { value: over, "aria-pressed": String(over === state.over), "data-key": over },
        `By ${over}`,
      ),
    ),
  );
}

/** @type {(data: Data, squares: Square[], chosen: Square, context: Context) => HTMLElement} */
function sweep({ over, shares, answer, other_tokens }, squares, chosen, { state, reply, goTo }) {
  // Before the first token that differs, the two passes are the same.
  const differs = reply.tokens.findIndex((label, i) => label !== other_tokens[i]);
  const first = over === "heads" ? 0 : Math.max(0, differs);
  const rows = [...shares[0].keys()].slice(first);
  const width = (RIGHT - LEFT) / shares.length;
  const height = Math.min(40, TALLEST / rows.length);
  const peak = Math.max(0.01, Math.abs(squares[0].share));
  const bottom = TOP + Math.max(TALLEST, height * rows.length);
  /** @type {(square: Square) => [number, number]} */
  const corner = ({ layer, row }) => [LEFT + width * layer, TOP + height * (row - first)];
  /** @param {number} share */
  const reading = (share) => roughPercent(share).replace("-", "−");

  /** @param {number} row */
  function label(row) {
    const y = TOP + height * (row - first + 0.5);
    if (over === "heads") return text(LEFT - 8, y, `head ${row}`, "small quiet end");
    const [ours, theirs] = [reply.tokens[row], other_tokens[row]];
    return ours === theirs
      ? token(LEFT - 8, y, ours, "small end", 20)
      : token(LEFT - 8, y, `${clip(ours, 10)}/${clip(theirs, 10)}`, "small bold end", 21);
  }
  /** @param {Square} square */
  function tile(square) {
    const [[x, y], strength] = [corner(square), square.share / peak];
    const change = over === "heads" && changeOf(state, headOf(square));
    const mark = change && (change.factor ? `×${change.factor}` : "off");
    const isWritten = !mark && width >= 44 && height >= 16 && Math.abs(square.share) >= 0.045;
    const marks = svg(
      "g",
      {},
      box(x, y, width - 1, height - 1, "wash", 2),
      cell(x, y, width, height, strength),
      mark && box(x, y, width - 1, height - 1, "inverse framed", 2),
      mark && text(x + width / 2, y + height / 2, width >= 30 ? mark : "×", "tiny bold middle"),
      isWritten &&
        text(
          x + width / 2,
          y + height / 2,
          reading(square.share),
          `tiny middle ${inkOn(strength)}`,
        ),
    );
    return pressable(
      marks,
      `${square.name}: ${mark ? `${mark}, ` : ""}${fixed(100 * square.share, 1)}%`,
      goTo({ part: square.key }),
      false,
    );
  }
  /** @type {(square: Square, rank: number) => SVGElement} */
  function leader(square, rank) {
    const y = TOP + 14 + 28 * rank;
    const marks = svg(
      "g",
      { "aria-pressed": String(square === chosen) },
      box(RIGHT + 10, y - 13, WIDE - RIGHT - 10, 26, square === chosen ? "blue-wash" : "clear", 6),
      token(RIGHT + 16, y, square.name, "tiny", 25),
      over === "heads" &&
        bar(
          RIGHT + 110,
          y,
          90,
          Math.abs(square.share) / peak,
          square.share < 0 ? "orange" : "blue",
        ),
      text(WIDE - 6, y, reading(square.share), "small end"),
    );
    return pressable(marks, `Number ${rank + 1}: ${square.name}`, goTo({ part: square.key }));
  }

  const inOrder = squares.toSorted((a, b) => a.layer - b.layer || a.row - b.row);
  return figure(
    {
      title: `How much of ${clip(answer, 30)} comes back with each ${over === "heads" ? "head" : "token's vector, as it enters each block"}`,
      width: WIDE,
      height: bottom + 24,
    },
    text(LEFT - 8, 12, "block", "small quiet end"),
    shares.map(
      (_, layer) =>
        layer % Math.ceil(20 / width) === 0 &&
        text(LEFT + width * (layer + 0.5), 12, String(layer), "small quiet middle"),
    ),
    rows.filter((row) => (row - first) % Math.ceil(15 / height) === 0).map(label),
    inOrder.filter(({ row }) => row >= first).map(tile),
    chosen.row >= first &&
      svg(
        "g",
        { "pointer-events": "none" },
        box(...corner(chosen), width - 1, height - 1, "clear chosen"),
      ),
    text(RIGHT + 16, 12, "the largest", "small quiet"),
    squares.slice(0, 9).map(leader),
    legend(
      410,
      bottom + 14,
      `further away: ${reading(-peak)}`,
      `${reading(peak)} comes back`,
      (share) => 2 * share - 1,
    ),
  );
}

/** @type {(data: Data, square: Square, context: Context) => HTMLElement} */
function card({ over, gaps: [first, second] }, square, context) {
  const { layer, row, share, name } = square;
  const { visit } = context;
  const look =
    over === "heads"
      ? visit("weights", { layer, head: row })
      : visit("stack", { layer, position: row });
  const isOff = over === "heads" && changeOf(context.state, headOf(square))?.factor === 0;
  const patched = second + share * (first - second);
  return html(
    "div",
    { id: "card" },
    html(
      "div",
      { class: "title" },
      html("h3", {}, name),
      html(
        "span",
        {},
        isOff
          ? `is off in both prompts, so copying it moves nothing. The logit difference is ${fixed(second)}, and the first prompt's ${fixed(first)}.`
          : `moves the logit difference from ${fixed(second)} to ${fixed(patched)}. The first prompt's is ${fixed(first)}.`,
      ),
      over === "heads" && switchFor(headOf(square), square.key, context),
      button({ "data-key": "look", click: look }, "Look inside"),
    ),
  );
}
