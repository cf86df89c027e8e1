"""Compositions of a family's `embed`, `block` and `unembed` that skip what nobody will read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from ..core.config import Config
from ..core.ops import Array, Ops
from ..core.run import Remembered, Run, Segment
from ..core.weights import Floats
from ..models import Family

T = TypeVar("T")
Prediction = tuple[Floats, float]  # logits, and the log of the total of their exponentials

ROWS_PER_PASS = 1024  # more rows than this are no faster, and take more memory
_LOGIT_ROWS = 96  # a block of logits for GPT-2 is 19 MB


@dataclass(frozen=True)
class Network:
    """A family's forward pass with its weights and a backend. It speaks in token ids."""

    family: Family
    config: Config
    ops: Ops
    weights: Any  # prepared for the backend
    stored: Any  # the same tree, as it is in the checkpoint

    def forward(self, segments: Sequence[Segment]) -> Floats:
        """Every position's logits: [row, vocab]."""
        return self.ops.numpy(self.family.forward(self.weights, Run(self.ops, segments)))

    def next_logits(self, segments: Sequence[Segment]) -> Array:
        """The logits at each segment's last position: [segment, vocab]."""
        x, tails = self.residuals(segments, [1] * len(segments))
        logits = self.unembed(x, tails)
        return logits if len(logits) == len(tails) else logits[last_rows(tails)]

    def residuals(
        self,
        segments: Sequence[Segment],
        wanted: Sequence[int],
        resume: tuple[int, Array] | None = None,
    ) -> tuple[Array, Sequence[Segment]]:
        """The final residual stream for at least the last `wanted` positions of each segment.

        Returns it with the parts of the segments that it covers. `resume` starts from a layer and
        the residual stream that enters it, instead of from the tokens.
        """
        run, blocks = Run(self.ops, segments), self.weights.blocks
        first, x = resume or (0, self.family.embed(self.weights, run))
        last = len(blocks) - 1
        for layer in range(first, last):
            x = self.family.block(x, blocks[layer], run.in_block(layer))

        # Of the last block, the other positions need only their keys and values.
        cuts = [
            0 if s.probe and s.probe.needs_every_row else len(s.ids) - count
            for s, count in zip(segments, wanted, strict=True)
        ]
        if any(cuts):
            pairs = list(zip(segments, cuts, strict=True))
            is_early = np.concatenate([np.arange(len(s.ids)) < cut for s, cut in pairs])
            early = Run(self.ops, [_part(s, 0, cut) for s, cut in pairs if cut], keys_only=True)
            with suppress(Remembered):
                self.family.block(x[is_early], blocks[last], early.in_block(last))
            x, run = x[~is_early], Run(self.ops, [_part(s, cut) for s, cut in pairs])
        return self.family.block(x, blocks[last], run.in_block(last)), run.segments

    def unembed(self, x: Array, segments: Sequence[Segment]) -> Array:
        return self.family.unembed(x, self.weights, Run(self.ops, segments))

    def predictions(self, logits: Array) -> list[Prediction]:
        normalizers = self.ops.numpy(self.ops.log_sum_exp(logits))[:, 0].tolist()
        return list(zip(self.ops.numpy(logits), normalizers, strict=True))

    def logit_blocks(self, x: Array, segments: Sequence[Segment]) -> Iterator[tuple[slice, Array]]:
        """The logits of all rows, a few rows at a time, so that they never exist all at once."""
        pieces = []
        for segment in segments:
            is_whole = segment.probe and segment.probe.needs_every_row
            step = len(segment.ids) if is_whole else _LOGIT_ROWS
            pieces += [_part(segment, i, i + step) for i in range(0, len(segment.ids), step)]
        start = 0
        for group in grouped(pieces, lambda piece: len(piece.ids), _LOGIT_ROWS):
            rows = slice(start, start + sum(len(piece.ids) for piece in group))
            yield rows, self.unembed(x[rows], group)
            start = rows.stop


def last_rows(segments: Sequence[Segment]) -> list[int]:
    return [end - 1 for end in accumulate(len(segment.ids) for segment in segments)]


def grouped(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items whose sizes total at most `limit`. A larger item stands alone."""
    group: list[T] = []
    total = 0
    for item in items:
        if group and total + size(item) > limit:
            yield group
            group, total = [], 0
        group.append(item)
        total += size(item)
    if group:
        yield group


def _part(segment: Segment, start: int, stop: int | None = None) -> Segment:
    return replace(segment, ids=segment.ids[start:stop], position=segment.position + start)
