// Holds the state, asks for its view, and hands the answer to the panels.

import { byId, html, show, whileNotPressing } from "./dom.js";
import { twinOf } from "./examples.js";
import { numberOf } from "./order.js";
import { connectAppearance } from "./panels/appearance.js";
import { drawCandidates } from "./panels/candidates.js";
import { drawChanges } from "./panels/changes.js";
import { connectControls, drawControls } from "./panels/controls.js";
import { showWorking } from "./panels/dialogs.js";
import { connectKeys } from "./panels/keys.js";
import { drawMinimap } from "./panels/minimap.js";
import { drawModels } from "./panels/models.js";
import { drawPath } from "./panels/path.js";
import { chosenOn, drawStage } from "./panels/stage.js";
import { drawTokens } from "./panels/tokens.js";
import { connectTransport, drawTransport, pause } from "./panels/transport.js";
import { fetchOutline, fetchView, fetchWorking, handout, Unavailable } from "./source.js";
import { DEFAULTS, readState, writeState } from "./state.js";

/** @import { App, Context, Reply, State } from "./types.js" */

const RETRY_MS = 1500;
const PANELS = [drawModels, drawTokens, drawMinimap, drawPath, drawStage, drawCandidates];

let state = DEFAULTS;
let asking = false;
let retry = 0;
/** @type {string | undefined} */
let lastGesture;
/** @type {Context | undefined} */
let shown;

/** @type {App["set"]} */
function set(changes, gesture) {
  const isNewEntry = !gesture || gesture !== lastGesture;
  lastGesture = gesture;
  enter({ ...state, ...(typeof changes === "function" ? changes(state) : changes) }, isNewEntry);
}

function followLink() {
  const linked = readState();
  const { page, stop } = linked;
  lastGesture = undefined;
  pause();
  enter(handout ? { ...DEFAULTS, prompt: handout.prompt, page, stop } : linked, false);
}

/** @type {(next: State, isNewEntry: boolean) => void} */
function enter(next, isNewEntry) {
  state = next.page === "compare" ? { ...next, other: next.other ?? twinOf(next.prompt) } : next;
  writeState(state, isNewEntry);
  drawControls(state);
  refresh();
}

// One request is out at a time. If the state has moved on when it returns, its reply is dropped.
async function refresh() {
  if (asking) return;
  asking = true;
  document.body.ariaBusy = "true";
  clearTimeout(retry);
  for (let asked; asked !== state; ) {
    asked = state;
    try {
      if (!handout && state.model === null) {
        const { choice = "" } = await fetchOutline(null);
        enter({ ...state, model: choice }, false);
        continue;
      }
      const reply = await fetchView(asked);
      await whileNotPressing();
      if (asked === state) draw(reply);
    } catch (error) {
      if (asked === state) report(error);
      if (error instanceof Unavailable) retry = setTimeout(refresh, RETRY_MS);
    }
  }
  asking = false;
  document.body.ariaBusy = "false";
}

/** @param {Reply} reply */
function draw(reply) {
  const [live, view, { model, focus }] = [!handout, state, reply];
  shown = {
    model,
    state,
    reply,
    focus,
    live,
    set,
    report,
    goTo: (changes) => (live ? () => set(changes) : undefined),
    visit: (name, changes) => () =>
      set({ page: "stop", stop: numberOf(model, name), ...(live && changes) }),
    explain: (kind, index, position = focus.position) =>
      live
        ? () => fetchWorking({ ...view, position }, kind, index).then(showWorking, report)
        : undefined,
  };
  byId("error").hidden = true;
  document.body.dataset.page = state.page;
  for (const panel of PANELS) panel(shown);
  drawChanges(shown, chosenOn(shown));
  drawTransport(shown);
}

/** @param {unknown} error */
function report(error) {
  pause();
  // A bad link leaves nothing on the page with which to mend it.
  const anyModel = new URLSearchParams(location.search);
  anyModel.delete("model");
  const message = error instanceof Error ? error.message : String(error);
  const isOtherModel = message.startsWith("This link is for the model");
  const way = isOtherModel
    ? html("a", { href: `?${anyModel}` }, "Open it with this explorer's model")
    : !shown && html("a", { href: "./" }, "Start afresh");
  show("error", `${message} `, way);
  if (!shown) show("stage");
  byId("error").hidden = false;
  document.body.ariaBusy = String(asking);
}

const app = { set, state: () => state, shown: () => shown };
document.body.classList.toggle("handout", Boolean(handout));
connectAppearance();
connectControls(app);
connectKeys(app);
connectTransport(app);
addEventListener("popstate", followLink);
followLink();
