// What opens over the page: a number's arithmetic, the view as Python, and the examples.

import { course } from "../course.js";
import { byId, html, show } from "../dom.js";
import { significant } from "../format.js";

/**
 * @param {string} title
 * @param {import("../dom.js").Child[]} content
 */
export function open(title, ...content) {
  const close = html("form", { method: "dialog" }, html("button", { class: "primary" }, "Close"));
  show("dialog", html("h2", { id: "dialog-title" }, title), ...content, close);
  /** @type {HTMLDialogElement} */ (byId("dialog")).showModal();
}

/** @param {string | number | null} cell */
const written = (cell) => (typeof cell === "number" ? significant(cell) : cell);

/** @param {(string | number | null)[]} cells */
const row = ([name, ...cells]) =>
  html(
    "tr",
    {},
    html("th", { scope: "row" }, written(name)),
    cells.map((cell) => html("td", {}, written(cell))),
  );

/** @param {import("../types.js").Working} working */
function verdict({ steps, actual, agrees }) {
  const has = `The model has ${significant(actual)} here`;
  if (!agrees) return `${has}, because of an edit or of rounded weights.`;
  const [, result] = steps[steps.length - 1];
  if (significant(result) === significant(actual)) return `${has}.`;
  return `${has}. It rounds as it goes, so the last digits differ.`;
}

/** @param {import("../types.js").Working} working */
export function showWorking(working) {
  const { title, formula, columns, rows, steps } = working;
  const header = columns.map((name) => html("th", { scope: "col" }, name));
  open(
    title,
    html("span", { class: "formula" }, formula),
    working.is_approximate && html("p", { class: "warning" }, "These numbers are approximate."),
    rows.length > 0 && html("table", {}, html("tr", { class: "quiet" }, header), rows.map(row)),
    html("table", { class: "steps" }, steps.map(row)),
    html("p", { class: "quiet" }, verdict(working)),
  );
}

/** @param {string} script */
export async function showScript(script) {
  if (!script) return open("There is no script yet, because no numbers are in view");
  const about = document.body.classList.contains("approximate")
    ? "This script gives the exact numbers, of which those in view are approximations"
    : "This script gives the numbers in view";
  const title = await navigator.clipboard.writeText(script).then(
    () => `Copied. ${about}`,
    () => `${about}. Select it to copy`,
  );
  open(title, html("pre", { tabindex: 0 }, script));
}

/** @param {(prompt: string) => void} choose */
export function showExamples(choose) {
  const offers = course.examples.map(({ about, prompt }) =>
    html(
      "button",
      { click: () => choose(prompt) },
      html("span", { class: "quiet" }, about),
      prompt,
    ),
  );
  open("Examples", html("form", { method: "dialog", class: "examples" }, offers));
}
