"""Speed and fidelity beside the peers, which take turns, on GPT-2 and on SmolLM2."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

import glassformer as gf

from . import jobs
from .chart import Points, draw
from .engines.llama_bench import PROGRAM_VARIABLE
from .engines.openvino import has_bf16
from .report import Setup, machine, progress, ratio, table
from .workers import Entrant, Worker

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOWS, WINDOW = 4, 1024

OURS = {p: Entrant(f"Glassformer {p}", "glassformer", p) for p in ("f32", "f16", "int8")}
LLAMA = {
    precision: Entrant(f"llama.cpp {name}", "llamacpp", precision)
    for precision, name in (("f32", "f32"), ("f16", "F16"), ("int8", "Q8_0"))
}
CT2 = {p: Entrant(f"CTranslate2 {p}", "ctranslate2", p) for p in ("f32", "int8")}
OPENVINO = {p: Entrant(f"OpenVINO {p}", "openvino", p) for p in ("f32", "bf16", "int8")}
TRANSFORMERS = Entrant("transformers f32", "transformers", "f32")

# Each job, with the engines that cannot do it.
JOBS = {
    "Decode": (jobs.decode, ("openvino",)),
    "Prefill 512": (jobs.prefill, ()),
    "Score 512": (jobs.score, ("llama_bench",)),
    "Decode 16 at once": (jobs.decode_16, ("openvino", "llamacpp", "llama_bench", "transformers")),
}
TABULATED = [job for job in JOBS if job != "Decode"]  # decoding.py gives those rates


@dataclass
class Results:
    """Of one model."""

    name: str
    rates: dict[str, dict[Entrant, list[float]]]  # by job
    fidelity: dict[Entrant, tuple[float, float]]

    def speed(self, job: str, entrant: Entrant) -> float:
        return median(self.rates[job][entrant])

    def race(self, job: str, precision: str, rivals: Sequence[Entrant] = ()) -> list[str]:
        """Against the fastest of the rivals, which by default are all peers at any precision."""
        rivals = rivals or [e for e in self.rates[job] if e not in OURS.values()]
        best = max((e for e in rivals if e in self.rates[job]), key=lambda e: self.speed(job, e))
        ours, theirs = self.rates[job][OURS[precision]], self.rates[job][best]
        return [f"{self.name}: {job.lower()}, {precision}", best.name, ratio(ours, theirs)]

    def points(self, job: str) -> Points:
        measured = (entrant for entrant in self.rates[job] if entrant in self.fidelity)
        return {e.name: (self.fidelity[e][0], self.speed(job, e)) for e in measured}

    def rows(self) -> list[list[str]]:
        rows = []
        for entrant in self.rates["Prefill 512"]:
            speeds = (
                f"{self.speed(job, entrant):,.0f}" if entrant in self.rates.get(job, ()) else ""
                for job in TABULATED
            )
            kl, top = self.fidelity.get(entrant, (None, None))
            fidelity = ["", ""] if kl is None else [f"{abs(kl):.6f}", f"{top:.1%}"]
            rows.append([f"{self.name}: {entrant.name}", *speeds, *fidelity])
        return rows


def run(setup: Setup) -> dict[str, str]:
    # Rivals stand next to each other, so that their turns are close in time.
    exact = [LLAMA["f32"], CT2["f32"], OURS["f32"], OPENVINO["f32"], TRANSFORMERS]
    halves = [OURS["f16"], LLAMA["f16"], *([OPENVINO["bf16"]] if has_bf16() else [])]
    eights = [LLAMA["int8"], OURS["int8"], CT2["int8"], OPENVINO["int8"]]
    gpt2 = _measure("GPT-2", setup, [*exact, *halves, *eights], list(JOBS))

    text = gf.load_tokenizer(SMOLLM2).encode(gf.load_tokenizer(setup.model).decode(setup.text))
    entrants = [TRANSFORMERS, OURS["f16"], LLAMA["f16"], OURS["f32"], OURS["int8"], LLAMA["int8"]]
    if setup.llama_bench:  # it crashes on GPT-2
        program = {PROGRAM_VARIABLE: str(setup.llama_bench)}
        for precision, name in (("int8", "Q8_0"), ("bf16", "BF16")):
            entrants.append(Entrant(f"ik_llama.cpp {name}", "llama_bench", precision, program))
    own = replace(setup, model=SMOLLM2, text=text)
    smol = _measure("SmolLM2", own, entrants, ["Decode", "Prefill 512"])

    panels = [(gpt2, "Decode"), (gpt2, "Score 512"), (smol, "Decode"), (smol, "Prefill 512")]
    draw(
        {f"{r.name}: {job.lower()}": r.points(job) for r, job in panels},
        setup.figures / "speed.svg",
    )
    f32_peers = [entrant for entrant in exact if entrant != OURS["f32"]]
    races = [
        *(gpt2.race(job, "f32", f32_peers) for job in JOBS if job != "Decode"),
        *(gpt2.race(job, "int8") for job in ("Prefill 512", "Score 512")),
        *(gpt2.race(job, "int8", [OURS["f32"]]) for job in ("Prefill 512", "Score 512")),
        smol.race("Prefill 512", "int8"),
        smol.race("Prefill 512", "int8", [OURS["f32"]]),
    ]
    packages = ("transformers", "torch", "ctranslate2", "llama-cpp-python", "openvino")
    return {
        "machine": machine(setup, *packages),
        "ratios": table(["Work", "Against", "Glassformer's speed over it"], races),
        "speeds": table(["Engine", *TABULATED, "KL", "Top-1"], gpt2.rows() + smol.rows()),
    }


def _measure(name: str, setup: Setup, entrants: list[Entrant], names: list[str]) -> Results:
    rates = {job: defaultdict(list) for job in names}
    with ExitStack() as stack:
        workers = {e: stack.enter_context(Worker(e, setup.model, setup.threads)) for e in entrants}
        for number in range(setup.rounds):
            for job in names:
                function, unable = JOBS[job]
                for entrant in reversed(entrants) if number % 2 else entrants:
                    if entrant.module not in unable:
                        rate = workers[entrant].call(function, setup.text[:WINDOW])
                        rates[job][entrant].append(rate)
                        progress(f"{name}  round {number + 1}  {job}  {entrant.name}  {rate:,.0f}")
        with_logits = {e: worker for e, worker in workers.items() if e.module != "llama_bench"}
        return Results(name, rates, fidelities(with_logits, setup))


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
