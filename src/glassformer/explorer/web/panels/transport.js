// The iteration by hand: draw a token, keep drawing, or take one back.

import { byId, inputById } from "../dom.js";

/** @import { App, Context } from "../types.js" */

const PACE_MS = 450;
let timer = 0;

/** @param {Context} context */
export const hasRoom = ({ reply, model }) => reply.ids.length < model.context;

/**
 * @param {Context} context
 * @param {number} token
 */
export const append = ({ state, set }, token) =>
  set({ added: [...state.added, token], position: null });

/** @param {App} app */
export function connectTransport({ set, state, shown }) {
  function step() {
    const context = shown();
    if (!context || context.state !== state()) return; // the last step has not been answered yet
    if (!hasRoom(context) || context.reply.prediction.ends) pause();
    if (hasRoom(context)) append(context, context.reply.prediction.drawn);
  }

  byId("step").addEventListener("click", step);
  byId("play").addEventListener("click", () => {
    if (timer) return pause();
    timer = setInterval(step, PACE_MS);
    byId("play").textContent = "Pause";
    step();
  });
  byId("undo").addEventListener("click", () => {
    pause();
    set({ added: state().added.slice(0, -1), position: null });
  });
  byId("prompt").addEventListener("input", pause);
}

/** @param {Context} context */
export function drawTransport(context) {
  if (!hasRoom(context)) pause();
  inputById("undo").disabled = !context.state.added.length;
  inputById("step").disabled = inputById("play").disabled = !hasRoom(context);
  byId("step").textContent = hasRoom(context) ? "Draw a token" : "Context is full";
}

function pause() {
  clearInterval(timer);
  timer = 0;
  byId("play").textContent = "Play";
}
