import { figure } from "../draw/figure.js";
import { text } from "../draw/shapes.js";
import { scaleFor, vector } from "../draw/vector.js";
import { fixed } from "../format.js";

/**
 * @param {{steps: {name: string, values: number[], mean: number, deviation: number}[]}} data
 * @param {import("../types.js").Context} context
 */
export function norm({ steps }, { live, explain }) {
  const limit = scaleFor(...steps.map(({ values }) => values)); // one scale, so that sizes compare
  return [
    figure(
      {
        title: "The same vector after each step",
        height: 92 * steps.length - 4,
        note: "All are drawn to one scale. Dots mark the few huge numbers that run off it.",
        hint: live && "Click any bar to follow that number through.",
      },
      steps.map(({ name, values, mean, deviation }, i) => [
        text(0, 10 + 92 * i, i ? `${i}. ${name}` : name, "bold"),
        text(
          540,
          10 + 92 * i,
          `mean ${fixed(mean, 3)}`,
          name.startsWith("Subtract") ? "bold blue end" : "quiet end",
        ),
        text(
          712,
          10 + 92 * i,
          `spread ${fixed(deviation, 3)}`,
          name.startsWith("Divide") ? "bold blue end" : "quiet end",
        ),
        vector(values, {
          x: 0,
          y: 54 + 92 * i,
          width: 712,
          height: 56,
          limit,
          pick: (index) => explain("norm", index),
        }),
      ]),
    ),
  ];
}
