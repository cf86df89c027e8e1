// Translate's two stacks: their heads, and the three kinds of attention side by side.

import { button, html, range } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell } from "../draw/heat.js";
import { arrow, box, pressable, slantedToken, text, token, WIDE } from "../draw/shapes.js";

/**
 * @import { Child } from "../dom.js"
 * @import { Context, State } from "../types.js"
 * @import { Data, Kind } from "./translate.js"
 */

/** @type {[Kind, string][]} */
const KINDS = [
  ["encoder", "Encoder: self-attention"],
  ["cross", "Decoder: cross-attention"],
  ["decoder", "Decoder: self-attention"],
];
const PANEL = WIDE / 3;

/** Which heads a picture of this kind of attention shows.
 * @type {(kind: Kind, data: Data, state: State) => string} */
export const whose = (kind, { averaged: [first, last] }, { shown }) =>
  shown?.startsWith(kind)
    ? `head ${shown.slice(kind.length + 1)}`
    : `mean of blocks ${first} to ${last}`;

/** @type {(data: Data, context: Context) => Child[]} */
export function heads({ shape }, { state: { shown, off }, set, goTo }) {
  const [width, height] = [28, 19];
  const rows = Math.max(...KINDS.map(([kind]) => shape[kind][0]));
  const picture = figure(
    { title: "Both stacks, with a square for each head", width: WIDE, height: 30 + rows * height },
    KINDS.map(([kind, title], panel) => {
      const [left, [blocks, count]] = [panel * PANEL + 70, shape[kind]];
      const squares = range(blocks).map((block) => {
        const y = 26 + (rows - 1 - block) * height;
        return [
          text(left - 6, y + height / 2, `block ${block}`, "small quiet end"),
          range(count).map((head) => {
            const name = `${kind}.${block}.${head}`;
            const style = off.includes(name) ? "orange" : name === shown ? "blue" : "wash";
            const square = box(left + head * width, y, width - 2, height - 2, style);
            const label = `${kind} head ${block}.${head}${off.includes(name) ? ", off" : ""}`;
            return pressable(square, label, goTo({ shown: name }), head === 0);
          }),
        ];
      });
      return [text(left, 10, title, "bold"), squares];
    }),
    arrow(PANEL - 34, 26 + (rows * height) / 2, PANEL + 8, 26 + (rows * height) / 2),
  );
  const isOff = shown !== null && off.includes(shown);
  const flip = () =>
    shown && set({ off: isOff ? off.filter((name) => name !== shown) : [...off, shown] });
  const controls = html(
    "div",
    { class: "second" },
    shown
      ? [
          `${shown.replace(".", " head ")} is shown.`,
          button(
            { class: "primary", "data-key": "switch", click: flip },
            isOff ? "Switch it on" : "Switch it off",
          ),
          button({ "data-key": "means", click: () => set({ shown: null }) }, "Show the means"),
        ]
      : html("span", { class: "quiet" }, "Click a head to see its attention, or to switch it off."),
    off.length > 0 &&
      button({ "data-key": "all on", click: () => set({ off: [] }) }, "Switch all on"),
  );
  return [picture, controls];
}

/** @type {(data: Data, context: Context) => HTMLElement} */
export function patterns(data, { state }) {
  const { source, target } = data.tokens;
  const sides = { encoder: [source, source], cross: [target, source], decoder: [target, target] };
  // Side by side if the labels then fit, and else one below another.
  const most = Math.max(source.length, target.length);
  const isAbreast = 12 * most <= PANEL - 84;
  const size = Math.min(isAbreast ? 18 : 15, (isAbreast ? PANEL - 84 : WIDE - 84) / most);
  const panelHeight = 44 + size * most + 72;
  return figure(
    {
      title: "The encoder's square, and the decoder's triangle",
      width: WIDE,
      height: panelHeight * (isAbreast ? 1 : KINDS.length),
      note:
        "Each row is a query, and in the decoder it writes the next row's token. The encoder sees both ways. The decoder sees " +
        "all of the source, but of the target only what it has written so far.",
    },
    KINDS.map(([kind, title], panel) => {
      const [left, top] = isAbreast ? [panel * PANEL + 78, 44] : [78, 44 + panel * panelHeight];
      const [queries, keys] = sides[kind];
      const bottom = top + queries.length * size;
      return [
        text(left, top - 34, title, "bold"),
        text(left, top - 15, whose(kind, data, state), "small quiet"),
        data.patterns[kind].map((row, i) =>
          row.slice(0, kind === "decoder" ? i + 1 : undefined).map((share, j) => {
            const [x, y] = [left + j * size, top + i * size];
            return [
              box(x, y, size - 1, size - 1, "wash", 2),
              cell(x, y, size, size, Math.sqrt(share)),
            ];
          }),
        ),
        queries.map((label, i) => token(left - 4, top + (i + 0.5) * size, label, "small end", 8)),
        keys.map((label, j) =>
          slantedToken(left + (j + 0.5) * size, bottom + 8, label, "small end"),
        ),
      ];
    }),
  );
}
