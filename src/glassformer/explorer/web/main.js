// Holds the state, asks for its view, and hands the answer to the panels.

import { byId } from "./dom.js";
import { drawCandidates } from "./panels/candidates.js";
import { drawChanges } from "./panels/changes.js";
import { connectControls, drawControls } from "./panels/controls.js";
import { showWorking } from "./panels/dialogs.js";
import { drawPipeline } from "./panels/pipeline.js";
import { drawStage } from "./panels/stage.js";
import { drawTokens } from "./panels/tokens.js";
import { connectTransport, drawTransport } from "./panels/transport.js";
import { fetchOutline, fetchView, fetchWorking, handout } from "./source.js";
import { DEFAULTS, readState, writeState } from "./state.js";

/** @import { Context, Outline, Reply, State } from "./types.js" */

let state = handout ? { ...DEFAULTS, prompt: handout.prompt, stop: readState().stop } : readState();
let asking = false;
/** @type {Outline | undefined} */
let model;
/** @type {Context | undefined} */
let shown;

/** @param {Partial<State>} changes */
function set(changes) {
  state = { ...state, ...changes };
  writeState(state);
  drawControls(state);
  if (!asking) refresh();
}

// One request is out at a time. If the state has moved on when it returns, its reply is dropped.
async function refresh() {
  asking = true;
  document.body.ariaBusy = "true";
  for (let asked; asked !== state; ) {
    asked = state;
    try {
      model ??= await fetchOutline();
      const reply = await fetchView(asked);
      if (asked === state) draw(model, reply);
    } catch (error) {
      if (asked === state) report(error);
    }
  }
  asking = false;
  document.body.ariaBusy = "false";
}

/**
 * @param {Outline} model
 * @param {Reply} reply
 */
function draw(model, reply) {
  const live = !handout;
  const view = state;
  shown = {
    model,
    state,
    reply,
    focus: reply.focus,
    live,
    set,
    goTo: (changes) => (live ? () => set(changes) : undefined),
    explain: (kind, index, position = reply.focus.position) =>
      live
        ? () => fetchWorking({ ...view, position }, kind, index).then(showWorking, report)
        : undefined,
  };
  byId("error").hidden = true;
  const panels = [drawTokens, drawPipeline, drawStage, drawCandidates, drawChanges, drawTransport];
  for (const panel of panels) panel(shown);
}

/** @param {unknown} error */
function report(error) {
  const banner = byId("error");
  banner.textContent = error instanceof Error ? error.message : String(error);
  if (!shown) {
    // A bad link leaves nothing on the page with which to mend it.
    const home = Object.assign(document.createElement("a"), { href: "./", text: "Start afresh" });
    banner.append(" ", home);
  }
  banner.hidden = false;
}

const app = { set, state: () => state, shown: () => shown };
document.body.classList.toggle("handout", Boolean(handout));
connectControls(app);
connectTransport(app);
set({});
