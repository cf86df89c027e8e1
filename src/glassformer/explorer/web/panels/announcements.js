// Tells a screen reader what has changed: the page, the text, or the bars.

import { byId } from "../dom.js";
import { percent } from "../format.js";
import { indexIn, pagesOf } from "../order.js";

/** @import { Context } from "../types.js" */

/** @type {{page: string, added: number, bars: string} | undefined} */
let last;

/** @param {Context} context */
export function announce({ model, state, reply, live }) {
  const pages = pagesOf(model, live);
  const { title } = pages[indexIn(pages, state)];
  const page = state.page === "stop" ? `Stop ${state.stop}: ${title}.` : `Page: ${title}`;
  const leaders = reply.prediction.candidates.slice(0, 3).map(({ label, prob, chance }) => {
    const drawn = percent(chance) === percent(prob) ? "" : `, drawn ${percent(chance)} of the time`;
    return `${spoken(label)} ${percent(prob)}${drawn}`;
  });
  const bars = `Likeliest next${reply.is_approximate ? ", approximately" : ""}: ${leaders.join("; ")}.`;
  const added = state.added.length;
  const news = last && [
    page !== last.page && page,
    added > last.added && `Added ${spoken(reply.tokens[reply.tokens.length - 1])}.`,
    bars !== last.bars && state.page !== "learn" && bars, // which change all through a run
  ];
  if (news?.some(Boolean)) byId("news").textContent = news.filter(Boolean).join(" ");
  last = { page, added, bars };
}

/** @param {string} label */
const spoken = (label) => `“${label.replace(/^␣(?=.)/, "")}”`;
