import { figure } from "../draw/figure.js";
import { box, text, token, WIDTH } from "../draw/shapes.js";
import { clip, columns, whole } from "../format.js";

/**
 * @typedef {{id: number, label: string, bytes: string}} Piece
 * @typedef {{name: string, size: number, count: number, tokens: Piece[]}} Vocabulary
 */

const ROW = 98;

/** @param {{vocabularies: Vocabulary[], decoded: string}} data */
export function tokens({ vocabularies, decoded }) {
  return vocabularies.map(({ name, size, count, tokens }, index) => {
    let [x, y] = [0, 4];
    const chips = tokens.map(({ id, label, bytes }, place) => {
      const hex = clip(bytes, 21);
      const width = 18 + Math.max(11.5 * columns(clip(label, 18)), 7.9 * hex.length, 46);
      if (x + width > WIDTH) [x, y] = [0, y + ROW];
      const middle = x + width / 2;
      x += width + 6;
      return [
        box(middle - width / 2, y, width, 38, place % 2 ? "orange-wash" : "blue-wash", 8),
        token(middle, y + 19, label, "large middle", 18),
        text(middle, y + 54, String(id), "bold middle"),
        text(middle, y + 74, hex, "token small quiet middle"),
      ];
    });
    const shown = count > tokens.length ? `The first ${tokens.length}. ` : "";
    const key = `Under each token: its id, and its bytes in hexadecimal. Joined again: “${clip(decoded, 150)}”`;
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
