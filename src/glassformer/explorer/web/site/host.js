// On a static site, a worker stands in for the server. Until it is ready, the tour is prepared answers.

import { retryNow, Unavailable } from "../retry.js";
import { DEFAULTS, RUN } from "../state.js";
import { offerLowBytes, showFailure, showLive, showProgress } from "./status.js";

/**
 * @import { Files } from "./download.js"
 * @import { Progress } from "./status.js"
 * @typedef {object} Manifest
 * @property {Files} runtime
 * @property {Record<string, Files>} models
 * @property {Record<string, Files>} lowBytes
 * @property {string[]} choices
 * @property {string | null} translator
 * @property {string} course Its file's text.
 * @property {{route: string, body: any, url: string}[]} prepared
 * @typedef {"absent" | "rough" | "refining" | "exact"} Stage
 * @typedef {{id?: number, reply?: string, failure?: string, progress?: Progress, model?: string, stage?: Stage}} News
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
/** The models that were asked for. @type {Map<string, Stage>} */
const models = new Map();
/** @type {Map<number, (answer: Answer) => void>} */
const waiting = new Map();
let lastId = 0;
let maySpend = !(
  /** @type {{connection?: {saveData?: boolean}}} */ (navigator).connection?.saveData
);

/** @param {Stage} stage */
const modelsAt = (stage) => [...models.keys()].filter((name) => models.get(name) === stage);

/** @type {(manifest: Manifest, route: string, body: any, signal?: AbortSignal) => Promise<Answer>} */
export async function askSite(manifest, route, body, signal) {
  const { choices, translator } = manifest;
  const view = body.view ?? body;
  const name = view.model ?? view.name ?? choices[0];
  const prepared = preparedFor(manifest, route, route === "model" ? { name } : body);
  // What is the same whatever the weights costs no download, so that Learn needs none.
  const constant = route !== "view" && (await fetched(prepared));
  if (constant) return constant;
  if (name !== RUN && !choices.includes(name)) {
    const has = choices.join(", ");
    throw new Error(
      `This link is for the model '${name.slice(0, 100)}', and this site has ${has}.`,
    );
  }
  const needed = view.page === "translate" && translator ? [name, translator] : [name];
  for (const model of needed) await load(manifest, model);
  const isLive = worker && needed.every((model) => models.get(model) !== "absent");
  // The prepared answers are exact, so they serve for as long as exact ones are to come.
  const isFinal = isLive && (models.get(name) === "exact" || !manifest.lowBytes[name]);
  const early = !isFinal && (await fetched(prepared));
  if (early) return early;
  if (isLive && !isFinal && route === "exercise") {
    throw new Unavailable("An answer is checked once the exact numbers have arrived.");
  }
  if (isLive) {
    const is_approximate = models.get(needed[needed.length - 1]) !== "exact";
    const { status, answer } = await askWorker(route, body, signal);
    return { status, answer: { ...answer, is_approximate } };
  }
  if (obstacle) throw new Error("That needs the model, which cannot run here.");
  throw new Unavailable("That needs the model, which is on its way. This page goes on by itself.");
}

/** @type {(route: string, body: any, signal?: AbortSignal) => Promise<Answer>} */
function askWorker(route, body, signal) {
  const ticket = URL.createObjectURL(new Blob()); // see `watcher` in worker.js
  const revoke = () => URL.revokeObjectURL(ticket);
  signal?.addEventListener("abort", revoke);
  worker?.postMessage({ id: ++lastId, route, body: JSON.stringify(body), ticket });
  return new Promise((resolve) => waiting.set(lastId, resolve)).finally(revoke);
}

/** The file that answers this request, if there is one.
 * @type {(manifest: Manifest, route: string, body: any) => string | undefined} */
function preparedFor({ prepared }, route, body) {
  const unused = [body.page !== "stop" && "stop", body.page !== "compare" && "other", "quick"];
  /** @type {Record<string, unknown>} */
  const usual = route === "view" ? DEFAULTS : {};
  const names = Object.keys(body).filter((name) => !unused.includes(name));
  /** @param {any} own */
  const isSame = (own) =>
    names.every((name) => JSON.stringify(body[name]) === JSON.stringify(own[name] ?? usual[name]));
  return prepared.find((own) => own.route === route && isSame(own.body))?.url;
}

/** @type {(url: string | undefined) => Promise<Answer | undefined>} */
async function fetched(url) {
  const response = url ? await fetch(url).catch(() => undefined) : undefined;
  return response?.ok ? { status: 200, answer: await response.json() } : undefined;
}

/** @type {(manifest: Manifest, name: string) => Promise<void>} */
async function load(manifest, name) {
  started ??= start();
  await started;
  if (models.has(name)) return;
  models.set(name, "absent");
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
function hear({ id = 0, reply, failure, progress, model, stage }) {
  if (progress) showProgress(progress, modelsAt("absent"));
  if (model && stage) {
    models.set(model, stage);
    refine();
    if (stage === "exact") dispatchEvent(new Event("glassformer-exact"));
    retryNow();
  }
  if (model && failure) return showFailure(`The numbers stay approximate. ${failure}`);
  const isMemory = /memory|RangeError/i.test(failure ?? "");
  const error = isMemory ? "This browser has too little memory for that." : failure;
  if (failure && !id) giveUp(isMemory ? NO_MEMORY : `The model could not be started. ${failure}`);
  waiting.get(id)?.(reply ? JSON.parse(reply) : { status: 500, answer: { error } });
  waiting.delete(id);
}

/** Once every model runs, fetches the low bytes of those that lack them. */
function refine() {
  if (!site || modelsAt("absent").length) return;
  dispatchEvent(new Event("glassformer-live"));
  const wanting = modelsAt("rough").filter((name) => site.lowBytes[name]);
  if (wanting.length && !maySpend) {
    const parts = wanting.flatMap((name) => Object.values(site.lowBytes[name]).flat());
    const bytes = parts.reduce((sum, { size }) => sum + size, 0);
    return offerLowBytes(bytes, () => {
      maySpend = true;
      refine();
    });
  }
  for (const name of wanting) {
    models.set(name, "refining");
    worker?.postMessage({ manifest: site, refine: name });
  }
  if (!modelsAt("refining").length) showLive(!modelsAt("rough").length);
}

/** @param {string} reason */
function giveUp(reason) {
  worker?.terminate();
  [worker, obstacle] = [undefined, reason];
  for (const resolve of waiting.values()) resolve({ status: 500, answer: { error: reason } });
  showFailure(`${reason} The map and the tour of one sentence still work.`);
  retryNow();
}
