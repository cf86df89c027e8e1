"""Minimal pairs with BERT beside minicons, and peak memory with layers and vectors."""

import csv
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from .launching import launch
from .report import Setup, progress, ratio, table
from .workers import Entrant, Worker

BERT = "google-bert/bert-base-cased"


def run(setup: Setup) -> dict[str, str]:
    return {"masked": _speed(setup), "inside_memory": _memory(setup)}


def _pairs(setup: Setup) -> list[tuple[str, str]]:
    def sentence(item: dict, name: str) -> str:
        (condition,) = (own for own in item["conditions"] if own["condition_name"] == name)
        return " ".join(region["content"].strip() for region in condition["regions"])

    items = json.loads((setup.data / "syntaxgym/number_prep.json").read_text("utf-8"))["items"]
    return [
        (sentence(item, f"match_{number}"), sentence(item, f"mismatch_{number}"))
        for item in items
        for number in ("sing", "plural")
    ]


def _speed(setup: Setup) -> str:
    pairs = _pairs(setup)
    entrants = [
        Entrant("minicons", "minicons_masked", "f32"),
        *(Entrant(f"Glassformer {own}", "glassformer_masked", own) for own in ("f32", "int8")),
    ]
    seconds, totals = {entrant: [] for entrant in entrants}, {}
    with ExitStack() as stack:
        peer, *ours = (stack.enter_context(Worker(e, BERT, setup.threads)) for e in entrants)
        batch = min((1, 4, 16, 76), key=lambda size: peer.call(_timed, pairs, size)[0])
        for _ in range(setup.rounds):
            results = [peer.call(_timed, pairs, batch), *(own.call(_timed, pairs) for own in ours)]
            for entrant, (taken, totals[entrant]) in zip(entrants, results, strict=True):
                progress(f"{entrant.name}  {taken:.1f} s")
                seconds[entrant].append(taken)
    theirs = entrants[0]
    rows = [
        [f"minicons, at its best batch size ({batch})", f"{median(seconds[theirs]):.1f} s", "", ""]
    ]
    for own in entrants[1:]:
        gap = max(abs(a - b) for a, b in zip(totals[own], totals[theirs], strict=True))
        share = ratio(seconds[own], seconds[theirs])
        rows.append([own.name, f"{median(seconds[own]):.1f} s", share, f"{gap:.4f}"])
    return table(["Engine", "Time", "Share of its time", "Largest difference, nats"], rows)


def _timed(engine, *arguments) -> tuple[float, list[float]]:
    start = time.perf_counter()
    totals = engine.pairs(*arguments)
    return time.perf_counter() - start, totals


def _memory(setup: Setup) -> str:
    words = (setup.data / "wikitext2-test.txt").read_text("utf-8").split()

    def peak(rows: int, flags: list[str]) -> int:
        with source.open("w", encoding="utf-8", newline="") as file:
            cells = ((index // 10, word) for index, word in enumerate(words[:rows]))
            csv.writer(file).writerows([("item", "word"), *cells])
        command = ["-m", "glassformer", "surprisal", str(source), "--group-by", "item", *flags]
        output = ["-o", str(source.with_name("out.csv")), "--threads", str(setup.threads)]
        return launch([*command, *output], prints=False)[1]

    vectors = ["--vectors", "blocks.5.resid_post"]
    distilbert = ["-m", "distilbert/distilbert-base-uncased"]
    with tempfile.TemporaryDirectory() as folder:
        source, rows = Path(folder, "words.csv"), []
        for flags in ([], ["--layers", "all"], vectors, [*distilbert, *vectors]):
            few, many = peak(1000, flags), peak(10_000, flags)
            sizes = (f"{size / 1e6:.0f} MB" for size in (few, many))
            rows.append(
                [f"`{' '.join(flags)}`" if flags else "None", *sizes, f"**{many / few:.2f}x**"]
            )
    return table(["Flags", "Peak, 1,000 rows", "Peak, 10,000 rows", "Ratio"], rows)
