"""A recorded decoding step, with a row for each token that it reads. It gives Python's bits."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from ...core.ops import Array, LayerCache
from ...core.run import Run, Segment
from ...core.weights import Floats
from ..native import NativeOps
from .recorder import Operand, Recorder, RecordingRun, UnrecordableError

Replayed = tuple[Floats, list[float]]  # the logits, [row, vocab], and each row's log-sum-exp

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

    def alone(self, segment: Segment) -> Callable[[Sequence[int], int], Replayed]:
        """A call reads tokens into that sequence's cache, from a position on.

        Python runs slowly on caches that the weights have just emptied, so most is done ahead.
        """
        caches = self._caches_of([segment])

        @cache  # a large table is on disk, and tokens repeat
        def by_token(token: int) -> list[Floats]:
            return [self._embed([token], w) for w in self._embeddings]

        @lru_cache(2)
        def by_position(first: int) -> list[list[Floats]]:
            positions = np.arange(first, min(first + _POSITIONS_AHEAD, segment.cache.capacity))
            tables = [table(positions) for table in self._tables]
            return [[table[i : i + 1] for table in tables] for i in range(len(positions))]

        def inputs(token: int, position: int) -> list[Floats]:
            offset = position % _POSITIONS_AHEAD
            return by_token(token) + by_position(position - offset)[offset]

        def read(tokens: Sequence[int], position: int) -> Replayed:
            if len(tokens) == 1:
                return self._run(inputs(tokens[0], position), caches, [position])
            positions = range(position, position + len(tokens))
            rows = map(np.concatenate, zip(*map(inputs, tokens, positions), strict=True))
            return self._run(list(rows), [own * len(tokens) for own in caches], positions)

        return read

    def _caches_of(self, segments: Sequence[Segment]) -> list[list[LayerCache]]:
        return [list(map(cache_of, segments)) for cache_of in self._caches]
