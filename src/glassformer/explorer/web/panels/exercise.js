// The open exercise, above whichever page the student is on, and the list of them all.

import { answers, answersFile, record, rename, student, variantFor } from "../answers.js";
import { course } from "../course.js";
import { button, byId, html, show } from "../dom.js";
import { save } from "../draw/figure.js";
import { fetchExercise, viewOf } from "../source.js";
import { DEFAULTS } from "../state.js";
import { open } from "./dialogs.js";

/**
 * @import { App, Context, State } from "../types.js"
 * @typedef {object} Exercise
 * @property {string} id
 * @property {string} title
 * @property {string} question
 * @property {string[]} hints
 * @property {string} explanation
 * @property {"number" | "predict" | "find" | "goal"} kind
 * @property {string[]} choices
 * @property {Partial<State>} view
 * @property {Partial<State>} after How the view changes after an answer.
 * @typedef {{is_right: boolean, message: string}} Verdict
 */

/** @type {{id: string, variant: number, exercise?: Exercise, hints: number, verdict?: Verdict | "waiting"} | undefined} */
let current;

// A link that is written by hand may name an exercise and no view.
const linked = new URLSearchParams(location.search);
let isBare = linked.has("exercise") && !linked.has("prompt");

/** @param {string} id */
const variantOf = (id) =>
  variantFor(id, course.exercises.find((own) => own.id === id)?.variants ?? 1);

/** @type {(exercise: Exercise) => State} */
const startOf = ({ id, view }) => ({ ...DEFAULTS, ...view, exercise: id });

/** @type {(id: string, context: Context) => Promise<Exercise | undefined>} */
async function load(id, { attempt }) {
  const own = { id, variant: variantOf(id), hints: 0 };
  current = own;
  const request = () => fetchExercise({ id, variant: own.variant });
  const exercise = await attempt(request, () => current === own);
  if (current === own) current.exercise = exercise;
  return exercise;
}

/** @type {(id: string, context: Context) => Promise<void>} */
async function begin(id, context) {
  const exercise = await load(id, context);
  if (exercise) context.set(startOf(exercise));
}

/** @param {App} app */
export function connectExercises({ shown }) {
  byId("exercises").hidden = !course.exercises.length;
  byId("exercises").addEventListener("click", () => {
    const context = shown();
    if (context) showList(context);
  });
}

/** @param {Context} context */
function showList(context) {
  const given = answers();
  const items = course.exercises.map(({ id, title }) => {
    const mark = given[id] && (given[id].is_right ? "✓ right" : "✗ wrong");
    const click = () => begin(id, context);
    return html("li", {}, html("button", { click }, title, html("span", { class: "quiet" }, mark)));
  });
  /** @param {{currentTarget: HTMLInputElement}} event */
  function change({ currentTarget }) {
    rename(currentTarget.value);
    showList(context);
    context.set({ exercise: null });
  }
  const right = course.exercises.filter(({ id }) => given[id]?.is_right).length;
  const name = html("input", { value: student(), maxlength: 100, "data-key": "name", change });
  const download = () => save(answersFile(), `answers ${student()}`.trim().concat(".json"));
  open(
    course.title,
    html("label", { class: "student" }, "Your name", name),
    html(
      "p",
      { class: "quiet" },
      "Give it first: your name chooses your prompts and numbers, and each name has its own answers. They stay in this browser, and come back with the name.",
    ),
    html("form", { method: "dialog" }, html("ol", { class: "exercises" }, items)),
    html(
      "p",
      {},
      `${right} of ${items.length} are right. `,
      button({ click: download }, "Download my answers"),
    ),
  );
}

/** @param {Context} context */
export function drawExercise(context) {
  const { state, set } = context;
  const index = course.exercises.findIndex(({ id }) => id === state.exercise);
  if (!state.exercise || index < 0) return show("exercise");
  if (current?.id !== state.exercise || current.variant !== variantOf(state.exercise)) {
    const loaded = isBare ? begin(state.exercise, context) : load(state.exercise, context);
    loaded.then((exercise) => exercise && set({}, "exercise"));
  }
  isBare = false;
  const own = current;
  if (!own?.exercise) return show("exercise");
  const { id, title, question, hints, explanation, kind, choices, view, after } = own.exercise;
  const [start, earlier] = [startOf(own.exercise), answers()[id]];

  /** @param {string} answer */
  async function check(answer) {
    if (!own) return;
    own.verdict = "waiting";
    drawExercise(context);
    const isOwnView = kind === "goal" && state.model === view.model;
    const reached = viewOf(isOwnView ? state : start);
    const request = () => fetchExercise({ id, variant: own.variant, answer, view: reached });
    /** @type {Verdict | undefined} */
    const verdict = await context.attempt(request, () => current === own);
    own.verdict = verdict;
    // A prediction stands once it has been seen, and so does a right answer.
    if (verdict && !(earlier && (kind === "predict" || earlier.is_right))) {
      const [tries, { is_right }] = [(earlier?.tries ?? 0) + 1, verdict];
      record(id, { answer, is_right, tries, ...(kind === "goal" && { view: reached }) });
    }
    const isRevealed =
      verdict && (verdict.is_right || kind === "predict") && Object.keys(after).length;
    if (current === own) set(isRevealed ? { ...start, ...after } : {}, "exercise");
  }
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    const typed = new FormData(event.currentTarget).get("answer");
    check(event.submitter?.getAttribute("value") ?? String(typed ?? ""));
  }
  function hint() {
    if (own) own.hints += 1;
    drawExercise(context);
  }
  const field = { name: "answer", value: "", required: "", maxlength: 200, autocomplete: "off" };
  const input = html("input", {
    ...field,
    "aria-label": "Your answer",
    "data-key": `answer ${id}`,
  });
  const checker = html("button", { class: "primary", "data-key": "check" }, "Check");
  const offers = choices.map((value) => html("button", { value, "data-key": value }, value));
  const next = course.exercises[index + 1];
  const { verdict } = own;
  let news = earlier && `You have answered this, and were ${earlier.is_right ? "right" : "wrong"}.`;
  if (verdict === "waiting") news = "Checking…";
  else if (verdict?.is_right) news = `Right. ${verdict.message} ${explanation}`;
  else if (verdict) news = `Not ${kind === "goal" ? "yet" : "right"}. ${verdict.message}`;
  if (verdict && verdict !== "waiting" && earlier) {
    if (earlier.is_right && !verdict.is_right) news += " Your earlier, right answer counts.";
    if (!earlier.is_right && kind === "predict") {
      news += ` Your first answer counts${verdict.is_right ? ", and it was wrong" : ""}.`;
    }
  }
  const isVeiled = kind === "predict" && !earlier && !Object.keys(after).length;
  if (isVeiled) news ||= "The model's numbers are hidden until you have answered.";
  const naming = { "data-key": "naming", click: () => showList(context) };
  if (byId("exercise").dataset.id !== id) show("exercise"); // so that nothing typed is left
  byId("exercise").dataset.id = id;
  show(
    "exercise",
    html(
      "p",
      {},
      html("strong", {}, `${index + 1}. ${title}${/[.?!]$/.test(title) ? "" : "."} `),
      question,
    ),
    html(
      "div",
      { class: "quiet" },
      hints.slice(0, own.hints).map((text) => html("p", {}, `Hint: ${text}`)),
    ),
    html(
      "form",
      { submit, class: isVeiled && "veiling" },
      offers.length ? offers : [kind !== "goal" && input, checker],
      own.hints < hints.length && button({ "data-key": "hint", click: hint }, "Hint"),
      !student() && button(naming, "To hand this in, give your name first"),
      button({ "data-key": "restart", click: () => set(start) }, "Start over"),
      next && button({ "data-key": "next", click: () => begin(next.id, context) }, "Next exercise"),
      button({ "aria-label": "Close the exercise", click: () => set({ exercise: null }) }, "×"),
    ),
    html(
      "p",
      { role: "status", class: verdict !== "waiting" && verdict?.is_right ? "right" : "verdict" },
      news,
    ),
  );
}
