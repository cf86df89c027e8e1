"""One pass through the model, as the model code sees it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .cache import Cache
from .ops import Array, Ops, Span
from .probe import Probe
from .weights import Ints, Rotary


@dataclass(frozen=True)
class Segment:
    """Tokens that continue one sequence from `position`. A batch is segments laid end to end."""

    ids: Sequence[int]
    position: int
    cache: Cache
    probe: Probe | None = None


class Remembered(Exception):  # noqa: N818 (not an error)
    """Ends a block as soon as its keys and values are cached, when nothing else is wanted of it."""


class Run:
    """The ops to compute with, the sequences in the batch, and the place in the model."""

    __slots__ = ("_keys_only", "_layer", "_scope", "_turns", "_watched", "ops", "segments")

    def __init__(self, ops: Ops, segments: Sequence[Segment], *, keys_only: bool = False) -> None:
        self.ops, self.segments, self._keys_only = ops, segments, keys_only
        self._watched = frozenset[str]().union(*(s.probe.names for s in segments if s.probe))
        self._layer, self._scope = -1, ""
        self._turns: dict[int, Array] = {}

    @property
    def ids(self) -> Ints:
        return np.array([token for s in self.segments for token in s.ids])

    @property
    def positions(self) -> Ints:
        return np.array([s.position + i for s in self.segments for i in range(len(s.ids))])

    def turns(self, rotary: Rotary) -> Array:
        """Each row's cosines and sines, which all layers share."""
        if (turns := self._turns.get(id(rotary))) is None:
            turns = self._turns[id(rotary)] = self.ops.array(rotary.turns(self.positions))
        return turns

    def in_block(self, layer: int) -> "Run":
        return self._moved(layer, f"blocks.{layer}.", self.segments)

    def at(self, name: str) -> "Run":
        """The same run, with `name` put before the names of its taps."""
        if not self._watched:
            return self
        return self._moved(self._layer, f"{self._scope}{name}.", self.segments)

    def tap(self, name: str, x: Array, after_edit: Callable[[Array], Array] | None = None) -> Array:
        """Name a value. The caller may record it, or change what the model goes on with."""
        if not self._watched or (name := self._scope + name) not in self._watched:
            return x
        result = x
        for rows, segment in self._rows():
            if segment.probe and name in segment.probe.names:
                if len(self.segments) == 1:
                    return segment.probe.visit(name, x, segment.position, after_edit)
                part = x[rows]
                edited = segment.probe.visit(name, part, segment.position, after_edit)
                if edited is not part:
                    result = self.ops.copy(x) if result is x else result
                    result[rows] = edited
        return result

    def watches(self, *names: str) -> bool:
        """Whether any of these taps is read or edited, and so must be computed by itself."""
        return bool(self._watched) and any(self._scope + name in self._watched for name in names)

    def remember(self, keys: Array, values: Array) -> list[Span]:
        """Add this layer's new keys and values to each sequence's cache."""
        _, heads, d_head = keys.shape
        spans = [
            (s.cache.memory(self._layer, self.ops, heads, d_head), s.position, len(s.ids))
            for s in self.segments
        ]
        self.ops.remember(keys, values, spans)
        if self._keys_only:
            raise Remembered
        return spans

    def sequences(self) -> Iterator[tuple[slice, "Run"]]:
        """Each sequence's rows of the batch, with a run of its own."""
        for rows, segment in self._rows():
            alone = self._moved(self._layer, self._scope, [segment])
            alone._watched = segment.probe.names if segment.probe else frozenset()
            yield rows, alone

    def _rows(self) -> Iterator[tuple[slice, Segment]]:
        start = 0
        for segment in self.segments:
            yield slice(start, start + len(segment.ids)), segment
            start += len(segment.ids)

    def _moved(self, layer: int, scope: str, segments: Sequence[Segment]) -> "Run":
        run = Run.__new__(type(self))
        run.ops, run._watched, run._keys_only = self.ops, self._watched, self._keys_only
        run._layer, run._scope, run.segments = layer, scope, segments
        run._turns = self._turns if segments is self.segments else {}
        return run
