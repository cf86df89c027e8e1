// Runs the Python package under Pyodide, away from the page's thread.

import { download, free, keepOnly, sizeOf } from "./download.js";

/** @import { Manifest, News } from "./host.js" */

/** @type {Promise<{pyodide: any, explorer: any, Tokenizer: any}> | undefined} */
let started;
const progress = { done: 0, total: 0, isStalled: false, isFetching: false };

/** @param {News} news */
const tell = (news) => postMessage(news);

addEventListener("message", async ({ data: { manifest, load, id, route, body } }) => {
  try {
    started ??= start(manifest);
    if (load) await add(load, manifest);
    else tell({ id, reply: (await started).explorer.answer(route, body) });
  } catch (error) {
    // Of a Python traceback, only the line that names the exception.
    tell({
      id,
      failure:
        String(error)
          .match(/^\S*Error\b.*/gm)
          ?.at(-1) ?? String(error),
    });
  }
});

/** @param {import("./download.js").Files} files */
function get(files) {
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
async function start({ runtime, models, choices, translator }) {
  keepOnly([runtime, ...Object.values(models)].flatMap((files) => Object.values(files).flat()));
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
    if (name.endsWith(".whl")) pyodide.unpackArchive(data, "zip", { extractDir });
  }
  const { Tokenizer } = await imported("tokenizers.min.mjs");
  for (const name of Object.keys(files)) delete files[name];
  const { Worker } = pyodide.pyimport("glassformer.explorer.site.worker");
  const explorer = Worker(pyodide.toPy(choices), translator ?? undefined);
  Object.assign(globalThis, { pyodide, explorer }); // for the browser's console
  return { pyodide, explorer, Tokenizer };
}

/** @type {(name: string, manifest: Manifest) => Promise<void>} */
async function add(name, { models }) {
  const [files, python] = await Promise.all([get(models[name]), started]);
  if (!python) return;
  const { pyodide, explorer, Tokenizer } = python;
  pyodide.FS.mkdir("/model");
  for (const [file, data] of Object.entries(files)) {
    pyodide.FS.writeFile(`/model/${file}`, data, { canOwn: true });
  }
  const splitterFor = (/** @type {string} */ pipeline) => {
    const tokenizer = new Tokenizer(JSON.parse(pipeline), {});
    return (/** @type {string} */ text) =>
      JSON.stringify(tokenizer.encode(JSON.parse(text), { add_special_tokens: false }).ids);
  };
  explorer.add("/model", splitterFor, (/** @type {string} */ file) => free(files[file].buffer));
  tell({ loaded: name });
}
