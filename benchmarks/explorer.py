"""How soon the explorer's page is redrawn, in Chromium, beside a bare forward pass."""

import re
import time
from pathlib import Path
from statistics import median

import glassformer as gf
from glassformer.explorer.models import ModelList
from glassformer.explorer.replies import answer
from glassformer.explorer.scheduler import Priority
from glassformer.explorer.view import View
from glassformer.tour import STOPS
from tests.serving import chromium, running, settle

from .report import Setup, progress, table

# From an action to the first frame after its answer is on the page, in milliseconds.
TIMED = """async ([selector, value]) => {
  const target = document.querySelector(selector), start = performance.now();
  const kind = value === null ? "click" : target.matches("select") ? "change" : "input";
  if (value !== null) target.value = value;
  target.dispatchEvent(new Event(kind));
  await new Promise((done) => new MutationObserver(() => document.body.ariaBusy === "false" && done())
    .observe(document.body, { attributes: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  if (!document.querySelector("#error").hidden) throw new Error("the page shows an error");
  return performance.now() - start;
}"""
_BLOCK = "#path [data-key=Block]"


def run(setup: Setup) -> dict[str, str]:
    model, rows = gf.load(setup.model, threads=setup.threads), []
    arguments = ("explore", "--no-browser", "--model", setup.model, "--threads", setup.threads)
    with running(*arguments) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(server.url)
        settle(page)
        for length, repeats in ((20, setup.rounds), (1024, 1)):
            texts = texts_of(model, setup.text, length)
            bare, typed, moved = [], {}, {}
            for number, title in enumerate(["The map", *(stop.title for stop in STOPS)]):
                progress(f"explorer  {length} tokens  {title}")
                page.evaluate(TIMED, [f"#path [data-key={'Next' if number else 'map'}]", None])
                times = []
                for _ in range(repeats):
                    bare.append(bare_pass(model, text := next(texts)))
                    times.append(page.evaluate(TIMED, ["#prompt", text]))
                typed[title] = median(times)
                if page.locator(_BLOCK).count():
                    moved[title] = page.evaluate(TIMED, [_BLOCK, str(number % 12)])
            peak = peak_memory(server.pid)
            slowest = max(typed, key=typed.get)
            rows.append(
                [
                    f"{length:,}",
                    f"{median(bare):,.0f} ms",
                    f"{median(typed.values()):,.0f} ms",
                    f"{typed[slowest]:,.0f} ms ({slowest})",
                    f"{max(moved.values()):,.0f} ms",
                    str(_most_blocks_rerun(model, text)),
                    f"{peak / 1e6:,.0f} MB",
                ]
            )
    header = ["Tokens", "Bare pass", "New prompt, median page", "Slowest page"]
    return {
        "explorer": table([*header, "New layer, at most", "Blocks rerun", "Server's peak"], rows)
    }


def texts_of(model: gf.Model, ids: list[int], length: int):
    """Different texts of exactly this many tokens, so that none is answered from memory."""
    for start in range(0, len(ids) - length, 7):
        text = model.tokenizer.decode(ids[start : start + length])
        if len(model.tokenizer.encode(text)) == length:
            yield text


def bare_pass(model: gf.Model, text: str) -> float:
    start = time.perf_counter()
    model.logits(text)
    return 1000 * (time.perf_counter() - start)


def peak_memory(pid: int) -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def _most_blocks_rerun(model: gf.Model, text: str) -> int:
    models, most = ModelList.of([model]), 0
    for stop in range(1, len(STOPS) + 1):
        answer(models, view := View(prompt=text, stop=stop))
        lesson, _ = models.open().lessons[Priority.SHORT].open(view)
        for move in ({"layer": 7}, {"layer": 7, "head": 3}):
            before = lesson.blocks_rerun
            answer(models, view.model_copy(update=move))
            most = max(most, lesson.blocks_rerun - before)
    return most
