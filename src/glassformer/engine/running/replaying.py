"""Decides which steps of decoding a backend may replay, and makes predictions of their logits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from ...core.config import Config
from ...core.ops import Array, Ops
from ...core.run import MOST_REPLAYED, Replay, Run
from ...models.family import Family, Weights
from .purity import is_pure
from .sequences import Prediction, TokenSequence

# Reads one more token of a sequence, and predicts the next.
Stepper = Callable[[int], Prediction]


class Replayer:
    """For one job. It records the family's code when it is first needed."""

    def __init__(
        self, family: Family[Config, Weights], weights: Weights, context: int, ops: Any
    ) -> None:
        record = partial(ops.record, partial(_step, family, weights), context)
        self._replay: Callable[[bool], Replay | None] = cache(record)

    @staticmethod
    def can_record(family: Family[Config, Weights], weights: Weights, ops: Ops) -> bool:
        steps = family.embed, family.block, family.unembed
        return hasattr(ops, "record") and is_pure(*steps, weights)

    def predict(self, sequences: Sequence[TokenSequence]) -> Iterator[Prediction] | None:
        """What follows each sequence, if each has one unread token and can be replayed."""
        are_ready = (_is_plain(each) and len(each) - each.position == 1 for each in sequences)
        if len(sequences) > MOST_REPLAYED or not all(are_ready):
            return None
        if not (replay := self._replay(len(sequences) > 1)):
            return None
        logits, normalizers = replay([sequence.unread() for sequence in sequences])
        for sequence in sequences:
            sequence.mark_read()
        return map(Prediction, logits, normalizers)

    def stepper(self, sequence: TokenSequence) -> Stepper | None:
        """For a lone sequence that has been read to its end, if it can be replayed."""
        if not _is_plain(sequence) or not (replay := self._replay(False)):
            return None
        read = replay.alone(sequence.unread())
        sequence.mark_read()  # its cache has now copied any prefix

        def step(token: int) -> Prediction:
            logits, normalizers = read(token)
            sequence.ids.append(token)
            sequence.position += 1
            return Prediction(logits[0], normalizers[0])

        return step


def _is_plain(sequence: TokenSequence) -> bool:
    return not sequence.hooks and not sequence.cache.transient


def _step(family: Family[Config, Weights], weights: Weights, run: Run) -> Array:
    x = family.embed(weights, run)
    for layer, block in enumerate(weights.blocks):
        x = family.block(x, block, run.in_block(layer))
    return family.unembed(x, weights, run)
