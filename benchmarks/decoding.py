"""Decoding one sequence: beside llama.cpp, without replay, and on a machine that is busy."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import glassformer as gf
from glassformer.engine.model import runner_of

from . import jobs
from .engines.glassformer import TEMPERATURE_VARIABLE
from .engines.llama_bench import PROGRAM_VARIABLE
from .peers import LLAMA, OURS, SMOLLM2
from .report import Setup, machine, progress, ratio, table
from .stopwatch import timing
from .workers import Entrant, Worker

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
NO_DRAFT = {"GLASSFORMER_DRAFT": "0"}
_SPIN = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nwhile True: pass"


def run(setup: Setup) -> dict[str, str]:
    precisions = ("f32", "int8")
    return {
        "decoding-machine": machine(setup, "llama-cpp-python"),
        "decoding": table(
            ["Model", "After", "Glassformer", "Tokens/s", "Against", "Tokens/s", "Ratio"],
            _races(setup),
        ),
        "replay": table(
            ["GPT-2", "In Python, without replay", "With replay", "Speed with replay"],
            [_replay(setup, precision) for precision in precisions],
        ),
        "busy": table(
            ["GPT-2", "State", "Ratio"],
            [row for precision in precisions for row in _busy(setup, precision)],
        ),
    }


def in_turns(setup: Setup, turns: Mapping[Hashable, Callable[[], float]]) -> dict[Any, list[float]]:
    rates = {name: [] for name in turns}
    for number in range(setup.rounds):
        for name in reversed(list(turns)) if number % 2 else turns:
            rates[name].append(turns[name]())
            progress(f"decoding  {getattr(name, 'name', name)}  {rates[name][-1]:,.1f}")
    return rates


def _races(setup: Setup) -> Iterator[list[str]]:
    short, late = {8: jobs.decode}, {jobs.LATE: jobs.decode_late}
    rivals = [LLAMA["int8"]]
    if setup.llama_bench:  # it crashes on GPT-2
        program = {PROGRAM_VARIABLE: str(setup.llama_bench)}
        rivals.append(Entrant("ik_llama.cpp Q8_0", "llama_bench", "int8", program))
    f32 = OURS["f32"]
    greedy = replace(f32, name="f32, greedy", environment={TEMPERATURE_VARIABLE: "0"})
    plain = replace(f32, name="f32, no draft", environment=NO_DRAFT)
    drafted = Entrant("llama.cpp f32, with a Q8_0 draft", "llamacpp_drafted", "f32")
    for name, model, ours, others, work in (
        ("GPT-2", setup.model, f32, [LLAMA["f32"], drafted], short),
        ("GPT-2", setup.model, greedy, [LLAMA["f32"], drafted], short),
        ("GPT-2", setup.model, f32, [LLAMA["f32"]], late),
        ("GPT-2", setup.model, plain, [LLAMA["f32"]], short),
        ("GPT-2", setup.model, OURS["f16"], [LLAMA["f16"]], short),
        ("GPT-2", setup.model, OURS["int8"], [LLAMA["int8"]], short | late),
        ("SmolLM2-135M", SMOLLM2, f32, [LLAMA["f16"]], short),
        ("SmolLM2-135M", SMOLLM2, OURS["int8"], rivals, short),
        ("SmolLM2-360M", LARGER, OURS["int8"], rivals, short),
    ):
        text = gf.load_tokenizer(model).encode(gf.load_tokenizer(setup.model).decode(setup.text))
        label = ours.name.removeprefix("Glassformer ")
        with ExitStack() as stack:
            workers = {
                entrant: stack.enter_context(Worker(entrant, model, setup.threads))
                for entrant in (ours, *others)
            }
            for length, job in work.items():
                rates = in_turns(setup, {e: partial(w.call, job, text) for e, w in workers.items()})
                own = [name, f"{length} tokens", label, f"{median(rates[ours]):.0f}"]
                for other in others:
                    speed = f"{median(rates[other]):.0f}"
                    yield [*own, other.name, speed, ratio(rates[ours], rates[other])]


def _replay(setup: Setup, precision: str) -> list[str]:
    replayed = replace(OURS[precision], environment=NO_DRAFT)
    plain = replace(replayed, environment={"GLASSFORMER_REPLAY": "0"})
    shares, rounds = [], range(setup.rounds)
    for entrant in (plain, replayed):
        with Worker(entrant, setup.model, setup.threads) as worker:
            shares.append(median(worker.call(_share_in_python, setup.text) for _ in rounds))
    with Worker(replayed, setup.model, setup.threads) as worker:
        rates = [worker.call(_both_ways, setup.text) for _ in rounds]
    without, replaying = zip(*rates, strict=True)
    return [precision, *(f"{share:.1%}" for share in shares), ratio(replaying, without)]


def _both_ways(engine: Any, text: list[int]) -> list[float]:
    """Tokens a second without replay and with it. The gap is less than the machine drifts in a
    second, so the two streams take turns at every token.
    """
    streams = [engine.steps(text[:8], jobs.NEW_TOKENS) for _ in range(2)]
    seconds = [0.0, 0.0]
    for _ in range(jobs.NEW_TOKENS):
        for is_replayed, stream in enumerate(streams):
            os.environ["GLASSFORMER_REPLAY"] = str(is_replayed)
            start = time.perf_counter()
            next(stream)
            seconds[is_replayed] += time.perf_counter() - start
    return [jobs.NEW_TOKENS / own for own in seconds]


def _share_in_python(engine: Any, text: list[int]) -> float:
    """All but the calls to our C++, so it includes NumPy, the recording and the stopwatches."""
    engine.model.weights["W_E"]  # into the page cache, or waits for the disk would count as Python
    with timing(runner_of(engine.model).ops) as kernels:
        total = jobs.NEW_TOKENS / jobs.decode(engine, text)
    return 1 - kernels.seconds / total


def _busy(setup: Setup, precision: str) -> Iterator[list[str]]:
    def beside_a_busy_core(workers: list[Worker]) -> float:
        with _spinning():
            return workers[0].call(jobs.decode, setup.text)

    def two_at_once(workers: list[Worker]) -> float:
        """All their tokens, over the time that the slower one takes."""
        with ThreadPoolExecutor() as callers:
            return 2 * min(callers.map(lambda w: w.call(jobs.decode, setup.text), workers))

    states = {
        "Idle": lambda workers: workers[0].call(jobs.decode, setup.text),
        "One core busy": beside_a_busy_core,
        "Two processes, together": two_at_once,
    }
    with ExitStack() as stack:
        single, default = (
            [stack.enter_context(Worker(OURS[precision], setup.model, threads)) for _ in range(2)]
            for threads in (1, setup.threads)
        )
        for state, work in states.items():
            turns = {"single": partial(work, single), "default": partial(work, default)}
            rates = in_turns(setup, turns)
            yield [precision, state, ratio(rates["default"], rates["single"])]


@contextmanager
def _spinning() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _SPIN]) as process:
        try:
            yield
        finally:
            process.kill()
