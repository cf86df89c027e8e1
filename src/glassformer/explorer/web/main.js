// Holds the state, asks for its view, and hands the answer to the panels.

import { course, twinOf } from "./course.js";
import { button, byId, html, show, whileNotPressing } from "./dom.js";
import { numberOf } from "./order.js";
import { stopTraining } from "./pages/learn.js";
import { announce } from "./panels/announcements.js";
import { connectAppearance, drawAppearance, NARROW } from "./panels/appearance.js";
import { drawCandidates } from "./panels/candidates.js";
import { drawChanges } from "./panels/changes.js";
import { connectControls, drawControls } from "./panels/controls.js";
import { showWorking } from "./panels/dialogs.js";
import { connectExercises, drawExercise } from "./panels/exercise.js";
import { connectKeys } from "./panels/keys.js";
import { drawMinimap } from "./panels/minimap.js";
import { drawModels } from "./panels/models.js";
import { drawPath } from "./panels/path.js";
import { chosenOn, drawStage } from "./panels/stage.js";
import { drawTokens } from "./panels/tokens.js";
import { connectTransport, drawTransport, pause } from "./panels/transport.js";
import { retrying, retryNow, Unavailable } from "./retry.js";
import {
  fetchCourse,
  fetchOutline,
  fetchView,
  fetchWorking,
  handout,
  isPartial,
} from "./source.js";
import { DEFAULTS, FRESH, linkTo, RUN, readState, withoutPositions, writeState } from "./state.js";

/** @import { App, Context, Reply, State, Sum } from "./types.js" */

const PANELS = [
  drawModels,
  drawTokens,
  drawMinimap,
  drawPath,
  drawExercise,
  drawStage,
  drawCandidates,
];

let state = DEFAULTS;
let asking = false;
let visit = new AbortController(); // of a page. Leaving it ends what it still waits for
let clicks = 0; // on numbers. Only the last opens its arithmetic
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
  const { page, stop, present, embed } = linked;
  lastGesture = undefined;
  pause();
  enter(
    handout ? { ...DEFAULTS, prompt: handout.prompt, page, stop, present, embed } : linked,
    false,
  );
}

/** @type {(next: State, isNewEntry: boolean) => void} */
function enter(next, isNewEntry) {
  if (next.page !== state.page) {
    visit.abort();
    visit = new AbortController();
    stopTraining();
  }
  const twin = next.prompt === shown?.model.prompt ? shown.model.twin : undefined;
  const other = next.other ?? twin ?? twinOf(next.prompt);
  state = next.page === "compare" ? { ...next, other } : next;
  writeState(state, isNewEntry);
  document.body.classList.toggle("turning", Boolean(shown) && shown?.state.page !== state.page);
  drawControls(state);
  drawAppearance(state);
  retryNow();
  refresh();
}

/** @type {Context["attempt"]} */
async function attempt(request, isWanted) {
  let hasFailed = false;
  const answer = await retrying(request, isWanted, (error) => {
    hasFailed = true;
    report(error);
  });
  if (hasFailed && answer !== undefined) byId("error").hidden = true;
  return answer;
}

// One view is asked for at a time. If the state has moved on when it returns, its reply is dropped.
async function refresh() {
  document.body.ariaBusy = "true";
  if (asking) return;
  asking = true;
  for (let asked; asked !== state; ) {
    asked = state;
    const isWanted = () => asked === state;
    const mayLackRun = state.page === "learn" && state.model !== RUN;
    if (!handout && (state.model === null || mayLackRun)) {
      const outline = await attempt(() => fetchOutline(state.model), isWanted);
      if (!outline) continue;
      if (mayLackRun && !outline.has_curve) enter({ ...state, ...FRESH, model: RUN }, false);
      else if (state.model === null) enter({ ...state, model: outline.choice ?? "" }, false);
      if (!isWanted()) continue;
    }
    // A partial reply is Why's pair without its route, or a run that has further to go.
    for (let quick = true; ; quick = false) {
      const reply = await attempt(() => fetchView(state, visit.signal, quick), isWanted);
      await whileNotPressing();
      if (!reply || !isWanted()) break;
      draw(reply);
      if (!isPartial(reply)) break;
    }
    const own = state.page === "learn" && !state.prompt && isWanted() && shown?.model.prompt;
    if (own && shown?.state === state) enter({ ...state, prompt: own }, false);
  }
  asking = false;
  document.body.ariaBusy = "false";
}

/** @type {(view: State, kind: Sum, index: number, position: number) => Promise<void>} */
async function explain(view, kind, index, position) {
  const [click, now] = [++clicks, state];
  const request = () => fetchWorking({ ...view, position }, kind, index);
  const working = await attempt(request, () => click === clicks && state === now);
  if (working) showWorking(working);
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
    attempt,
    goTo: (changes) => (live ? () => set(changes) : undefined),
    visit: (name, changes) => () =>
      set({ page: "stop", stop: numberOf(model, name), ...(live && changes) }),
    explain: (kind, index, position = focus.position) =>
      live ? () => explain(view, kind, index, position) : undefined,
  };
  byId("error").hidden = true;
  document.body.dataset.page = state.page;
  document.body.classList.remove("turning");
  document.body.classList.toggle("approximate", Boolean(reply.is_approximate));
  announce(shown);
  for (const panel of PANELS) panel(shown);
  drawChanges(shown, chosenOn(shown));
  drawTransport(shown);
}

/** @param {unknown} error */
function report(error) {
  pause();
  if (!(error instanceof Unavailable)) stopTraining();
  const message = error instanceof Error ? error.message : String(error);
  show("error", `${message} `, wayOut(message));
  if (!shown) show("stage");
  byId("error").hidden = false;
  document.body.ariaBusy = String(asking && !(error instanceof Unavailable));
}

/** A bad link leaves nothing on the page with which to mend it.
 * @param {string} message */
function wayOut(message) {
  if (message.startsWith("This link is for the model")) {
    // Its token ids and the numbers of its parts would mean other things here.
    const parts = { changes: [], layer: null, head: null, neuron: null };
    const href = linkTo({ ...state, ...withoutPositions(state), ...parts, added: [], model: null });
    return html("a", { href }, "Open its text with this explorer's model");
  }
  if (message.startsWith("That needs the model") && state.model !== RUN) {
    const page = state.page === "stop" ? "stop" : "map";
    const click = () => set({ ...DEFAULTS, prompt: course.prompt, page, stop: state.stop });
    return button({ click }, "Back to the prepared tour");
  }
  if (state.model === RUN && state.run !== DEFAULTS.run) {
    const click = () => set({ ...FRESH, page: "learn", run: DEFAULTS.run, step: 0, against: null });
    return button({ click }, "Back to the copying task");
  }
  return !shown && html("a", { href: "./" }, "Start afresh");
}

const app = { set, state: () => state, shown: () => shown };
document.body.classList.toggle("handout", Boolean(handout));
connectAppearance(app);
connectControls(app);
connectKeys(app);
connectTransport(app);
if (!handout) Object.assign(course, await attempt(fetchCourse, () => true));
connectExercises(app);
const redraw = () => enter({ ...state }, false);
addEventListener("glassformer-exact", redraw);
NARROW.addEventListener("change", redraw);
addEventListener("popstate", followLink);
followLink();
