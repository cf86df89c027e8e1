"""Times a model's calls to its kernels."""

import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class Stopwatch:
    seconds: float = 0.0


class _Timed:
    def __init__(self, native: Any, names: Container[str] | None, watch: Stopwatch) -> None:
        self._native, self._names, self._watch = native, names, watch

    def __getattr__(self, name: str) -> Any:
        method, is_timed = getattr(self._native, name), self._names is None or name in self._names

        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            self._watch.seconds += is_timed * (time.perf_counter() - start)
            has_kernels = name in ("program", "training")
            return _Timed(result, self._names, self._watch) if has_kernels else result

        setattr(self, name, call)
        return call


@contextmanager
def timing(ops: Any, names: Container[str] | None = None) -> Iterator[Stopwatch]:
    """Adds up the time in the kernels of these names, or in all."""
    cpu, watch = ops.cpu, Stopwatch()
    ops.cpu = _Timed(cpu, names, watch)
    try:
        yield watch
    finally:
        ops.cpu = cpu
