// In a notebook the page is in a frame, and widget.js carries its requests to the kernel.

const embedded = document.getElementById("notebook")?.textContent;

/** The query that a link would hold. @type {string | null} */
export const notebook = embedded ? JSON.parse(embedded) : null;

/** @type {Map<number, (answer: import("./site/host.js").Answer) => void>} */
const waiting = new Map();
let lastId = 0;

addEventListener("message", ({ source, data }) => {
  if (notebook === null || source !== parent) return;
  waiting.get(data.id)?.({ status: data.status, answer: JSON.parse(data.text) });
  waiting.delete(data.id);
});

/** @type {(route: string, body: object) => Promise<import("./site/host.js").Answer>} */
export function askKernel(route, body) {
  parent.postMessage({ id: ++lastId, route, body: JSON.stringify(body) }, "*");
  return new Promise((resolve) => waiting.set(lastId, resolve));
}
