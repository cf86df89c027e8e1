// Runs bytecode.py in Pyodide, under Node, in the folder that has Pyodide and the wheels.
import fs from "node:fs";
import { loadPyodide } from "./pyodide.mjs";

const pyodide = await loadPyodide();
const extractDir = pyodide.runPython("import site; site.getsitepackages()[0]");
for (const name of fs.readdirSync(".").filter((name) => name.endsWith(".whl"))) {
  pyodide.unpackArchive(new Uint8Array(fs.readFileSync(name)), "zip", { extractDir });
}
pyodide.pyimport("glassformer.explorer.site.bytecode").write("/bytecode.zip", "/stdlib.zip");
fs.writeFileSync("bytecode.whl", pyodide.FS.readFile("/bytecode.zip"));
fs.writeFileSync("python_stdlib.zip", pyodide.FS.readFile("/stdlib.zip"));
