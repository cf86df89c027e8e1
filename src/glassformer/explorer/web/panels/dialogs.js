// The two things that open over the page: a number's arithmetic, and the view as Python.

import { byId, html, show } from "../dom.js";
import { fixed } from "../format.js";

/**
 * @param {string} title
 * @param {import("../dom.js").Child[]} content
 */
function open(title, ...content) {
  const close = html("form", { method: "dialog" }, html("button", { class: "primary" }, "Close"));
  show("dialog", html("h3", { id: "dialog-title" }, title), ...content, close);
  /** @type {HTMLDialogElement} */ (byId("dialog")).showModal();
}

/** @param {(string | number | null)[]} cells */
const row = (cells) =>
  html(
    "tr",
    {},
    cells.map((cell) => html("td", {}, typeof cell === "number" ? fixed(cell, 4) : cell)),
  );

/** @param {import("../types.js").Working} working */
export function showWorking({ title, formula, columns, rows, steps, actual, agrees }) {
  const header = columns.map((name) => html("th", {}, name));
  const verdict = agrees
    ? `The model has ${fixed(actual, 4)} here.`
    : `The model has ${fixed(actual, 4)} here, because of an edit or of rounded weights.`;
  open(
    title,
    html("span", { class: "formula" }, formula),
    rows.length > 0 && html("table", {}, html("tr", { class: "quiet" }, header), rows.map(row)),
    html("table", { class: "steps" }, steps.map(row)),
    html("p", { class: "quiet" }, verdict),
  );
}

/** @param {string} script */
export async function showScript(script) {
  const title = await navigator.clipboard.writeText(script).then(
    () => "Copied. This script gives the numbers in view",
    () => "This script gives the numbers in view. Select it to copy",
  );
  open(title, html("pre", { tabindex: 0 }, script));
}
