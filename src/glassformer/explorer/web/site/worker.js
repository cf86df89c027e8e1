// Runs the Python package under Pyodide, away from the page's thread.

import { bytesOf, download, isKept, keepOnly, noteGarbage, sizeOf } from "./download.js";

/** @import { Manifest, News } from "./host.js" */

/** @type {Promise<{pyodide: any, explorer: any, Tokenizer: any}> | undefined} */
let started;
let refining = Promise.resolve(); // requests wait for it, so that none is answered from half the low bytes
const RUN = "run"; // as in state.js. Its model needs no download
const RUNS = "/runs";
let keeping = Promise.resolve();
const PIECE_BYTES = 2 ** 22;
const PATIENCE_MS = 200; // between two looks at whether a long request is still wanted
const progress = { done: 0, total: 0, isStalled: false, isFetching: false };

/** @param {News} news */
const tell = (news) => postMessage(news);

addEventListener(
  "message",
  async ({ data: { manifest, load, refine, id, route, body, ticket } }) => {
    try {
      started ??= start(manifest);
      if (load === RUN) await started.then(() => tell({ model: RUN, stage: "exact" }));
      else if (load) await add(load, manifest);
      else if (refine) await addLowBytes(refine, get(manifest.lowBytes[refine]));
      else {
        const [{ explorer, pyodide }] = await Promise.all([started, refining]);
        tell({ id, reply: explorer.answer(route, body, watcher(ticket)) });
        keepRuns(pyodide.FS);
      }
    } catch (error) {
      // Of a Python traceback, only the line that names the exception.
      tell({
        id,
        model: refine,
        failure:
          String(error)
            .match(/^\S*Error\b.*/gm)
            ?.at(-1) ?? String(error),
      });
    }
  },
);

/**
 * A busy worker hears no message, and a static host cannot share memory with it. So a request comes
 * with the URL of a blob, which the page revokes when it no longer wants the answer.
 * @param {string} ticket
 */
function watcher(ticket) {
  let due = performance.now() + PATIENCE_MS;
  return () => {
    if (performance.now() < due) return true;
    due = performance.now() + PATIENCE_MS;
    const request = new XMLHttpRequest();
    try {
      request.open("GET", ticket, false);
      request.send();
      return true;
    } catch {
      return false;
    }
  };
}

/** Copies the runs' folder to the browser's database, or else from it. Without one, runs are not kept.
 * @param {any} FS */
function keepRuns(FS, isReading = false) {
  keeping = keeping.then(() => new Promise((done) => FS.syncfs(isReading, () => done())));
  return keeping;
}

/** @param {import("./download.js").Files} files */
function get(files) {
  if (progress.done === progress.total) Object.assign(progress, { done: 0, total: 0 });
  progress.total += sizeOf(Object.values(files).flat());
  tell({ progress });
  return download(files, (bytes, wasKept) => {
    progress.done += bytes;
    progress.isFetching ||= !wasKept;
    progress.isStalled = !bytes;
    tell({ progress });
  });
}

/** @param {Manifest} manifest */
async function start({ runtime, models, lowBytes, choices, translator, course }) {
  const everything = [runtime, ...Object.values(models), ...Object.values(lowBytes)];
  keepOnly(everything.flatMap((files) => Object.values(files).flat()));
  const files = await get(runtime);
  /** @param {string} name */
  const imported = (name) =>
    import(URL.createObjectURL(new Blob([files[name]], { type: "text/javascript" })));

  // Pyodide fetches its own files, so it is given those that have been checked, and no network.
  globalThis.fetch = async (url) =>
    new Response(files[String(url).replace(/.*\//, "")], {
      headers: { "Content-Type": "application/wasm" },
    });
  const pyodide = await (await imported("pyodide.mjs")).loadPyodide({
    indexURL: new URL(".", import.meta.url).href,
    createPyodideModule: (await imported("pyodide.asm.mjs")).default,
    stderr: console.warn,
  });
  const extractDir = pyodide.runPython("import site; site.getsitepackages()[0]");
  for (const [name, data] of Object.entries(files)) {
    if (name.endsWith(".whl")) pyodide.unpackArchive(await bytesOf(data), "zip", { extractDir });
  }
  const { Tokenizer } = await imported("tokenizers.min.mjs");
  const { Worker } = pyodide.pyimport("glassformer.explorer.site.worker");
  pyodide.FS.mkdirTree(RUNS);
  pyodide.FS.mount(pyodide.FS.filesystems.IDBFS, {}, RUNS);
  await keepRuns(pyodide.FS, true);
  const explorer = Worker(pyodide.toPy(choices), translator ?? undefined, course, RUNS);
  Object.assign(globalThis, { pyodide, explorer }); // for the browser's console
  return { pyodide, explorer, Tokenizer };
}

/** @type {(name: string, manifest: Manifest) => Promise<void>} */
async function add(name, manifest) {
  const lowBytes = manifest.lowBytes[name];
  // Those that were kept are checked meanwhile.
  const kept = lowBytes && (await isKept(lowBytes)) ? get(lowBytes) : undefined;
  const [files, python] = await Promise.all([get(manifest.models[name]), started]);
  if (!python) return;
  const splitterFor = (/** @type {string} */ pipeline) => {
    const tokenizer = new python.Tokenizer(JSON.parse(pipeline), {});
    return (/** @type {string} */ text) =>
      JSON.stringify(tokenizer.encode(JSON.parse(text), { add_special_tokens: false }).ids);
  };
  const { FS } = python.pyodide;
  const blobs = Object.entries(files).map(([name, data]) => ({ name, data }));
  FS.mkdirTree("/model");
  FS.mount(FS.filesystems.WORKERFS, { blobs }, "/model");
  python.explorer.add(name, "/model", splitterFor);
  FS.unmount("/model");
  noteGarbage(sizeOf(Object.values(manifest.models[name]).flat()));
  if (kept) await addLowBytes(name, kept);
  else tell({ model: name, stage: "rough" });
}

/** @type {(name: string, coming: ReturnType<typeof get>) => Promise<void>} */
async function addLowBytes(name, coming) {
  const [files, python] = await Promise.all([coming, started]);
  const [blob] = Object.values(files);
  refining = refining.then(async () => {
    for (let start = 0; start < blob.size; start += PIECE_BYTES) {
      const piece = await bytesOf(blob.slice(start, start + PIECE_BYTES));
      python?.explorer.add_low_bytes(name, start, piece);
    }
    python?.explorer.reopen(name);
  });
  await refining;
  tell({ model: name, stage: "exact" });
}
