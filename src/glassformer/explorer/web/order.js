// The pages in the order that the keys turn them: the map, the stops, Why, Compare, Translate, Learn.

/**
 * @import { Outline, State } from "./types.js"
 * @typedef {{title: string, place: Partial<State>}} Page
 */

/** @type {(model: Outline, live: boolean) => Page[]} */
export function pagesOf(model, live) {
  /** @type {Page[]} */
  const lenses = [
    { title: "Why?", place: { page: "why", part: null } },
    { title: "Compare", place: { page: "compare", part: null } },
    { title: "Translate", place: { page: "translate", part: null } },
    { title: "Learn", place: { page: "learn", part: null } },
  ];
  /** @type {Page[]} */
  const stops = model.stops.map(({ title }, i) => ({
    title,
    place: { page: "stop", stop: i + 1 },
  }));
  return [{ title: "The whole model", place: { page: "map" } }, ...stops, ...(live ? lenses : [])];
}

/** @type {(pages: Page[], state: State) => number} */
export const indexIn = (pages, { page, stop }) =>
  pages.findIndex(({ place }) => place.page === page && (page !== "stop" || place.stop === stop));

/** @type {(model: Outline, name: string) => number} */
export const numberOf = (model, name) => model.stops.findIndex((stop) => stop.name === name) + 1;
