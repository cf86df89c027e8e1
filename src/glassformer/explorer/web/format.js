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
 * @param {string} label
 * @param {number} most
 */
export function clip(label, most) {
  const characters = [...label];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : label;
}
