import { figure } from "../draw/figure.js";
import { text } from "../draw/shapes.js";
import { vector } from "../draw/vector.js";
import { fixed } from "../format.js";

/**
 * @param {{steps: {name: string, values: number[], mean: number, deviation: number}[]}} data
 * @param {import("../types.js").Context} context
 */
export function norm({ steps }, { live, explain }) {
  const key = "Watch the scales on the right. Dots mark the few huge numbers that run off them.";
  return [
    figure(
      {
        title: "The same vector after each step",
        height: 100 * steps.length - 8,
        note: key + (live ? " Click any bar to follow that number through." : ""),
      },
      steps.map(({ name, values, mean, deviation }, i) => [
        text(0, 10 + 100 * i, i ? `${i}. ${name}` : name, "bold"),
        text(
          560,
          10 + 100 * i,
          `mean ${fixed(mean, 3)}`,
          name.startsWith("Subtract") ? "bold blue end" : "quiet end",
        ),
        text(
          712,
          10 + 100 * i,
          `spread ${fixed(deviation, 3)}`,
          name.startsWith("Divide") ? "bold blue end" : "quiet end",
        ),
        vector(values, {
          x: 0,
          y: 56 + 100 * i,
          width: 712,
          height: 60,
          pick: (index) => explain("norm", index),
        }),
      ]),
    ),
  ];
}
