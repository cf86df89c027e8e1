"""The static site in Chromium, and its forward pass beside onnxruntime-web's."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

import glassformer as gf
from glassformer.tour import STOPS
from tests.serving import chromium, settle, static_host, wait_until_live

from .engines import converted_path
from .explorer import TIMED, peak_memory, texts_of
from .report import Setup, progress, ratio, table

ONNX_RUNTIME = "onnxruntime-web@1.31.1"
LENGTH, KL_POSITIONS = 20, 512

_OUR_PASS = """(ids) => {
  const start = performance.now();
  pyodide.runPython(`model.logits(${JSON.stringify(ids)}); None`);
  return performance.now() - start;
}"""
_PAIR_AND_ROUTE = f"""async (text) => {{
  const pair = () => document.querySelector("#pair")?.textContent, earlier = pair();
  const start = performance.now(), done = ({TIMED})(["#prompt", text]);
  while ([earlier, undefined].includes(pair())) await new Promise((go) => setTimeout(go, 20));
  return [performance.now() - start, await done];
}}"""
_OPEN_ONNX = """async () => {
  window.ort = await import("./ort.wasm.min.mjs");
  ort.env.wasm.numThreads = 1;
  window.session = await ort.InferenceSession.create("model.onnx");
}"""
_THEIR_PASS = """async (ids) => {
  const start = performance.now();
  const input = new ort.Tensor("int64", BigInt64Array.from(ids, BigInt), [1, ids.length]);
  const { logits } = await session.run({ ids: input });
  if (logits.dims[1] !== ids.length) throw new Error("some logits are missing");
  return performance.now() - start;
}"""


def run(setup: Setup) -> dict[str, str]:
    model = gf.load(setup.model)
    with tempfile.TemporaryDirectory() as work:
        site, peer, profile = (Path(work, name) for name in ("site", "peer", "profile"))
        build = [sys.executable, "-m", "glassformer", "site", "-o", site, "-m", setup.model]
        subprocess.run(build, check=True, stdout=sys.stderr)
        _write_peer(setup.model, peer)
        size = sum(path.stat().st_size for path in site.rglob("*") if path.is_file())
        with static_host(site) as host:
            with chromium(profile) as browser:
                page, _ = _visit(browser, host.url)
                rows = list(_tour(page, setup, model))
                rows.append(["KL divergence", f"{_divergence(page, model, setup.text):.0e} nats"])
            seconds = []
            for _ in range(setup.rounds):
                with chromium(profile) as browser:
                    seconds.append(_visit(browser, host.url)[1])
            with chromium(profile) as browser:
                passes = list(_passes(browser, host.url, peer, setup))
    rows = [
        ["The whole site", f"{size / 1e6:.0f} MB"],
        ["A second visit, until it is live", f"{median(seconds):.1f} s"],
        *rows,
    ]
    header = ["Tokens", "Glassformer", ONNX_RUNTIME.replace("@", " "), "As fast"]
    return {"site": table(["What", "Measured"], rows), "browser-engines": table(header, passes)}


def _visit(browser: Any, url: str) -> tuple[Any, float]:
    page = browser.new_page()
    page.set_default_timeout(300_000)
    page.set_viewport_size({"width": 1440, "height": 900})
    start = time.perf_counter()
    page.goto(url)
    wait_until_live(page)
    seconds = time.perf_counter() - start
    progress(f"site  live after {seconds:.1f} s")
    settle(page)
    page.workers[0].evaluate(
        "pyodide.globals.set('models', explorer.models); pyodide.runPython('[model] = models.values()')"
    )
    return page, seconds


def _tour(page: Any, setup: Setup, model: gf.Model) -> Iterator[list[str]]:
    texts = texts_of(model, setup.text, LENGTH)

    def typing(texts: Iterator[str]) -> float:
        times = [page.evaluate(TIMED, ["#prompt", next(texts)]) for _ in range(setup.rounds)]
        return median(times) / 1000

    yield [f"The map, for a new prompt of {LENGTH} tokens", f"{typing(texts):.2f} s"]
    for _ in STOPS:
        page.evaluate(TIMED, ["#path [data-key=Next]", None])
    tabs = (
        p
        for p in psutil.Process().children(recursive=True)
        if "--type=renderer" in str(p.cmdline())
    )
    yield [
        "Memory, by the end of the tour",
        f"{max(peak_memory(p.pid) for p in tabs) / 1e6:,.0f} MB",
    ]
    page.evaluate(TIMED, ["#path [data-key=why]", None])
    paired = (text for text in texts if gf.lens.why(model, text).contrast)  # others end sooner
    times = [page.evaluate(_PAIR_AND_ROUTE, next(paired)) for _ in range(setup.rounds)]
    pair, route = (f"{median(own) / 1000:.1f} s" for own in zip(*times, strict=True))
    yield [f"Why's pair, for a new prompt of {LENGTH} tokens", pair]
    yield ["And with its route", route]


def _divergence(page: Any, model: gf.Model, text: list[int]) -> float:
    """The mean over positions, from float32 on this machine to the logits in the browser."""
    python, total = page.workers[0].evaluate, 0.0
    python(f"pyodide.runPython('logits = model.logits({text[:KL_POSITIONS]})')")
    for row, exact in enumerate(model.logits(text[:KL_POSITIONS])):
        shipped = bytes.fromhex(python(f"pyodide.runPython('logits[{row}].tobytes().hex()')"))
        p, q = (
            x - np.logaddexp.reduce(x, dtype=float) for x in (exact, np.frombuffer(shipped, "f4"))
        )
        total += np.exp(p) @ (p - q)
    return total / KL_POSITIONS


def _passes(browser: Any, url: str, peer: Path, setup: Setup) -> Iterator[list[str]]:
    ours = _visit(browser, url)[0].workers[0]
    with static_host(peer) as host:
        theirs = browser.new_page()
        theirs.goto(host.url)
        theirs.evaluate(_OPEN_ONNX)
    for length in (1, 5, LENGTH, 100):
        ids = setup.text[:length]
        turns = [
            (ours.evaluate(_OUR_PASS, ids), theirs.evaluate(_THEIR_PASS, ids))
            for _ in range(3 + 2 * setup.rounds)
        ]
        own, other = zip(*turns[3:], strict=True)  # the browser optimizes both at first
        yield [str(length), f"{median(own):.0f} ms", f"{median(other):.0f} ms", ratio(other, own)]


def _write_peer(model: str, folder: Path) -> None:
    folder.mkdir()
    (folder / "index.html").touch()
    pack = ["npm", "pack", "--silent", ONNX_RUNTIME]
    name = subprocess.run(pack, cwd=folder, check=True, capture_output=True, text=True).stdout
    with tarfile.open(folder / name.strip()) as archive:
        for file in (
            "ort.wasm.min.mjs",
            "ort-wasm-simd-threaded.mjs",
            "ort-wasm-simd-threaded.wasm",
        ):
            (folder / file).write_bytes(archive.extractfile(f"package/dist/{file}").read())
    exported = converted_path(model, "onnx")
    if not exported.exists():
        subprocess.run(
            [sys.executable, "-m", "benchmarks.engines.onnx", model, exported], check=True
        )
    shutil.copyfile(exported, folder / "model.onnx")
