// The line that says how far a site's model has come.

import { button, byId, html, show } from "../dom.js";
import { shortName } from "../format.js";
import { RUN } from "../state.js";

/** @typedef {{done: number, total: number, isStalled: boolean, isFetching: boolean}} Progress */

const APPROXIMATE = "The weights have 8 bits so far, so the numbers are approximate.";

/** @param {number} bytes */
const megabytes = (bytes) => Math.round(bytes / 1e6);

/** @type {(state: string, ...content: import("../dom.js").Child[]) => void} */
function tell(state, ...content) {
  byId("status").dataset.state = state;
  show("status", ...content);
}

/**
 * @param {Progress} progress
 * @param {string[]} absent The models that cannot run yet. With none, low bytes are arriving.
 */
export function showProgress({ done, total, isStalled, isFetching }, absent) {
  const [names, amount] = [
    absent.map((name) => (name === RUN ? "the trainer" : shortName(name))),
    `${megabytes(done)} of ${megabytes(total)} MB`,
  ];
  const step =
    isFetching && done < total ? `Downloading ${names}: ${amount}.` : `Starting ${names}…`;
  tell(
    absent.length ? "loading" : "refining",
    html("progress", { value: done, max: total, "aria-label": "Download" }),
    absent.length ? step : `${APPROXIMATE} Downloading the rest: ${amount}.`,
    isStalled && " A part failed or was damaged, and will be tried again.",
  );
}

/** @type {(bytes: number, click: () => void) => void} */
export const offerLowBytes = (bytes, click) =>
  tell("offer", APPROXIMATE, button({ click }, `Download the rest: ${megabytes(bytes)} MB`));

/** @param {boolean} isExact */
export function showLive(isExact) {
  const rounding = isExact ? "" : ", with weights rounded to 8 bits";
  tell("live", `It runs in your browser${rounding}. Your text stays here.`);
}

/** @param {string} message */
export const showFailure = (message) => tell("failed", message);
