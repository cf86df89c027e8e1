// Marks that stand in rows and columns, as a table for a screen reader.

import { svg } from "../dom.js";

/** @import { Child } from "../dom.js" */

/**
 * In each row, the texts and the marks with a title are the cells. The rest is decoration.
 * @param {(string | SVGElement)[]} headers A string is spoken, and not drawn.
 * @param {Child[]} rows
 */
export function table(headers, rows) {
  const columns = headers.map((header) =>
    typeof header === "string"
      ? svg("g", { role: "columnheader", "aria-label": header })
      : svg("g", { role: "columnheader" }, header),
  );
  return svg("g", { role: "table" }, svg("g", { role: "row" }, columns), rows.map(row));
}

/** @param {Child} content */
function row(content) {
  const marks = [...svg("g", {}, content).children];
  const cells = marks.filter((mark) => mark.matches("text, :has(> title)"));
  /** @param {Element} mark */
  const roleOf = (mark) => (mark === cells[0] ? "rowheader" : "cell");
  const wrapped = marks.map((mark) =>
    svg("g", cells.includes(mark) ? { role: roleOf(mark) } : { "aria-hidden": "true" }, mark),
  );
  return svg("g", { role: "row" }, wrapped);
}
