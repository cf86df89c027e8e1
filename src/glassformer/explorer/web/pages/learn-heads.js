// Each head's attention on the prompt, with its switch.

import { button, html, svg } from "../dom.js";
import { roughPercent } from "../format.js";
import { changeOf, restoring, scaling } from "../panels/changes.js";

/**
 * @import { Context } from "../types.js"
 * @typedef {{layer: number, head: number, pattern: number[][], induction?: number, previous_token?: number}} Head
 */

const NOTABLE = 0.4; // of a head's attention on random text, from which it is named for its pattern

export const HOW_TO_READ_HEADS =
  "In a head's picture, each row is a token of the prompt, and its dark cells are the tokens that it looks at. An induction head looks at what followed the same token last time, and a previous-token head looks one back.";

/** @type {(heads: Head[], context: Context) => HTMLElement} */
export function heads(heads, { state, reply, set, visit }) {
  /** @param {Head} own */
  function card({ layer, head, pattern, induction = 0, previous_token = 0 }) {
    /** @type {import("../panels/changes.js").Part} */
    const part = { kind: "head", layer, index: head, position: null };
    const [name, isOff] = [`head ${layer}.${head}`, Boolean(changeOf(state, part))];
    const cells = pattern.flatMap((row, y) =>
      row.map(
        (weight, x) =>
          weight > 0.02 &&
          svg("rect", { x, y, width: 1, height: 1, class: "purple", "fill-opacity": weight }),
      ),
    );
    const last = pattern[pattern.length - 1];
    const strongest = `${reply.tokens[last.indexOf(Math.max(...last))]}`;
    const picture = svg(
      "svg",
      {
        viewBox: `0 0 ${pattern.length} ${pattern.length}`,
        role: "img",
        "aria-label": `The attention of ${name}. Its last row looks most at ${strongest}`,
      },
      cells,
    );
    const [kind, score] =
      induction > previous_token ? ["induction", induction] : ["previous", previous_token];
    const flip = {
      "aria-label": `Switch ${isOff ? "on" : "off"} ${name} here`,
      "data-key": `switch ${name}`,
      click: () => set(isOff ? restoring(part) : scaling(part, 0)),
    };
    return html(
      "div",
      { class: isOff && "off" },
      button({ "data-key": name, click: visit("causality", { layer, head }) }, picture, name),
      html(
        "span",
        { class: "kind" },
        score > NOTABLE ? `${kind} ${roughPercent(score)}` : "\u00a0",
      ),
      button(flip, isOff ? "Switch on" : "Switch off"),
    );
  }
  return html("div", { id: "heads" }, heads.map(card));
}
