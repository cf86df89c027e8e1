"""A recorded decoding step, in which each sequence reads one token. It gives Python's bits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ...core.ops import Array, LayerCache
from ...core.run import Run, Segment
from ...core.weights import Floats
from ..native import NativeOps
from .recorder import Operand, Recorder, RecordingRun, UnrecordableError

Replayed = tuple[Floats, list[float]]  # the logits, [sequence, vocab], and each row's log-sum-exp

_POSITIONS_AHEAD = 64


def record(step: Callable[[Run], Array], ops: NativeOps) -> "Program | None":
    recorder = Recorder()
    try:
        result = recorder.operand(step(RecordingRun(recorder, ops)))
    except UnrecordableError:
        return None
    return Program(recorder, result, ops)


class Program:
    def __init__(self, recorder: Recorder, result: Operand, ops: NativeOps) -> None:
        inputs = [*recorder.by_token, *recorder.by_position]
        self._run = ops.cpu.program(recorder.slots, recorder.steps, inputs, result).run
        self._embed, self._caches = ops.embed, recorder.caches
        self._embeddings = list(recorder.by_token.values())
        self._tables = list(recorder.by_position.values())

    def __call__(self, segments: Sequence[Segment]) -> Replayed:
        ids = [segment.ids[0] for segment in segments]
        positions = [segment.position for segment in segments]
        inputs = [self._embed(ids, w) for w in self._embeddings]
        inputs += [table(np.array(positions)) for table in self._tables]
        return self._run(inputs, self._caches_of(segments), positions)

    def alone(self, segment: Segment) -> Callable[[int], Replayed]:
        """Python runs slowly on caches that the weights have just emptied, so most is done ahead."""
        caches = self._caches_of([segment])
        coming = self._by_position(segment.position, segment.cache.capacity)

        @cache  # a large table is on disk, and tokens repeat
        def by_token(token: int) -> list[Floats]:
            return [self._embed([token], w) for w in self._embeddings]

        def step(token: int) -> Replayed:
            position, *rows = next(coming)
            return self._run(by_token(token) + rows, caches, [position])

        return step

    def _caches_of(self, segments: Sequence[Segment]) -> list[list[LayerCache]]:
        return [list(map(cache_of, segments)) for cache_of in self._caches]

    def _by_position(self, start: int, stop: int) -> Iterator[tuple[int, *tuple[Floats, ...]]]:
        """Each position, with its row of each table."""
        for first in range(start, stop, _POSITIONS_AHEAD):
            positions = np.arange(first, min(first + _POSITIONS_AHEAD, stop))
            rows = [list(table(positions)[:, None]) for table in self._tables]
            yield from zip(positions.tolist(), *rows, strict=True)
