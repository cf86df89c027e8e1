// The model's name, or a control that moves among those that the explorer was started with.

import { course } from "../course.js";
import { button, html, show } from "../dom.js";
import { clip, shortName } from "../format.js";
import { fetchOutline } from "../source.js";
import { FRESH, RUN, withoutPositions } from "../state.js";
import { pause } from "./transport.js";

/** @import { Context, Outline, State } from "../types.js" */

const MOST_COLUMNS = 18;

/** The model that was asked for last, while it loads. @type {string | undefined} */
let wanted;

/** @param {Context} context */
export function drawModels({ model, state, set, attempt }) {
  if (model.choice === RUN) {
    const page = state.page === "learn" ? "map" : state.page;
    const click = () => set({ ...FRESH, page, prompt: course.prompt, model: model.choices?.[0] });
    const back = `Back to ${clip(shortName(model.choices?.[0] ?? ""), MOST_COLUMNS)}`;
    return show("models", html("span", { class: "quiet" }, model.name), button({ click }, back));
  }
  const { choices = [], choice = model.name } = model;
  if (choices.length < 2) {
    const name = clip(shortName(model.name), MOST_COLUMNS);
    return show("models", html("span", { class: "quiet", title: model.name }, name));
  }

  /** @param {string | undefined} name */
  async function choose(name) {
    if (name === undefined) return;
    pause();
    wanted = name;
    document.body.ariaBusy = "true";
    const next = await attempt(
      () => fetchOutline(name),
      () => wanted === name,
    );
    if (wanted !== name) return;
    wanted = undefined;
    if (next) set((state) => ({ ...lostBetween(model, next, state), model: name }));
  }
  /** @type {(step: number, label: string, sign: string) => HTMLElement} */
  const stepper = (step, label, sign) =>
    button(
      {
        "aria-label": label,
        "aria-disabled": String(!choices[choices.indexOf(choice) + step]),
        click: () => choose(choices[choices.indexOf(wanted ?? choice) + step]),
      },
      sign,
    );
  const names = choices.map(shortName);
  const options = choices.map((name, i) => {
    const isUnique = names.indexOf(names[i]) === names.lastIndexOf(names[i]);
    return html("option", { value: name, selected: name === choice }, isUnique ? names[i] : name);
  });
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const change = (event) => choose(event.currentTarget.value);
  show(
    "models",
    stepper(-1, "Previous model", "◂"),
    html("select", { "aria-label": "Model", title: choice, change }, options),
    stepper(1, "Next model", "▸"),
  );
}

/**
 * Token ids and edits carry over only where they mean the same, and the focus wherever it exists.
 * @type {(from: Outline, to: Outline, state: State) => Partial<State>}
 */
function lostBetween(from, to, state) {
  const sizes = /** @type {const} */ (["layers", "heads", "neurons"]);
  const isSameShape = sizes.every((size) => from[size] === to[size]);
  return {
    ...(from.vocabulary !== to.vocabulary && { ...withoutPositions(state), added: [] }),
    ...(!isSameShape && { changes: [], neuron: null, part: null }),
    layer: (state.layer ?? 0) < to.layers ? state.layer : null,
    head: (state.head ?? 0) < to.heads ? state.head : null,
  };
}
