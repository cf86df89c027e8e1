import { figure } from "../draw/figure.js";
import { box, text, token, WIDTH } from "../draw/shapes.js";
import { clip, columns, whole } from "../format.js";

/**
 * @typedef {{id: number, label: string, bytes: string}} Piece
 * @typedef {{name: string, size: number, count: number, tokens: Piece[]}} Vocabulary
 */

const [ROW, MOST_ROWS] = [94, 4];

/** @param {{vocabularies: Vocabulary[], decoded: string}} data */
export function tokens({ vocabularies, decoded }) {
  return vocabularies.map(({ name, size, count, tokens }, index) => {
    let [x, y] = [0, 4];
    const chips = [];
    for (const { id, label, bytes } of tokens) {
      const hex = clip(bytes, 18);
      const width = 14 + Math.max(11.5 * columns(clip(label, 18)), 7.9 * hex.length, 52);
      if (x + width > WIDTH && y + ROW > MOST_ROWS * ROW) break;
      if (x + width > WIDTH) [x, y] = [0, y + ROW];
      const middle = x + width / 2;
      chips.push([
        box(x, y, width, 38, chips.length % 2 ? "orange-wash" : "blue-wash", 8),
        token(middle, y + 19, label, "large middle", 18),
        text(middle, y + 54, String(id), "bold middle"),
        text(middle, y + 74, hex, "token small quiet middle"),
      ]);
      x += width + 6;
    }
    const shown = count > chips.length ? `The first ${chips.length}. ` : "";
    const key = `Under each token: its id, and its bytes in hexadecimal. Joined again: “${clip(decoded, 100)}”`;
    return figure(
      {
        title: `${name}: ${whole(count)} of ${whole(size)} possible tokens`,
        height: y + ROW - 12,
        note: shown + (index ? "" : key),
      },
      chips,
    );
  });
}
