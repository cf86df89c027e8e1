"""What a browser needs to run this package: Pyodide, some wheels, and the kernels as WebAssembly."""

import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from ...backends.trust import HASH_FILE
from ...support.errors import GlassformerError
from ...support.extras import require

PACKAGE = Path(__file__).parents[2]
# An installed package holds the kernels' source. A checkout has it at the top.
NATIVE = PACKAGE / "native" if (PACKAGE / "native").is_dir() else PACKAGE.parents[1] / "native"
WASM_FLAGS = [
    *("-target", "wasm32-wasi", "-std=c++20", "-O3", "-g0"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-exceptions", "-fno-stack-protector"),
    "-DGLASSFORMER_SET=baseline",
]
# Relaxed SIMD has a fused multiply-add. Safari lacks it, so backends/wasm.py chooses at load.
WASM_BUILDS = {"plain": "-mcpu=generic+simd128", "relaxed": "-mcpu=generic+simd128+relaxed_simd"}

# Each of npm's packages, with the files that are used of it.
_FROM_NPM = {
    "pyodide@314.0.8": (
        *("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm"),
        *("python_stdlib.zip", "pyodide-lock.json"),
    ),
    "@huggingface/tokenizers@0.2.0": ("dist/tokenizers.min.mjs",),
}
_PLATFORM = ("--platform", "pyemscripten_2026_0_wasm32", "--python-version", "3.14")
_WHEELS = (
    "annotated-types==0.8.0",
    "lazy-loader==0.6",
    "numpy==2.6.0",
    "pydantic==2.14.4",
    "pydantic-core==2.50.5",
    "sentencex==0.6.1",  # the last in pure Python
    "tqdm==4.70.2",
    "typing-extensions==4.16.0",
    "typing-inspection==0.4.5",
    "xxhash==4.1.0",
)
_UNUSED = re.compile(r"/(tests|f2py)/|_tests\.|\.(pyi|h|a)$")  # they would take a tab's memory
_PYODIDE_NOTICE = """\
This site holds Pyodide, with bytecode added, under the Mozilla Public License 2.0
(https://mozilla.org/MPL/2.0/). Its source is at https://github.com/pyodide/pyodide.
Pyodide holds CPython, under the Python Software Foundation License
(https://docs.python.org/3/license.html).
"""


def check_tools() -> None:
    require("ziglang", "site", "Building a site")
    if not find_spec("pip"):
        raise GlassformerError("Building a site needs pip. Run: python -m ensurepip")
    if not shutil.which("npm"):
        raise GlassformerError("Building a site needs npm, to fetch Pyodide. Install Node.js.")


def gather(work: Path, licences: Path) -> list[Path]:
    """The runtime's files, which are made in `work`. Their licences go to the other folder."""
    files = [*_from_npm(work, licences), *_wheels(work, licences)]
    (licences / "pyodide.txt").write_text(_PYODIDE_NOTICE, "ascii")
    own = distribution("glassformer").read_text("licenses/LICENSE")
    (licences / "glassformer.txt").write_text(own or "", "utf-8")
    files.append(_package(work, [_kernels(work, build) for build in WASM_BUILDS]))
    return [*files, _bytecode(work)]


def zig(*arguments: object, folder: Path) -> None:
    _run("compile the kernels", folder, sys.executable, "-m", "ziglang", *arguments)


def _from_npm(work: Path, licences: Path) -> list[Path]:
    files = []
    for package, wanted in _FROM_NPM.items():
        name = _run(f"fetch {package}", work, shutil.which("npm"), "pack", "--silent", package)
        with tarfile.open(work / name.strip()) as archive:
            for member in archive:
                path, content = member.name.removeprefix("package/"), archive.extractfile(member)
                if content and path in wanted:
                    files.append(work / Path(path).name)
                    files[-1].write_bytes(content.read())
                elif content and path == "LICENSE":
                    (licences / f"{Path(name).stem}.txt").write_bytes(content.read())
    return files


def _wheels(work: Path, licences: Path) -> list[Path]:
    download = ("-m", "pip", "download", "--no-deps", "--only-binary", ":all:", *_PLATFORM)
    _run("fetch the wheels", work, sys.executable, *download, *_WHEELS)
    wheels = sorted(work.glob("*.whl"))
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = (name for name in archive.namelist() if ".dist-info/licenses/" in name)
            text = b"\n\n".join(map(archive.read, names))
            used = {
                name: archive.read(name) for name in archive.namelist() if not _UNUSED.search(name)
            }
        _write_wheel(wheel, used)
        (licences / f"{wheel.name.partition('-')[0]}.txt").write_bytes(text)
    return wheels


def _kernels(work: Path, build: str) -> Path:
    """A side module for Pyodide, from which it takes only a few functions of the C library."""
    flags = (*WASM_FLAGS, "-fPIC", "-fvisibility=hidden", "-fno-threadsafe-statics")
    objects = []
    for source in ("kernels/table.cpp", "wasm/exports.cpp", "wasm/pool.cpp"):
        output = f"{Path(source).stem}.o"
        zig("c++", *flags, WASM_BUILDS[build], "-c", NATIVE / source, "-o", output, folder=work)
        objects.append(output)
    shared = ("--shared", "--experimental-pic", "--unresolved-symbols=import-dynamic")
    zig("wasm-ld", *shared, *objects, "-o", f"{build}.wasm", folder=work)
    return work / f"{build}.wasm"


def _package(work: Path, kernels: list[Path]) -> Path:
    """This package as a wheel."""
    sources = [path for kind in ("*.py", "__init__.pyi", "*.toml") for path in PACKAGE.rglob(kind)]
    paths = sorted([*sources, HASH_FILE])
    files = {path.relative_to(PACKAGE).as_posix(): path for path in paths}
    files["backends/_kernels.py"] = files.pop("backends/wasm.py")
    files |= {f"backends/{path.name}": path for path in kernels}
    contents = {f"glassformer/{name}": path.read_bytes() for name, path in files.items()}
    return _write_wheel(work / "glassformer.whl", contents)


def _write_wheel(path: Path, contents: dict[str, bytes]) -> Path:
    """Its files get no dates, so that its hash changes only with them."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return path


def _bytecode(work: Path) -> Path:
    """Compiled here by Pyodide's own Python, so that no visit has to wait for it."""
    script = shutil.copy(Path(__file__).with_name("bytecode.mjs"), work)
    _run("compile the bytecode", work, "node", Path(script).name)
    return work / "bytecode.whl"


def _run(purpose: str, folder: Path, *command: object) -> str:
    result = subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        said = result.stderr.strip()[-600:] or "Check the network."
        raise GlassformerError(f"Could not {purpose}. {said}")
    return result.stdout
