// Where the numbers come from: the server, a site's worker, a notebook's kernel, or a handout itself.

import { askKernel, notebook } from "./notebook.js";
import { Unavailable } from "./retry.js";
import { askSite, site } from "./site/host.js";
import { RUN } from "./state.js";
import { stored } from "./storage.js";

/**
 * @import { Outline, Reply, Scene, State, Stop, Sum, Working } from "./types.js"
 * @typedef {object} Handout
 * @property {Outline} model
 * @property {string} prompt
 * @property {string[]} edits
 * @property {Scene} scene
 * @property {Stop} map
 * @property {Stop[]} stops
 */

const embedded = document.getElementById("handout")?.textContent;

/** @type {Handout | null} */
export const handout = embedded ? JSON.parse(embedded) : null;

/** @type {{request: string, reply: Reply} | undefined} */
let latest;

/** @type {(route: string, body: object, signal?: AbortSignal) => Promise<import("./site/host.js").Answer>} */
async function askServer(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(body), signal };
  const response = await fetch(`api/${route}`, options).catch(() => {
    throw new Unavailable("The explorer does not answer. This page goes on when it is back.");
  });
  return { status: response.status, answer: await response.json().catch(() => ({})) };
}

/** @type {(route: string, body: object, signal?: AbortSignal) => Promise<any>} */
async function ask(route, body, signal) {
  const askHost = notebook === null ? askServer : askKernel;
  const { status, answer } = await (site
    ? askSite(site, route, body, signal)
    : askHost(route, body, signal));
  if (status === 503) throw new Unavailable(`${answer.error} This one will try again.`);
  if (status !== 200) throw new Error(answer.error ?? `The server failed (${status}).`);
  return answer;
}

/** Without what is the page's own business, and with a text to learn from, which no link holds.
 * @param {State} state */
export function viewOf({ part, exercise, present, embed, ...view }) {
  return view.model === RUN && view.run.startsWith("text")
    ? { ...view, text: stored("text") }
    : view;
}

/** @type {() => Promise<import("./course.js").Course>} */
export const fetchCourse = () => ask("course", {});

/** The exercise, or given an answer, the verdict on that. @param {object} request */
export const fetchExercise = (request) => ask("exercise", request);

/** @type {(state: State) => Promise<{name: string, data: string}>} */
export const fetchFolder = (state) => ask("folder", viewOf(state));

/** @type {(name: string | null) => Promise<Outline>} */
export const fetchOutline = (name) => ask("model", { name });

/** @param {Reply} reply */
export const isPartial = (reply) => Boolean(reply.stop.data.is_partial);

/** A quick reply may be partial.
 * @type {(state: State, signal: AbortSignal, quick: boolean) => Promise<Reply>} */
export async function fetchView(state, signal, quick) {
  if (handout) {
    const stop = state.page === "map" ? handout.map : handout.stops[state.stop - 1];
    if (!stop) throw new Error(`There is no stop ${state.stop}.`);
    return { ...handout.scene, model: handout.model, stop, python: "" };
  }
  const request = JSON.stringify(viewOf(state));
  if (latest?.request !== request || latest.reply.is_approximate || isPartial(latest.reply)) {
    latest = { request, reply: await ask("view", { ...viewOf(state), quick }, signal) };
  }
  return latest.reply;
}

/**
 * Harvests the next share of the neurons' examples. The view is then asked for afresh.
 * @type {(state: State) => Promise<{done: number, total: number}>}
 */
export async function fetchMoreExamples(state) {
  const progress = await ask("examples", viewOf(state));
  latest = undefined;
  return progress;
}

/** @type {(state: State, kind: Sum, index: number) => Promise<Working>} */
export const fetchWorking = (state, kind, index) =>
  ask("arithmetic", { view: viewOf(state), kind, index });
