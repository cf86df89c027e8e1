"""Speculative decoding: int8 weights guess a few tokens, and the model checks them all in one pass.

A token costs one reading of the weights, and so do several at once. Logits are the same bits in any
batch, and a prediction is used only if the tokens before it were really drawn. So a guess can
change nothing but the speed.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from ...backends import BYTES_PER_WEIGHT
from ...core.trees import matrix_shapes
from ...support import machine
from ...support.errors import GlassformerError, InputError
from ..running.replaying import Reader, Replayer
from ..running.runner import Runner
from ..running.sequences import Prediction, TokenSequence

Guess = Callable[[Prediction, Sequence[int]], int | None]  # the draw after earlier guesses, if any

_ROWS = 8  # in a checking pass: the last token drawn, and the guesses
_MOST_STREAMED_BYTES = 16e9  # a stream's rows times its weights, which bounds a pause
_SMALLEST_BYTES = 100e6  # of weights. Fewer are read from the processor's cache, or too soon
_SHORTEST_TEXT = 16  # tokens that may yet be drawn
_TOKENS_TO_PAY = 100  # asked of a model in all, before its draft is worth making
_CHECK_COST, _TRIAL_ROUNDS = 2, 6  # in plain tokens; rounds before drafting is judged


class Draft:
    """A model's int8 copy. A thread makes it, or maps it from the cache, while decoding goes on."""

    def __init__(self, runner: Runner) -> None:
        self.replayer: Replayer | None = None
        self.maker: threading.Thread | None = None
        self._asked = 0
        count = sum(inputs * outputs for inputs, outputs in matrix_shapes(runner.weights))
        self.model_bytes = getattr(runner.ops, "weight_bytes", 0)
        self.share = count * BYTES_PER_WEIGHT["int8"] / self.model_bytes
        # Beside 16-bit weights it saves less, and the check needs AVX-512 to keep up with memory.
        is_wide = getattr(runner.ops, "instruction_set", "") == "avx512_vnni"
        self._pays = self.model_bytes >= _SMALLEST_BYTES and self.share < (0.6 if is_wide else 0.4)

    def ask(self, runner: Runner, tokens: int) -> None:
        self._asked += tokens
        if self.maker or not self._pays or self._asked < _TOKENS_TO_PAY:
            return
        if 4 * self.share * self.model_bytes < machine.available_memory():
            self.maker = threading.Thread(target=self._make, args=[runner], name="draft")
            self.maker.start()

    def _make(self, runner: Runner) -> None:
        from ...backends.native import NativeOps

        with suppress(GlassformerError, OSError, MemoryError):  # decoding needs no draft
            ops = NativeOps("int8", runner.ops.threads)
            weights = ops.prepare(runner.weights, runner.source, quiet=True)
            self.replayer = Replayer(runner.but(ops=ops, weights=weights))


DRAFTS = WeakKeyDictionary[Runner, Draft]()


class Drafter:
    """Predicts a lone sequence's next token, and reads ahead where that pays."""

    def __init__(
        self, runner: Runner, sequence: TokenSequence, read: Reader, is_streamed: bool
    ) -> None:
        self._sequence, self._read, self._is_streamed = sequence, read, is_streamed
        self._draft = _draft_for(runner, sequence.cache.capacity - sequence.position)
        self._read_draft: Reader | None = None  # it writes in the same cache, before the check does
        self._ahead = deque[tuple[int, int, Prediction]]()  # a position, its token, what follows
        self._rounds = self._used = 0
        self._cost = 0.0  # of the rounds, in plain tokens

    def predict(self, token: int, to_draw: int, guess: Guess) -> Prediction:
        """What follows this token at the sequence's position. Up to `to_draw` more are wanted."""
        position = self._sequence.position
        if not self._ahead or self._ahead[0][:2] != (position, token):
            room = min(to_draw, self._sequence.cache.capacity - position)
            tokens = [token, *self._guesses(token, room, guess)]
            positions = range(position, position + len(tokens))
            self._ahead = deque(zip(positions, tokens, self._read(tokens, position), strict=True))
        self._used += self._rounds > 0
        return self._ahead.popleft()[2]

    def _guesses(self, token: int, room: int, guess: Guess) -> list[int]:
        draft, position = self._draft, self._sequence.position
        if not (draft and draft.replayer):
            return []
        self._read_draft = self._read_draft or draft.replayer.reader(self._sequence)
        if not self._read_draft or (self._rounds >= _TRIAL_ROUNDS and self._used < self._cost):
            self._draft = None
            return []
        rows = min(room, _ROWS)
        if self._is_streamed:
            rows = min(rows, max(3, int(_MOST_STREAMED_BYTES / draft.model_bytes)))
        guesses: list[int] = []
        with suppress(InputError):  # logits that are not finite are for the model to report
            while len(guesses) + 1 < rows:
                (prediction,) = self._read_draft(guesses[-1:] or [token], position + len(guesses))
                if (drawn := guess(prediction, guesses)) is None:
                    break
                guesses.append(drawn)
        self._rounds += 1
        self._cost += len(guesses) * draft.share + _CHECK_COST
        return guesses


def _draft_for(runner: Runner, tokens: int) -> Draft | None:
    is_on = os.environ.get("GLASSFORMER_DRAFT") != "0" and tokens >= _SHORTEST_TEXT
    if not (is_on and runner.source and runner.config.kind == "decoder-only"):
        return None
    if runner.ops.precision == "int8":
        return None
    draft = DRAFTS.get(runner) or DRAFTS.setdefault(runner, Draft(runner))
    draft.ask(runner, tokens)
    return draft
