"""Decodes by replaying a recorded step where that is safe, and else by the runner."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from ...backends import trust
from ...support.lazy import lazy
from .architecture import whole_pass
from .runner import Runner
from .sequences import Prediction, TokenSequence

if TYPE_CHECKING:
    from ...backends.replay.program import Program

_MOST_REPLAYED = 128  # sequences

# Reads tokens into one sequence's KV cache, from a position on, and gives what follows each.
Reader = Callable[[Sequence[int], int], list[Prediction]]


class Replayer:
    """For one call that decodes. It records the family's code when that is first needed."""

    def __init__(self, runner: Runner) -> None:
        self.runner, family = runner, runner.family
        self.may_replay = (
            hasattr(getattr(runner.ops, "cpu", None), "program")  # a browser's kernels have none
            and os.environ.get("GLASSFORMER_REPLAY") != "0"
            and not (runner.attachments or runner.config.without)
            and all(map(trust.is_watched, (family.embed, family.block, family.unembed)))
            and trust.is_trusted()
        )

    def still_replays(self) -> bool:
        """Call it whenever the user's code has run, as between the tokens of a stream."""
        self.may_replay = self.may_replay and trust.is_trusted()
        return self.may_replay

    def predict(
        self, sequences: Sequence[TokenSequence], rows: Sequence[int]
    ) -> Iterator[Prediction]:
        """As `Runner.predict`."""
        is_step = all(rows) and all(len(each) - each.position == 1 for each in sequences)
        if not (is_step and (program := self._program_for(sequences))):
            return self.runner.predict(sequences, rows)
        logits, normalizers = program([sequence.unread() for sequence in sequences])
        for sequence in sequences:
            sequence.mark_read()
        return map(Prediction, logits, normalizers)

    def reader(self, sequence: TokenSequence) -> Reader | None:
        """A short way to go on with a lone sequence, if it can be replayed.

        It changes only the cache. The caller moves the sequence on, over the tokens that it keeps.
        """
        if not (program := self._program_for([sequence])):
            return None
        read = program.alone(sequence.unread())
        sequence.cache.end_pass()  # it has now copied any prefix
        return lambda tokens, position: list(map(Prediction, *read(tokens, position)))

    def _program_for(self, sequences: Sequence[TokenSequence]) -> "Program | None":
        is_plain = len(sequences) <= _MOST_REPLAYED and all(map(_is_plain, sequences))
        return self._program if self.may_replay and is_plain else None

    @lazy
    def _program(self) -> "Program | None":
        from ...backends.replay.program import record

        family, weights = self.runner.family, self.runner.weights
        return record(lambda run: whole_pass(family, weights, run), cast("Any", self.runner.ops))


def _is_plain(sequence: TokenSequence) -> bool:
    is_encoded = sequence.source.cache is not None or not sequence.source.ids
    return is_encoded and not sequence.hooks and not sequence.cache.transient


# A replay stands in for these modules' code, and for that of the native backend.
_REPLAYED = ("models.", "core.run", "core.weights", "core.ops", "engine.running.runner")
trust.watch(
    *(name for name in sys.modules if name.partition("glassformer.")[2].startswith(_REPLAYED))
)
