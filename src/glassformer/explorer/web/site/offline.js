// A service worker, which keeps the page's small files so that it opens with no network.

/** @type {string[]} */
const FILES = []; // filled in when a site is built

/** @type {any} */
const worker = self;
const { scope } = worker.registration;
const PATIENCE_MS = 3000; // before a kept file stands in for a host that does not answer
const RESPITE_MS = 30_000; // for which the host is then left alone, so that a page waits only once
let downUntil = 0;

const kept = () => caches.open(`glassformer page ${scope}`);

worker.addEventListener("install", (/** @type {any} */ event) => {
  const requests = FILES.map((file) => new Request(file, { cache: "no-cache" }));
  event.waitUntil(kept().then((cache) => cache.addAll(requests)));
  worker.skipWaiting();
});

// The host is asked without the link's query, which holds the visitor's text.
worker.addEventListener("fetch", (/** @type {any} */ event) => {
  const url = event.request.url.split(/[?#]/)[0];
  const file = url.slice(scope.length) || "index.html";
  if (!url.startsWith(scope) || !FILES.includes(file)) return;
  event.respondWith(freshOrKept(url, file).then(unredirected));
});

/** @type {(url: string, file: string) => Promise<Response>} */
async function freshOrKept(url, file) {
  const copy = await (await kept()).match(file);
  if (copy && Date.now() < downUntil) return copy;
  const fresh = fetch(url, { cache: "no-cache" });
  if (!copy) return fresh;
  /** @type {Promise<undefined>} */
  const timeout = new Promise((giveUp) => setTimeout(giveUp, PATIENCE_MS));
  const response = await Promise.race([fresh.catch(() => undefined), timeout]);
  if (!response) downUntil = Date.now() + RESPITE_MS;
  return response?.ok ? response : copy;
}

/** Some hosts redirect index.html to its folder, and a browser opens no page from such a response.
 * @param {Response} response */
function unredirected(response) {
  return response.redirected ? new Response(response.body, response) : response;
}
