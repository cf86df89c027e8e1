"""SmolLM2's speed beside llama.cpp, and its and Pythia's fidelity at each precision."""

from contextlib import ExitStack
from dataclasses import replace
from statistics import median

import glassformer as gf

from . import jobs
from .peers import LLAMA, OURS, TRANSFORMERS, fidelities
from .report import Setup, progress, ratio, table
from .workers import Worker

SMOLLM2, PYTHIA = "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"
JOBS = {"Decode": jobs.decode, "Prefill 512": jobs.prefill}


def run(setup: Setup) -> dict[str, str]:
    text, speeds, fidelity = gf.load_tokenizer(setup.model).decode(setup.text), [], []
    for name, peers in ((SMOLLM2, [LLAMA["f16"], LLAMA["int8"]]), (PYTHIA, [])):
        own = replace(setup, model=name, text=gf.load_tokenizer(name).encode(text))
        with ExitStack() as stack:
            entrants = [TRANSFORMERS, *OURS.values(), *peers]
            workers = {e: stack.enter_context(Worker(e, name, own.threads)) for e in entrants}
            speeds += [_race(workers, job, peer, own) for job in JOBS for peer in peers]
            fidelity += [
                [name.partition("/")[2], entrant.name, f"{abs(kl):.6f}", f"{top:.1%}"]
                for entrant, (kl, top) in fidelities(workers, own).items()
                if entrant != TRANSFORMERS
            ]
    return {
        "smollm2": table(["Work", "Glassformer", "llama.cpp", "Ratio"], speeds),
        "fidelity": table(["Model", "Engine", "KL", "Top-1"], fidelity),
    }


def _race(workers, job: str, peer, setup: Setup) -> list[str]:
    rates = {OURS[peer.precision]: [], peer: []}
    for number in range(setup.rounds):
        for entrant in reversed(rates) if number % 2 else rates:
            rates[entrant].append(workers[entrant].call(JOBS[job], setup.text))
            progress(f"SmolLM2  {job}  {entrant.name}  {rates[entrant][-1]:,.0f}")
    title = f"{job}, {peer.precision} against {peer.name.split()[1]}"
    return [title, *(f"{median(r):,.0f}" for r in rates.values()), ratio(*rates.values())]
