// Fetches large files in parts. Each part is checked by its hash, and kept for the next visit.

/**
 * @typedef {{url: string, size: number, hash: string}} Part
 * @typedef {Record<string, Part[]>} Files
 */

const AT_ONCE = 4;
const RETRY_MS = 3000;
const MOST_GARBAGE = 12e6; // bytes
let sinceCollection = 0;
const ROOT = new URL("..", import.meta.url);
const fromHost = fetch.bind(globalThis); // worker.js lends Pyodide another

// There is none on plain HTTP, or in some private windows. The download is then not kept.
const store = globalThis.caches?.open(`glassformer parts ${ROOT}`).catch(() => undefined);

/** @param {Part[]} parts */
export const sizeOf = (parts) => parts.reduce((sum, { size }) => sum + size, 0);

/**
 * @param {Files} files
 * @param {(bytes: number, wasKept?: boolean) => void} report Is told of each part's size, or of 0
 *   after a failed try.
 * @returns {Promise<Record<string, Blob>>} These lie on the disk, and take none of the tab's memory.
 */
export async function download(files, report) {
  /** @type {Map<Part, Blob>} */
  const arrived = new Map();
  const waiting = Object.values(files).flat();
  async function work() {
    for (let part = waiting.shift(); part; part = waiting.shift()) {
      const kept = await stored(part);
      arrived.set(part, kept ?? (await fetched(part, report)));
      report(part.size, Boolean(kept));
    }
  }
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  /** @param {Part[]} parts */
  const joined = (parts) => new Blob(parts.map((part) => arrived.get(part) ?? ""));
  return Object.fromEntries(Object.entries(files).map(([name, parts]) => [name, joined(parts)]));
}

/** @param {Files} files */
export async function isKept(files) {
  const kept = (await (await store)?.keys())?.map(({ url }) => url) ?? [];
  const parts = Object.values(files).flat();
  return parts.every(({ url }) => kept.includes(new URL(url, ROOT).href));
}

/**
 * A browser keeps its own copy of what it reads until it collects garbage, which would come too late
 * to lower the tab's peak memory. A large buffer brings that on, and takes no memory while untouched.
 * @param {number} bytes
 */
export function noteGarbage(bytes) {
  sinceCollection += bytes;
  if (sinceCollection < MOST_GARBAGE) return;
  sinceCollection = 0;
  new ArrayBuffer(2 ** 27);
}

/** @param {Blob} blob */
export async function bytesOf(blob) {
  noteGarbage(blob.size);
  return new Uint8Array(await blob.arrayBuffer());
}

/** Forgets the parts of an earlier build.
 * @param {Part[]} parts */
export async function keepOnly(parts) {
  const [cache, wanted] = [await store, parts.map(({ url }) => new URL(url, ROOT).href)];
  for (const request of (await cache?.keys()) ?? []) {
    if (!wanted.includes(request.url)) await cache?.delete(request);
  }
}

/** @param {Part} part */
async function stored({ url, hash }) {
  const response = await (await store)?.match(new URL(url, ROOT));
  const blob = await response?.blob().catch(() => undefined);
  const data = blob && (await bytesOf(blob).catch(() => undefined));
  if (!data) return undefined;
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  return btoa(String.fromCharCode(...digest)) === hash ? blob : undefined;
}

/** @type {(part: Part, report: (bytes: number) => void) => Promise<Blob>} */
async function fetched({ url, hash }, report) {
  const [address, cache] = [new URL(url, ROOT), await store];
  for (let tries = 0; ; tries += 1) {
    try {
      const mode = cache || tries ? "no-store" : "default";
      const response = await fromHost(address, { integrity: `sha256-${hash}`, cache: mode });
      const blob = await response.blob();
      noteGarbage(blob.size);
      await cache?.put(address, new Response(blob)).catch(() => {}); // the disk may be full
      return (await (await cache?.match(address))?.blob()) ?? blob;
    } catch {
      if (await isGone(address)) throw new Error("The site has changed. Reload this page.");
      report(0);
      await new Promise((done) => setTimeout(done, RETRY_MS));
    }
  }
}

/** Some hosts answer for a missing file with the front page.
 * @param {URL} address */
async function isGone(address) {
  const response = await fromHost(address, { method: "HEAD", cache: "no-store" }).catch(() => {});
  const isPage = response?.ok && response.headers.get("Content-Type")?.includes("html");
  return isPage || response?.status === 404;
}
