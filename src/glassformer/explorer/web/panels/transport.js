// The iteration by hand: draw a token, keep drawing, or take one back.

import { byId, inputById } from "../dom.js";
import { PASS_MS } from "../pages/map.js";
import { withoutPositions } from "../state.js";
import { isStill } from "./appearance.js";

/** @import { App, Context } from "../types.js" */

const PACE_MS = 450;
let timer = 0;
let owed = 0; // presses of Draw that came before the answer to the last one

/** @param {Context} context */
export const hasRoom = ({ reply, model }) => reply.ids.length < model.context;

/** @type {(context: Context, token: number, gesture?: string) => void} */
export const append = ({ state, set }, token, gesture) =>
  set(
    {
      added: [...state.added, token],
      position: null,
      answer: null,
      because: null,
      instead: null,
      part: null,
    },
    gesture,
  );

/** @param {App} app */
export function connectTransport({ set, state, shown }) {
  /** The answer on the page, unless the state has moved on. */
  const current = () => (shown()?.state === state() ? shown() : undefined);

  function play() {
    const context = current();
    timer = setTimeout(play, state().page === "map" && !isStill() ? PASS_MS : PACE_MS);
    if (context) drawToken(context, "playing");
  }

  byId("step").addEventListener("click", () => {
    const context = current();
    if (context) drawToken(context);
    else owed += 1;
  });
  byId("play").addEventListener("click", () => {
    if (timer) return pause();
    byId("play").textContent = "Pause";
    play();
  });
  byId("undo").addEventListener("click", () => {
    pause();
    const [context, { added }] = [shown(), state()];
    if (!context || !added.length) return;
    const keptTokens = context.reply.ids.length - context.state.added.length + added.length - 1;
    set({ ...withoutPositions(state(), keptTokens), added: added.slice(0, -1) });
  });
}

/** @param {Context} context */
export function drawTransport(context) {
  if (!hasRoom(context)) pause();
  // Not `disabled`, which would take the keyboard's focus away.
  byId("undo").ariaDisabled = String(!context.state.added.length);
  inputById("step").disabled = inputById("play").disabled = !hasRoom(context);
  byId("step").textContent = hasRoom(context) ? "Draw a token" : "Context is full";
  if (owed) {
    owed -= 1;
    drawToken(context);
  }
}

export function pause() {
  clearTimeout(timer);
  timer = owed = 0;
  byId("play").textContent = "Play";
}

/** @type {(context: Context, gesture?: string) => void} */
function drawToken(context, gesture) {
  const { drawn, ends } = context.reply.prediction;
  if (ends) pause();
  if (hasRoom(context)) append(context, drawn, gesture);
}
