"""Runs each engine in a process of its own, so that no two share a thread pool or a library."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, Self

from . import jobs

# Engines spin for a while after their last job, and would take a core from the next in turn.
SETTLE_SECONDS = 0.3


@dataclass(frozen=True)
class Entrant:
    name: str
    module: str  # in benchmarks.engines
    precision: str
    environment: Mapping[str, str] = field(default_factory=dict, compare=False)


class Worker:
    def __init__(self, entrant: Entrant, model: str, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, entrant, model, threads))
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def call(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """job(engine, *arguments), in the engine's process."""
        time.sleep(SETTLE_SECONDS)
        self._pipe.send((job, arguments))
        return self._pipe.recv()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.join()


def _serve(pipe: Connection, entrant: Entrant, model: str, threads: int) -> None:
    os.environ.update(entrant.environment)
    adapter = import_module(f"benchmarks.engines.{entrant.module}").Adapter
    engine = adapter(model, entrant.precision, threads)
    if hasattr(engine, "translate"):
        engine.translate(["Good morning."], 1)
    elif hasattr(engine, "pairs"):
        engine.pairs([("It is.", "It are.")])
    else:
        jobs.decode(engine, list(range(8)), tokens=4)
    pipe.send(None)
    while True:
        job, arguments = pipe.recv()
        pipe.send(job(engine, *arguments))
