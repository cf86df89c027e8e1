/** @param {number} share */
export const percent = (share) =>
  share > 0 && share < 0.00005 ? "<0.01%" : `${(100 * Math.max(0, share)).toFixed(2)}%`;

/** @param {number} share */
export const roughPercent = (share) => `${Math.round(100 * share)}%`;

/** @param {number} count */
export const whole = (count) => count.toLocaleString("en-US");

/**
 * With a true minus sign, and none before a zero.
 * @param {number} value
 */
export function fixed(value, digits = 2) {
  const size = Math.abs(value).toFixed(digits);
  return value < 0 && Number(size) > 0 ? `−${size}` : size;
}

/**
 * With fewer decimals, or as 57K, if that is what fits. Null if nothing does.
 * @type {(value: number, digits: number, room: number) => string | null}
 */
export function fitted(value, digits, room) {
  const brief = value.toLocaleString("en-US", { notation: "compact" }).replace("-", "−");
  const forms = Array.from({ length: digits + 1 }, (_, fewer) => fixed(value, digits - fewer));
  return [...forms, brief].find((form) => form.length <= room) ?? null;
}

/** The six digits that float32 can be trusted for, and no zeros to fill them up.
 * @param {number} value */
export const significant = (value) => String(Number(value.toPrecision(6))).replaceAll("-", "−");

/** @param {number} value */
export const signed = (value) => (value >= 0.005 ? "+" : "") + fixed(value);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A hub name or a folder, without what comes before its last part.
 * @param {string} name */
export const shortName = (name) => name.split(/[\\/]/).findLast(Boolean) ?? name;

const WIDE = /[\p{Extended_Pictographic}\p{Emoji_Presentation}\u2e80-\ud7af\uf900-\uffef]/u;

/** How many characters of a monospaced font it is as wide as.
 * @param {string} label */
export const columns = (label) =>
  [...label].reduce((sum, character) => sum + (WIDE.test(character) ? 2.1 : 1), 0);

/**
 * @param {string} label
 * @param {number} most In columns.
 * @param {"start" | "end"} side Where it is cut.
 */
export function clip(label, most, side = "end") {
  if (columns(label) <= most) return label;
  const characters = side === "end" ? [...label].slice(0, most) : [...label].slice(-most);
  while (characters.length && columns(characters.join("")) > most - 1) {
    characters.splice(side === "end" ? -1 : 0, 1);
  }
  return side === "end" ? `${characters.join("")}…` : `…${characters.join("")}`;
}

/**
 * Lines of at most so many columns, broken after spaces and hyphens.
 * @type {(text: string, most: number) => string[]}
 */
export function wrap(text, most) {
  const lines = [""];
  for (const word of text.split(/(?<=[ -])/)) {
    if (lines.at(-1) && columns(lines.at(-1) + word.trimEnd()) > most) lines.push("");
    lines[lines.length - 1] += word;
  }
  return lines.map((line) => clip(line.trimEnd(), most));
}
