// Where things stand on the map, and what the server says of them. x runs along the lanes and y across
// them. On a narrow screen the two are swapped as the map is drawn, so that the blocks run downwards.

/**
 * @typedef {{queries: number[], keys: number[], heads: number[], weights: number[]}} Links
 * @typedef {object} Data
 * @property {number[]} lanes Their positions.
 * @property {number | null} sink The position on which idle heads rest.
 * @property {number[][][]} streams What enters each block, and leaves the last: by lane and stripe.
 * @property {Links[]} links By block. Queries and keys are lanes.
 * @property {{name: string, stripes: number[][]}[]} steps Those of the open block.
 * @property {number[][]} neurons
 * @property {{label: string, prob: number}[]} guesses
 * @property {{label: string, logit: number, prob: number}[]} top
 *
 * @typedef {object} Layout
 * @property {boolean} isTall
 * @property {number} rim Where the blocks begin, across.
 * @property {number} top Where the lanes begin.
 * @property {number} bottom
 * @property {number} loop Where the drawn token runs back.
 * @property {number[]} ys The middle of each lane.
 * @property {number} thickness
 * @property {number[]} edges Where each block begins, and the last one ends.
 * @property {number[]} steps Where each step of the open block begins, and the last one ends.
 */

export const [EMBEDDING, BLOCKS, OUTPUT] = [130, 166, 846]; // from the left

const ACROSS_WIDE = { isTall: false, rim: 24, top: 72, bottom: 350, loop: 444 };
const ACROSS_TALL = { isTall: true, rim: 0, top: 68, bottom: 278, loop: 370 };

const SPAN = OUTPUT - 28 - BLOCKS;
const [PADDING, TITLE] = [6, 24];
const MOST_CLOSED = 64;
/** @type {Record<string, number>} */
const STEP_WIDTHS = { norm: 38, attention: 112, add: 32, "feed-forward": 86 };

/** @type {(data: Data, open: number, isTall: boolean) => Layout} */
export function layOut({ lanes, links, steps }, open, isTall) {
  const across = isTall ? ACROSS_TALL : ACROSS_WIDE;
  const [{ top, bottom }, lead] = [across, isTall ? TITLE : PADDING];

  // Tokens that are left out get a row too, which says how many they are.
  const drops = lanes.slice(1).map((position, i) => Math.min(2, position - lanes[i]));
  const rows = runningSums(0, drops);
  const last = rows[rows.length - 1];
  const pitch = Math.min(56, (bottom - top) / (last + 1));
  const first = (top + bottom - pitch * last) / 2;

  const widths = steps.map(({ name }) => STEP_WIDTHS[name]);
  const needed = widths.reduce((sum, width) => sum + width);
  const others = links.length - 1;
  const closed = Math.min(MOST_CLOSED, (SPAN - needed - lead - PADDING) / (others || 1));
  const opened = SPAN - closed * others;
  const edges = runningSums(
    BLOCKS,
    links.map((_, layer) => (layer === open ? opened : closed)),
  );
  const stretch = (opened - lead - PADDING) / needed;
  return {
    ...across,
    ys: rows.map((row) => first + pitch * row),
    thickness: Math.min(24, 0.52 * pitch),
    edges,
    steps: runningSums(
      edges[open] + lead,
      widths.map((width) => stretch * width),
    ),
  };
}

/** @type {(start: number, lengths: number[]) => number[]} */
function runningSums(start, lengths) {
  const sums = [start];
  for (const length of lengths) sums.push(sums[sums.length - 1] + length);
  return sums;
}
