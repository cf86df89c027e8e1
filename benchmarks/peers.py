"""Speed and fidelity beside transformers, CTranslate2 and llama.cpp, which take turns."""

import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from . import jobs
from .chart import draw
from .report import Setup, progress, ratio, table
from .workers import Entrant, Worker

OURS = {p: Entrant(f"Glassformer {p}", "glassformer", p) for p in ("f32", "f16", "int8")}
LLAMA = {
    precision: Entrant(f"llama.cpp {name}", "llamacpp", precision)
    for precision, name in (("f32", "f32"), ("f16", "F16"), ("int8", "Q8_0"))
}
CT2 = {p: Entrant(f"CTranslate2 {p}", "ctranslate2", p) for p in ("f32", "int8")}
TRANSFORMERS = Entrant("transformers f32", "transformers", "f32")

# Rivals stand next to each other, so that their turns are close in time.
F32_PEERS = [LLAMA["f32"], CT2["f32"], TRANSFORMERS]
F32 = [LLAMA["f32"], OURS["f32"], CT2["f32"], TRANSFORMERS]
ALL = [*F32, OURS["f16"], LLAMA["f16"], OURS["int8"], LLAMA["int8"], CT2["int8"]]
JOBS = {
    "Decode": (jobs.decode, ALL),
    "Decode near 1,000": (
        jobs.decode_late,
        [e for e in ALL if e.module in ("glassformer", "llamacpp")],
    ),
    "Prefill 512": (jobs.prefill, ALL),
    "Score 512": (jobs.score, [*F32, OURS["f16"], OURS["int8"]]),
    "Decode 16 at once": (jobs.decode_16, [OURS["f32"], CT2["f32"], OURS["int8"]]),
}
RACES = [
    ("Decode", "f32", F32_PEERS),
    ("Decode", "f16", [LLAMA["f16"]]),
    ("Decode", "int8", [LLAMA["int8"]]),
    ("Prefill 512", "f32", F32_PEERS),
    ("Prefill 512", "int8", [LLAMA["int8"]]),
    ("Score 512", "f32", F32_PEERS),
    ("Decode 16 at once", "f32", [CT2["f32"]]),
]
WINDOWS, WINDOW = 4, 1024

Rates = dict[str, dict[Entrant, list[float]]]


def run(setup: Setup) -> dict[str, str]:
    with ExitStack() as stack:
        workers = {e: stack.enter_context(Worker(e, setup.model, setup.threads)) for e in ALL}
        rates = _race(workers, setup)
        fidelity = fidelities(workers, setup)
    medians = {job: {e: median(r) for e, r in by.items()} for job, by in rates.items()}
    speeds = {
        job: {e.name: r for e, r in medians[job].items()} for job in ("Decode", "Prefill 512")
    }
    draw(speeds, {e.name: top for e, (_, top) in fidelity.items()}, setup.figures / "speed.svg")

    races = []
    for job, precision, peers in RACES:
        best = max(peers, key=medians[job].__getitem__)
        races.append(
            [f"{job}, {precision}", best.name, ratio(rates[job][OURS[precision]], rates[job][best])]
        )
    speeds_table = [
        [e.name]
        + [f"{medians[job][e]:,.0f}" if e in medians[job] else "" for job in JOBS]
        + [f"{abs(fidelity[e][0]):.6f}", f"{fidelity[e][1]:.1%}"]
        for e in ALL
    ]
    return {
        "ratios": table(["Work", "Fastest peer", "Glassformer's speed over it"], races),
        "speeds": table(["Engine", *JOBS, "KL", "Top-1"], speeds_table),
    }


def _race(workers: dict[Entrant, Worker], setup: Setup) -> Rates:
    rates: Rates = {name: defaultdict(list) for name in JOBS}
    for number in range(setup.rounds):
        for name, (job, entrants) in JOBS.items():
            for entrant in reversed(entrants) if number % 2 else entrants:
                rates[name][entrant].append(rate := workers[entrant].call(job, setup.text[:WINDOW]))
                progress(f"round {number + 1}  {name}  {entrant.name}  {rate:,.0f}")
    return rates


def fidelities(workers: dict[Entrant, Worker], setup: Setup) -> dict[Entrant, tuple[float, float]]:
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        reference = Path(folder, "reference.npy")
        for start in range(0, WINDOWS * WINDOW, WINDOW):
            progress(f"fidelity from position {start}")
            window = setup.text[start : start + WINDOW]
            workers[TRANSFORMERS].call(jobs.save_logprobs, window, reference)
            for entrant, worker in workers.items():
                results[entrant].append(worker.call(jobs.fidelity, window, reference))
    return {entrant: tuple(np.mean(pairs, axis=0)) for entrant, pairs in results.items()}
