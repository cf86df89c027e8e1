// The bar above the stage: back and on, the kinds of page, and the block and head in view.

import { button, html, range, show } from "../dom.js";
import { indexIn, pagesOf } from "../order.js";
import { pause } from "./transport.js";

/** @import { Context } from "../types.js" */

const TABS = /** @type {const} */ ([
  ["map", "Map"],
  ["stop", "Tour"],
  ["why", "Why?"],
  ["compare", "Compare"],
  ["translate", "Translate"],
  ["learn", "Learn"],
]);
const SHOW_A_HEAD = ["weights", "causality", "hull", "heads"];
const SHOW_A_BLOCK = [...SHOW_A_HEAD, "map", "norm", "linear", "mlp", "stack"];

/** @param {Context} context */
export function drawPath({ model, state, focus, reply, live, set }) {
  const pages = pagesOf(model, live);
  const { ingredient } = reply.stop.data;
  const index = indexIn(pages, state);
  const here = state.page === "stop" ? model.stops[state.stop - 1].name : state.page;

  /** @type {(step: number, name: string, label: import("../dom.js").Child) => HTMLElement} */
  const turn = (step, name, label) =>
    button(
      {
        title: "Or use the arrow keys",
        "aria-label": pages[index + step] ? `${name}: ${pages[index + step].title}` : name,
        "data-key": name,
        disabled: !pages[index + step],
        click: () => set((now) => pages[indexIn(pages, now) + step]?.place ?? {}),
      },
      label,
    );
  const tabs = TABS.filter(([page]) => pages.some(({ place }) => place.page === page)).map(
    ([page, label]) =>
      button(
        {
          "aria-current": page === state.page && "page",
          "data-key": page,
          click() {
            if (page === "why") pause();
            set({ page, part: null });
          },
        },
        label,
      ),
  );

  /** @type {(kind: "layer" | "head", name: string, count: number) => HTMLElement} */
  function picker(kind, name, count) {
    /** @param {{currentTarget: HTMLSelectElement}} event */
    const change = ({ currentTarget }) =>
      set({ [kind]: Number(currentTarget.value), ...(kind === "layer" && { neuron: null }) });
    const options = range(count).map((i) =>
      html("option", { value: i, selected: i === focus[kind] }, `${name} ${i}`),
    );
    const attributes = { "aria-label": name, "data-key": name, disabled: !live, change };
    return html("select", attributes, options);
  }

  // For where there is no room for the small map.
  const stopPicker = html(
    "select",
    {
      class: "stops",
      "aria-label": "Stop",
      "data-key": "stops",
      change: ({ currentTarget }) => set({ stop: Number(currentTarget.value) }),
    },
    model.stops.map(({ title }, i) =>
      html("option", { value: i + 1, selected: i + 1 === state.stop }, `${i + 1} ${title}`),
    ),
  );

  show(
    "path",
    turn(-1, "Back", "←"),
    html("div", { class: "tabs" }, tabs),
    html(
      "div",
      { class: "pickers" },
      state.page === "stop" && stopPicker,
      SHOW_A_BLOCK.includes(here) && picker("layer", "Block", model.layers),
      SHOW_A_HEAD.includes(here) && picker("head", "Head", model.heads),
      live &&
        ingredient &&
        button(
          {
            "aria-pressed": String(state.without),
            "data-key": "without",
            click: () => set({ without: !state.without }),
          },
          `Without ${ingredient.words}`,
        ),
      here === "norm" &&
        live &&
        button(
          { "data-key": "other norm", click: () => set({ norm: 3 - state.norm }) },
          state.norm === 1 ? "See its second norm" : "See its first norm",
        ),
    ),
    turn(1, "Next", [html("span", {}, `${pages[index + 1]?.title ?? ""} `), "→"]),
  );
}
