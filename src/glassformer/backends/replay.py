"""Takes Python out of decoding: records one step's ops, and replays them in C++, as CUDA graphs do.

For a batch, the step is recorded twice, with one sequence and with the most. If it cannot be
recorded, or if the two differ, there is no replay and each step runs in Python. Both ways give the
same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..core.ops import Array, LayerCache, Ops
from ..core.run import MOST_REPLAYED, Replay, Replayed, Run, Segment
from ..core.weights import Floats
from . import _kernels
from .recorder import Recorder, RecordingRun

_POSITIONS_AHEAD = 64


def record(
    step: Callable[[Run], Array], context: int, is_batch: bool, ops: Any, on: Callable[[Any], Ops]
) -> Replay | None:
    """`on` gives a copy of the native `ops` with another `cpu`."""
    recordings, samples = [], []
    try:
        for rows in (1, MOST_REPLAYED) if is_batch else (1,):
            recorder = Recorder(rows, context)
            result = recorder.operand(step(RecordingRun(on(recorder), recorder, ops)))
            inputs = [*recorder.by_token, *recorder.by_position]
            recordings.append((recorder.slots, recorder.steps, inputs, result))
            samples.append(recorder.table_samples())
    except Exception:  # if the fault is the model's own, Python's way will meet it and report it
        return None
    if recordings[0] != recordings[-1] or samples[0] != samples[-1]:
        return None
    return _Replay(ops.cpu.program(*recordings[0]), recorder, ops)


class _Replay:
    def __init__(self, program: _kernels.Program, recorder: Recorder, ops: Any) -> None:
        self._run, self._embed, self._caches = program.run, ops.embed, recorder.caches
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
