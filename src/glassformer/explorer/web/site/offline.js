// A service worker, which keeps the page's small files so that it opens with no network.

/** @type {string[]} */
const FILES = []; // filled in when a site is built

/** @type {any} */
const worker = self;
const { scope } = worker.registration;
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
  const stored = async () => (await (await kept()).match(file)) ?? Response.error();
  event.respondWith(fetch(url, { cache: "no-cache" }).catch(stored));
});
