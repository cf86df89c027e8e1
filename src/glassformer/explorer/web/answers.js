// A student's name and answers, which stay in her browser until she downloads them.

import { course } from "./course.js";
import { store, stored } from "./storage.js";

/** @typedef {{answer: string, view?: object, is_right: boolean, tries: number}} Answer */

export const student = () => stored("student") ?? "";

/** @param {string} name */
export const rename = (name) => store("student", name.trim());

const plainName = () => student().normalize().toLowerCase().split(/\s+/).join(" ");
const shelf = () => `answers ${JSON.stringify([course.title, plainName()])}`;

/** @returns {Record<string, Answer>} */
export const answers = () => JSON.parse(stored(shelf()) ?? "{}");

/** @type {(id: string, answer: Answer) => void} */
export const record = (id, answer) =>
  store(shelf(), JSON.stringify({ ...answers(), [id]: answer }));

/** As `variant_for` in Python, which grades it. @type {(id: string, count: number) => number} */
export function variantFor(id, count) {
  let number = 0;
  for (const character of `${plainName()}/${id}`) {
    number = (31 * number + (character.codePointAt(0) ?? 0)) % 1_000_003;
  }
  return number % count;
}

export function answersFile() {
  const about = { format: "glassformer answers", version: 1, course: course.title };
  const text = JSON.stringify({ ...about, student: student(), answers: answers() }, null, 1);
  return new Blob([text], { type: "application/json" });
}
