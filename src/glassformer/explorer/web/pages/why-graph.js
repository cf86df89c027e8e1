// Every measured part of Why, over the tokens and the blocks.

import { svg } from "../dom.js";
import { figure } from "../draw/figure.js";
import { cell, legend } from "../draw/heat.js";
import { arrow, box, curve, line, pressable, text, token, WIDE } from "../draw/shapes.js";
import { clip, percent, shortName, signed } from "../format.js";
import { keyOf } from "../state.js";

/**
 * @import { Context } from "../types.js"
 * @import { Data, Part } from "./why.js"
 */

const [LEFT, RIGHT, TOP, PILL] = [124, 890, 30, 21];
const TINT = 0.55; // the most under which text still reads well
const LEAST_SCALE = 0.76; // at which the smallest text is 9 pixels high

/** The layout in pixels. @param {Data["layout"]} layout */
function scaled({ lanes: piles, depths, places }) {
  const width = (RIGHT - LEFT) / (depths.length || 1);
  let bottom = TOP;
  const lanes = piles.map(([position, abreast]) => {
    const height = PILL * abreast + 4;
    bottom += height;
    return { position, y: bottom - height / 2, height };
  });
  const spots = places.map(([lane, depth, offset]) => ({
    x: LEFT + width * (depth + 0.5),
    y: lanes[lane].y + PILL * offset,
  }));
  return { depths, width, lanes, spots, bottom };
}

/** @type {(data: Data, chosen: Part | undefined, context: Context) => HTMLElement} */
export function graph(data, chosen, { model, state, reply, goTo }) {
  const { answer, probability, parts, links, because } = data;
  const { depths, width, lanes, spots, bottom } = scaled(data.layout);
  const half = Math.min(27, width / 2 - 1);
  const peak = Math.max(0.01, ...parts.map((part) => Math.abs(part.effect)));
  const heaviest = Math.max(...links.map((link) => Math.abs(link.estimate)));
  const end = lanes[lanes.length - 1].y;

  const columns = depths.flatMap((depth, i) => [
    box(LEFT + width * i + 1, 2, width - 2, bottom, depth % 2 ? "wash" : "purple-wash", 6),
    text(LEFT + width * (i + 0.5), 15, String(Math.floor(depth / 2)), "small middle"),
  ]);
  const rows = lanes.flatMap(({ position, y, height }, i) => [
    position > (lanes[i - 1]?.position ?? -1) + 1 &&
      line(`M0 ${y - height / 2}H${LEFT}`, "quiet dashed"),
    line(`M${LEFT - 4} ${y}H${RIGHT}`, "quiet", 1, 0.35),
    position === because && box(0, y - 11, LEFT - 4, 22, "blue-wash", 6),
    token(
      LEFT - 10,
      y,
      reply.tokens[position],
      position === because ? "small bold end" : "small end",
      12,
    ),
  ]);
  // A head takes information from its source's lane. A part with a direct path writes to the answer.
  const route = parts.flatMap((part, i) => {
    if (!part.is_on_route && part !== chosen) return [];
    const { x, y } = spots[i];
    const from = lanes.find(({ position }) => position === part.source)?.y ?? y;
    const colour = Math.max(part.effect, part.direct) > 0 ? "blue" : "orange";
    const turn = Math.max(LEFT, x - half - 40);
    const reading = `M${LEFT - 4} ${from}H${turn}${curve(turn, from, x - half, y)}`;
    return [
      part.source !== null && line(reading, colour, 3),
      part.acts_directly &&
        line(curve(x + half, y, RIGHT, end), part.direct > 0 ? "blue" : "orange", 3),
    ];
  });
  const wires = links.map(({ source, target, estimate }) => {
    const [from, to] = [spots[source], spots[target]];
    const isChosen = parts[source] === chosen || parts[target] === chosen;
    const path = curve(from.x + half, from.y, to.x - half, to.y);
    const thickness = 0.6 + (2 * Math.abs(estimate)) / heaviest;
    return line(path, estimate < 0 ? "orange" : "blue", thickness, isChosen ? 0.6 : 0.2);
  });
  const pills = parts.map((part, i) => {
    const [x, y, isHead] = [spots[i].x - half, spots[i].y - PILL / 2 + 1, part.kind === "head"];
    const frame = part === chosen ? "chosen" : "outlined";
    const isOff = state.changes.some((change) => keyOf(change) === keyOf(part) && !change.factor);
    const label = isHead ? `${part.layer}.${part.index}` : String(part.index);
    const pill = svg(
      "g",
      { "aria-pressed": String(part === chosen) },
      box(x, y, 2 * half, PILL - 2, "inverse"),
      cell(x, y, 2 * half + 1, PILL - 1, (TINT * part.effect) / peak),
      box(x, y, 2 * half, PILL - 2, `clear ${frame}`),
      text(spots[i].x, spots[i].y, label, `tiny middle ${isOff ? "struck" : ""}`),
    );
    const name = `${part.kind} ${part.layer}.${part.index} at ${part.position}: ${signed(part.effect)}`;
    return pressable(pill, name, goTo({ part: keyOf(part) }));
  });
  const key = bottom + 18;
  const now = reply.prediction.candidates.find(({ id }) => id === data.answer_id)?.prob ?? 0;
  const isSwitched = state.changes.some((change) => change.position !== null);
  const picture = figure(
    {
      title:
        because === null
          ? `What ${clip(answer, 30)} rests on, in ${shortName(model.name)}`
          : `From ${clip(wordAt(data), 20)} to ${clip(answer, 20)}, in ${shortName(model.name)}`,
      width: WIDE,
      height: bottom + 28,
      note: `A box's tint is its measured effect on the ${data.quantity}. Thick lines show which token a head reads, and what raises the answer directly. Thin lines are estimated links. Dashes stand for tokens left out.`,
    },
    text(RIGHT + 6, 15, "← block", "tiny quiet"),
    columns,
    rows,
    wires,
    route,
    pills,
    arrow(RIGHT, end, RIGHT + 14, end),
    box(RIGHT + 16, end - 30, WIDE - RIGHT - 16, 44, "blue", 8),
    token((RIGHT + 16 + WIDE) / 2, end - 17, answer, "small bold inverse middle", 11),
    text((RIGHT + 16 + WIDE) / 2, end + 2, percent(probability), "small inverse middle"),
    isSwitched && text(WIDE, end + 26, `now ${percent(now)}`, "small bold orange end"),
    box(LEFT, key - 7, 14, 14, "purple-wash outlined"),
    text(LEFT + 20, key, "attention heads", "small quiet"),
    box(LEFT + 150, key - 7, 14, 14, "wash outlined"),
    text(LEFT + 170, key, "neurons", "small quiet"),
    legend(
      700,
      key,
      `holds it back: ${signed(-peak)}`,
      `${signed(peak)}: helps it`,
      (share) => TINT * (2 * share - 1),
    ),
  );
  picture.style.minHeight = `calc(${LEAST_SCALE * (bottom + 28)}px + 4.6rem)`; // with its captions
  return picture;
}

/** @param {Data} data */
const wordAt = ({ words, because }) => words.find(({ pos }) => pos === because)?.text.trim() ?? "";
