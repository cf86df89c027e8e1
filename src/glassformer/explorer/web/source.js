// Where the numbers come from: the server, or the data inside an exported handout.

/** @import { Outline, Reply, Scene, State, Stop, Sum, Working } from "./types.js" */

const embedded = document.getElementById("handout")?.textContent;

/** @type {{model: Outline, prompt: string, edits: string[], scene: Scene, stops: Stop[]} | null} */
export const handout = embedded ? JSON.parse(embedded) : null;

/**
 * @param {string} route
 * @param {object} [body]
 */
async function ask(route, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(`api/${route}`, options).catch(() => {
    throw new Error("The explorer has stopped. Run “glassformer explore” again, then reload.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The server failed (${response.status}).`);
  return answer;
}

/** @type {() => Promise<Outline>} */
export const fetchOutline = async () => handout?.model ?? ask("model");

/** @type {(state: State) => Promise<Reply>} */
export const fetchView = async (state) =>
  handout
    ? { ...handout.scene, stop: handout.stops[state.stop - 1] ?? handout.stops[0], python: "" }
    : ask("view", state);

/** @type {(view: State, kind: Sum, index: number) => Promise<Working>} */
export const fetchWorking = (view, kind, index) => ask("arithmetic", { view, kind, index });
