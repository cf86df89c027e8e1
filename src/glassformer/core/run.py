"""One pass through the model, as the model code sees it."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .cache import KVCache
from .hooks import Hooks
from .ops import Array, Ops, Span
from .weights import Floats, Ints

# Code from outside the family, which takes a tap's value and gives the one to go on with. It may
# name taps of its own, which come out under that tap's name.
Attachment = Callable[[Array, "Run"], Array]

# Gives a row for each position, which depends on that position alone.
PositionTable = Callable[[Ints], Floats]

W = TypeVar("W")


@dataclass(frozen=True)
class Segment:
    """Tokens that continue one sequence from `position`. A batch is segments laid end to end."""

    ids: Sequence[int]
    position: int
    cache: KVCache
    hooks: Hooks | None = None
    source: KVCache | None = None  # the keys and values that cross-attention reads

    def __len__(self) -> int:
        return len(self.ids)

    def part(self, start: int, stop: int) -> "Segment":
        ids, position = self.ids[start:stop], self.position + start
        return Segment(ids, position, self.cache, self.hooks, self.source)


class Run:
    """The backend's ops, the sequences in the batch, and the current layer and tap scope."""

    def __init__(
        self,
        ops: Ops,
        segments: Sequence[Segment],
        attachments: Mapping[str, Attachment],
        skipped: Container[int] = (),
    ) -> None:
        self.ops, self.segments = ops, segments
        self._attachments, self._skipped = attachments, skipped
        self._watched = frozenset(attachments).union(*(s.hooks.names for s in segments if s.hooks))
        self.layer, self._scope = -1, ""
        self._by_position: dict[PositionTable, Array] = {}
        # For attachments alone: a transcoder keeps its input here until its output is reached.
        self.attachment_inputs: dict[str, Array] = {}

    @property
    def ids(self) -> Ints:
        return np.array([token for s in self.segments for token in s.ids])

    @property
    def positions(self) -> Ints:
        return np.array([s.position + i for s in self.segments for i in range(len(s.ids))])

    def by_position(self, table: PositionTable) -> Array:
        """The table's row for each of the batch's, worked out once for all layers."""
        if table not in self._by_position:
            self._by_position[table] = self.ops.array(table(self.positions))
        return self._by_position[table]

    def blocks(self, blocks: Sequence[W]) -> Iterator[tuple[W, "Run"]]:
        """The weights of each layer that this run is to compute, with a run inside that layer."""
        for layer, weights in enumerate(blocks):
            if layer not in self._skipped:
                yield weights, self.in_block(layer)

    def in_block(self, layer: int) -> "Run":
        return self._moved(layer, f"{self._scope}blocks.{layer}.", self.segments)

    def at(self, name: str) -> "Run":
        """The same run, with `name` put before the names of its taps."""
        if not self._watched:
            return self
        return self._moved(self.layer, f"{self._scope}{name}.", self.segments)

    def tap(self, name: str, x: Array, after_edit: Callable[[Array], Array] | None = None) -> Array:
        """Name a value. The caller may record it, or change what the model goes on with."""
        if not self._watched or (name := self._scope + name) not in self._watched:
            return x
        x = self._visit(name, x, after_edit)
        if name in self._attachments:
            x = self._attachments[name](x, self._moved(self.layer, f"{name}.", self.segments))
        return x

    def lacks(self, ingredient: str) -> bool:
        """Whether it has been taken away here. See ingredients.py."""
        return False

    @property
    def is_edited(self) -> bool:
        return bool(self._watched) and any(s.hooks and s.hooks.edits for s in self.segments)

    def watches(self, *names: str) -> bool:
        """Whether any of these taps is read or edited, and so must be computed by itself."""
        if not self._watched:
            return False
        return any(self._scope + name in self._watched for name in (*names, "*"))

    def append_cache(self, keys: Array, values: Array) -> list[Span]:
        """Add this layer's keys and values to each sequence's cache."""
        _, heads, d_head = keys.shape
        spans = [
            (s.cache.layer(self.layer, self.ops, heads, d_head), s.position, len(s.ids))
            for s in self.segments
        ]
        self.ops.append_cache(keys, values, spans)
        return spans

    def cache_source(self, keys: Array, values: Array) -> None:
        """In an encoder's run: keep what this layer of the decoder will read of each source."""
        _, heads, d_head = keys.shape
        caches = (
            s.source.layer(self.layer, self.ops, heads, d_head) for s in self.segments if s.source
        )
        spans = [(cache, 0, len(s)) for cache, s in zip(caches, self.segments, strict=True)]
        self.ops.append_cache(keys, values, spans)

    def source_spans(self) -> list[Span]:
        """In a decoder's run: what `cache_source` kept for each sequence."""
        return [(s.source[self.layer], s.position, len(s.ids)) for s in self.segments if s.source]

    def sequences(self) -> Iterator[tuple[slice, "Run"]]:
        """Each sequence's rows of the batch, with a run of its own."""
        for rows, segment in self._rows():
            alone = self._moved(self.layer, self._scope, [segment])
            alone._watched = frozenset(self._attachments)
            if segment.hooks:
                alone._watched |= segment.hooks.names
            yield rows, alone

    def _visit(self, name: str, x: Array, after_edit: Callable[[Array], Array] | None) -> Array:
        parts, is_changed = [], False
        for rows, segment in self._rows():
            part = edited = x if len(self.segments) == 1 else x[rows]
            if segment.hooks and name in segment.hooks.names:
                edited = segment.hooks.visit(name, part, segment.position, after_edit)
            parts.append(edited)
            is_changed = is_changed or edited is not part
        if not is_changed:
            return x
        return parts[0] if len(parts) == 1 else self.ops.concatenate(parts)

    def _rows(self) -> Iterator[tuple[slice, Segment]]:
        start = 0
        for segment in self.segments:
            yield slice(start, start + len(segment.ids)), segment
            start += len(segment.ids)

    def _moved(self, layer: int, scope: str, segments: Sequence[Segment]) -> "Run":
        run = Run.__new__(type(self))
        vars(run).update(vars(self), layer=layer, _scope=scope, segments=segments)
        if segments is not self.segments:
            run._by_position = {}
        return run
