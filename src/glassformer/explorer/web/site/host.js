// On a static site, a worker stands in for the server. Until it is ready, the tour is prepared answers.

import { byId, html, show } from "../dom.js";
import { shortName } from "../format.js";
import { retryNow, Unavailable } from "../retry.js";
import { DEFAULTS } from "../state.js";

/**
 * @import { Files } from "./download.js"
 * @typedef {{runtime: Files, models: Record<string, Files>, choices: string[], translator: string | null}} Manifest
 * @typedef {{done: number, total: number, isStalled: boolean, isFetching: boolean}} Progress
 * @typedef {{id?: number, reply?: string, failure?: string, progress?: Progress, loaded?: string}} News
 * @typedef {{status: number, answer: any}} Answer
 */

const embedded = document.getElementById("site")?.textContent;

/** @type {Manifest | null} */
export const site = embedded ? JSON.parse(embedded) : null;

// A module whose one function type returns a vector.
const USES_SIMD = new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123]);
const LEAST_GIGABYTES = 2;
const NO_SIMD = "This browser has no WebAssembly SIMD, so it cannot run the model. Update it.";
const NO_MEMORY = "This browser has too little memory to run the model. Close tabs, and reload.";

/** @type {Worker | undefined} */
let worker;
/** @type {Promise<void> | undefined} */
let started;
/** Why the model will never run here. @type {string | undefined} */
let obstacle;
/** Whether each model that was asked for has arrived. @type {Map<string, boolean>} */
const models = new Map();
/** @type {Map<number, (answer: Answer) => void>} */
const waiting = new Map();
let lastId = 0;

/** @type {(manifest: Manifest, route: string, body: any) => Promise<Answer>} */
export async function askSite(manifest, route, body) {
  const { choices, translator } = manifest;
  const view = body.view ?? body;
  const name = view.model ?? view.name ?? choices[0];
  if (!choices.includes(name)) {
    const has = choices.join(", ");
    throw new Error(
      `This link is for the model '${name.slice(0, 100)}', and this site has ${has}.`,
    );
  }
  const needed = view.page === "translate" && translator ? [name, translator] : [name];
  for (const model of needed) await load(manifest, model);
  if (worker && needed.every((model) => models.get(model))) {
    worker.postMessage({ id: ++lastId, route, body: JSON.stringify(body) });
    return new Promise((resolve) => waiting.set(lastId, resolve));
  }
  const file = preparedFor(route, body, choices[0]);
  const response = file && (await fetch(`prepared/${file}.json`).catch(() => undefined));
  if (response) return { status: response.status, answer: await response.json() };
  if (obstacle) throw new Error("That needs the model, which cannot run here.");
  throw new Unavailable("That needs the model, which is on its way. This page goes on by itself.");
}

/** @type {(route: string, body: any, first: string) => string | false} */
function preparedFor(route, body, first) {
  if ((body.model ?? body.name ?? first) !== first) return false;
  if (route === "model") return "model";
  const free = ["model", "page", "stop", "part", "other"];
  const isDefault = Object.entries(DEFAULTS).every(
    ([name, value]) => free.includes(name) || JSON.stringify(body[name]) === JSON.stringify(value),
  );
  if (route !== "view" || !isDefault) return false;
  return body.page === "map" ? "map" : body.page === "stop" && String(body.stop);
}

/** @type {(manifest: Manifest, name: string) => Promise<void>} */
async function load(manifest, name) {
  started ??= start();
  await started;
  if (models.has(name)) return;
  models.set(name, false);
  worker?.postMessage({ manifest, load: name });
}

async function start() {
  navigator.serviceWorker?.register("offline.js").catch(() => {}); // it then needs a network
  const gigabytes = /** @type {{deviceMemory?: number}} */ (navigator).deviceMemory;
  if (!globalThis.WebAssembly?.validate(USES_SIMD)) return giveUp(NO_SIMD);
  if ((gigabytes ?? LEAST_GIGABYTES) < LEAST_GIGABYTES || (await hasJustCrashed()))
    return giveUp(NO_MEMORY);
  worker = new Worker("site/worker.js", { type: "module" });
  worker.addEventListener("message", ({ data }) => hear(data));
  worker.addEventListener("error", () => giveUp("The model could not be started. Try reloading."));
}

/** A phone ends a page that runs out of memory, with no pagehide event, and then loads it again.
 * A duplicated tab inherits the note of a start too, but the tab that wrote it still holds its lock. */
async function hasJustCrashed() {
  try {
    const [earlier, own] = [sessionStorage.getItem("glassformer-starting"), String(Math.random())];
    const { held = [] } = (await navigator.locks?.query()) ?? {};
    const hasCrashed = earlier !== null && !held.some(({ name }) => name === earlier);
    navigator.locks?.request(own, () => new Promise(() => {}));
    sessionStorage.setItem("glassformer-starting", own);
    for (const event of ["pagehide", "glassformer-live"]) {
      addEventListener(event, () => sessionStorage.removeItem("glassformer-starting"));
    }
    return hasCrashed;
  } catch {
    return false; // storage is forbidden
  }
}

/** @param {News} news */
function hear({ id = 0, reply, failure, progress, loaded }) {
  if (progress) showProgress(progress);
  if (loaded) {
    models.set(loaded, true);
    if ([...models.values()].every(Boolean)) {
      tell(
        "live",
        "It runs in your browser, with weights rounded to 8 bits. Your text stays here.",
      );
      dispatchEvent(new Event("glassformer-live"));
    }
    retryNow();
  }
  const isMemory = /memory|RangeError/i.test(failure ?? "");
  const error = isMemory ? "This browser has too little memory for that." : failure;
  if (failure && !id) giveUp(isMemory ? NO_MEMORY : `The model could not be started. ${failure}`);
  waiting.get(id)?.(reply ? JSON.parse(reply) : { status: 500, answer: { error } });
  waiting.delete(id);
}

/** @param {Progress} progress */
function showProgress({ done, total, isStalled, isFetching }) {
  const names = [...models.keys()].filter((name) => !models.get(name)).map(shortName);
  const [has, all] = [done, total].map((bytes) => Math.round(bytes / 1e6));
  const step =
    isFetching && done < total
      ? `Downloading ${names} in 8 bits: ${has} of ${all} MB.`
      : `Starting ${names}…`;
  const bar = html("progress", { value: done, max: total, "aria-label": "Download" });
  tell(
    "loading",
    bar,
    step,
    isStalled && " A part failed or was damaged, and will be tried again.",
  );
}

/** @param {string} reason */
function giveUp(reason) {
  worker?.terminate();
  [worker, obstacle] = [undefined, reason];
  for (const resolve of waiting.values()) resolve({ status: 500, answer: { error: reason } });
  tell("failed", `${reason} The map and the tour of one sentence still work.`);
  retryNow();
}

/** @type {(state: string, ...content: import("../dom.js").Child[]) => void} */
function tell(state, ...content) {
  byId("status").dataset.state = state;
  show("status", ...content);
}
