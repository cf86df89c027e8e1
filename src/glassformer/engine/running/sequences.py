"""What a runner reads, and what it predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...core.cache import KVCache
from ...core.edits import Edit
from ...core.hooks import Hooks
from ...core.marks import EncodedPrompt
from ...core.ops import Array, Ops
from ...core.run import Segment
from ...core.weights import Floats, Ints
from ...support.errors import InputError


@dataclass(eq=False)
class Source:
    """What an encoder reads. Sequences that share one have it read only once."""

    ids: Sequence[int] = ()
    cache: KVCache | None = None  # cross-attention's keys and values, once it has been read


@dataclass(eq=False)
class TokenSequence:
    """Token ids with their KV cache, and the edits and taps of one call. `Runner.sequence` makes it."""

    ids: list[int]
    cache: KVCache
    hooks: Hooks | None
    position: int = 0  # how many of the ids have been read
    source: Source = field(default_factory=Source)
    is_causal: bool = True  # if not, it can only be read whole
    masks: tuple[int, ...] | None = None  # for a masked model, the positions to be filled

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> int:
        """What it adds to a pass."""
        return len(self.ids) + len(self.source.ids)

    @property
    def prompt(self) -> EncodedPrompt:
        """Its ids with its source, from which another sequence can be made."""
        return EncodedPrompt(tuple(self.ids), source=tuple(self.source.ids))

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.hooks.edits if self.hooks else ()

    @property
    def is_observed(self) -> bool:
        """Whether a trace or an Apply sees its values, so that it cannot reuse a cached prefix."""
        return bool(self.hooks and (self.hooks.recorded or self.hooks.applied))

    @property
    def depends_on_position(self) -> bool:
        return bool(self.hooks and self.hooks.depends_on_position)

    def predicting(self, count: int) -> range:
        """Where its predictions are read: at its last `count` positions, or at its mask."""
        if self.masks is None:
            return range(len(self) - count, len(self))
        if len(self.masks) != 1:
            raise InputError(
                "This is a masked model, so the prompt needs one [MASK] or ___ to fill, as in "
                f"'Paris is the [MASK] of France.' This one has {len(self.masks) or 'none'}."
            )
        return range(self.masks[0], self.masks[0] + 1)

    def recorded(self) -> dict[str, Floats]:
        """Hands over the recorded taps that were reached, in the order of the forward pass."""
        return self.hooks.values() if self.hooks else {}

    def edited(self, tap: str, x: Array, position: int) -> Array:
        """What the edits make of a value of that tap, which begins at this position."""
        return self.hooks.visit(tap, x, position) if self.hooks else x

    def start_from(self, other: "TokenSequence", length: int | None = None) -> None:
        """Take the first positions' keys and values from another, instead of computing them.

        By default that is all that the two have in common, but for this one's last token.
        """
        if length is None:
            length = shared_length(other.ids[: other.position], self.ids[:-1])
        if not self.is_causal or self.source.ids != other.source.ids:
            length = 0
        elif not any(own.hooks and own.hooks.touches_source for own in (self, other)):
            self.source = other.source
        self.position = length
        self.cache.prefix = (other.cache, length) if length else None

    def restarted(self, ids: Sequence[int]) -> "TokenSequence":
        """A sequence with the same edits and taps, of which nothing has been read."""
        cache = KVCache(self.cache.capacity, transient=self.cache.transient)
        return replace(self, ids=list(ids), cache=cache, position=0)

    def forked(self, ops: Ops, spare: "TokenSequence | None" = None) -> "TokenSequence":
        """A copy that can go on differently. It takes over the cache of a `spare` relative."""
        cache = spare.cache if spare else KVCache(self.cache.capacity)
        same = shared_length(self.ids[: self.position], spare.ids[: spare.position]) if spare else 0
        cache.copy_from(self.cache, self.position, same, ops)
        return replace(self, ids=list(self.ids), cache=cache)

    def at(self, positions: Sequence[int] = ()) -> list[Segment]:
        """These positions, or all, as runs of consecutive ones."""
        whole, segments = Segment(self.ids, 0, self.cache, self.hooks), []
        for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
            consecutive = [position for _, position in run]
            segments.append(whole.part(consecutive[0], consecutive[-1] + 1))
        return segments or [whole]

    def unread(self) -> Segment:
        ids = self.ids[self.position :]
        return Segment(ids, self.position, self.cache, self.hooks, self.source.cache)

    def mark_read(self) -> None:
        self.position = len(self.ids)
        self.cache.end_pass()
        if self.cache.transient and self.source.cache:
            self.source = Source(self.source.ids)


class Prediction(NamedTuple):
    """One position's logits, [vocab], and their log-sum-exp."""

    logits: Floats
    normalizer: float

    def logprob(self, token: int) -> float:
        return float(self.logits[token] - self.normalizer)

    def checked(self, edits: Sequence[Edit] = (), position: int | None = None) -> "Prediction":
        """Itself, if its logits make a distribution. The edits and the position are for the error."""
        if math.isfinite(self.normalizer):
            return self
        place = "" if position is None else f" at position {position:,}"
        cause = "An edit is too large, or the checkpoint's weights are damaged."
        if edits:
            listed = ", ".join(map(repr, edits))
            cause = f"An edit overflows, divides by zero or rules out every token: {listed:.300}."
        raise InputError(f"The model's logits{place} are not finite numbers. {cause}")


def predicting(
    sequences: Sequence[TokenSequence], counts: Sequence[int]
) -> tuple[Ints, list[Segment]]:
    """Among a batch's unread rows, those at which predictions are read, and the segments they make."""
    rows: list[int] = []
    parts, first_row = [], 0
    for sequence, count in zip(sequences, counts, strict=True):
        positions, segment = sequence.predicting(count), sequence.unread()
        start, stop = positions.start - segment.position, positions.stop - segment.position
        rows += range(first_row + start, first_row + stop)
        parts.append(segment.part(start, stop))
        first_row += len(segment)
    return np.array(rows, np.int64), parts


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two texts begin with in common."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
