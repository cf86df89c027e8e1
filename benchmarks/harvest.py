"""Harvesting block 3 beside scoring the same windows, and its peak memory as the corpus grows."""

import tempfile
import time
from pathlib import Path
from statistics import median

import glassformer as gf

from .launching import launch
from .report import Setup, progress, ratio, table

TAP, WINDOW, CHARACTERS = "blocks.3.mlp.post", 128, 25_000


def run(setup: Setup) -> dict[str, str]:
    corpus = (setup.data / "wikitext2-test.txt").read_text("utf-8")
    small, large = (_peak(setup, corpus[: n * CHARACTERS]) for n in (1, 10))
    model, text = gf.load(setup.model, threads=setup.threads), corpus[:CHARACTERS]
    harvests, scorings = [], []
    for _ in range(setup.rounds):
        start = time.perf_counter()
        gf.lens.top_examples(model, text, TAP, window=WINDOW, progress=False)
        middle = time.perf_counter()
        gf.perplexity(model, text, window=WINDOW, stride=WINDOW, bos=True)
        harvests.append(middle - start)
        scorings.append(time.perf_counter() - middle)
        progress(f"harvest  {harvests[-1]:.1f} s against {scorings[-1]:.1f} s")
    header = ["Harvesting", "Scoring", "Share of its time", "Peak", "With ten times the text"]
    row = [f"{median(harvests):.1f} s", f"{median(scorings):.1f} s", ratio(harvests, scorings)]
    row += [f"{small / 1e6:.0f} MB", f"**{large / small:.2f}x**"]
    return {"harvest": table(header, [row])}


def _peak(setup: Setup, text: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        corpus.write_text(text, encoding="utf-8")
        flags = [
            "--tap",
            TAP,
            "-o",
            f"{folder}/out",
            "-m",
            setup.model,
            f"--threads={setup.threads}",
        ]
        return launch(["-m", "glassformer", "harvest", str(corpus), *flags])[1]
