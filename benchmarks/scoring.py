"""The SAP sentences beside minicons, and peak memory as a corpus grows."""

import csv
import json
import tempfile
import time
from pathlib import Path
from statistics import median

from .launching import launch
from .report import Setup, progress, ratio, table
from .workers import Entrant, Worker


def run(setup: Setup) -> dict[str, str]:
    with (setup.data / "sap/items_ClassicGP.pivot.csv").open(encoding="utf-8") as file:
        sentences = [row["Sentence"] for row in csv.DictReader(file)]
    return {"surprisal": _speed(setup, sentences), "corpus": _memory(setup, sentences)}


def _speed(setup: Setup, sentences: list[str]) -> str:
    ours, theirs = [], []
    with (
        Worker(Entrant("", "glassformer", "f32"), setup.model, setup.threads) as glassformer,
        Worker(Entrant("", "minicons", "f32"), setup.model, setup.threads) as peer,
    ):
        batch = min((8, 16, 48, 144), key=lambda size: peer.call(_timed, sentences, size)[0])
        for _ in range(setup.rounds):
            a, our_totals = glassformer.call(_timed, sentences)
            b, their_totals = peer.call(_timed, sentences, batch)
            progress(f"surprisal  {a:.1f} s against {b:.1f} s")
            ours.append(a)
            theirs.append(b)
    difference = max(abs(a - b) for a, b in zip(our_totals, their_totals, strict=True))
    header = ["Glassformer f32", f"minicons, at its best batch size ({batch})", "Share of its time"]
    row = [f"{median(ours):.1f} s", f"{median(theirs):.1f} s", ratio(ours, theirs)]
    return table([*header, "Largest difference, nats"], [[*row, f"{difference:.4f}"]])


def _timed(engine, *arguments) -> tuple[float, list[float]]:
    start = time.perf_counter()
    totals = engine.surprisal(*arguments)
    return time.perf_counter() - start, totals


def _memory(setup: Setup, sentences: list[str]) -> str:
    def peak(command: str, copies: int) -> int:
        texts = (f"{copy}. {sentence}" for copy in range(copies) for sentence in sentences)
        corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        flags = ["--model", setup.model, "--threads", str(setup.threads)]
        return launch(["-m", "glassformer", command, str(corpus), *flags])[1]

    with tempfile.TemporaryDirectory() as folder:
        corpus, rows = Path(folder, "corpus.jsonl"), []
        for command in ("surprisal", "perplexity"):
            once, tenfold = peak(command, 1), peak(command, 10)
            sizes = (f"{size / 1e6:.0f} MB" for size in (once, tenfold))
            rows.append([f"`{command}`", *sizes, f"**{tenfold / once:.2f}x**"])
    return table(["Command", "Peak, 144 texts", "Peak, 1,440 different texts", "Ratio"], rows)
