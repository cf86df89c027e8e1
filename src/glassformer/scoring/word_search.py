"""Finds the likeliest whole words after a context, of any number of tokens.

The search is best-first over token prefixes. No word is likelier than its prefix, so the search
is exact if it stops when no prefix can beat the words already found.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ..engine.model import reader_of, runner_of
from ..engine.running.sequences import Prediction, TokenSequence
from ..support.errors import InputError, warn
from ..support.ranking import top_indices
from .predictors.vocabulary import vocabulary_of
from .results import ClozeWord
from .words import WordScorer

MOST_WORDS = 1000
_FEW = 32
MOST_BEGINNINGS = 20_000  # that are tried after one context
_FEWEST_TOKENS = 8  # that the window must have room for
_PREFIXES_AT_ONCE = 16
_NO_WORD_ENDS = (
    "No space marks the end of a word in this script. So the listed words are only the likeliest next "
    "characters, or tokens of several. A target's probability is that of all its characters."
)


@dataclass(order=True)
class _Siblings:
    """The one-token extensions of a prefix, likeliest first. Only the next one is on the heap."""

    cost: float  # minus the log-probability of the next
    ids: list[int] = field(compare=False)
    rest: Iterator[tuple[float, int]] = field(compare=False)


class WordSearch:
    def __init__(self, scorer: WordScorer, context: str, count: int) -> None:
        self._scorer, self._context, self._count = scorer, context, count
        self._runner, self._vocabulary = runner_of(scorer.model), vocabulary_of(scorer.model)
        self._start = scorer.before_word(scorer.joined([context]))
        self._prompt = self._start.ids
        window = scorer.predictor.sliding.window
        self._room = window - len(self._prompt)
        if not self._prompt:
            raise InputError("With no start token, the next word needs a context.")
        if self._room < _FEWEST_TOKENS:
            raise InputError(
                f"The context {context[:40]!r}... has {len(self._prompt):,} tokens, and the limit is "
                f"{window - _FEWEST_TOKENS:,}, which leaves room for a word. Keep only its end."
            )
        self._frontier: list[_Siblings] = []
        self._found: list[tuple[float, str]] = []  # the best so far, as a heap of log-probabilities

    def run(self) -> list[ClozeWord]:
        prompt = self._sequence([], keep_cache=True)
        (prediction,) = self._runner.predict([prompt], [1])
        _, space, end = self._vocabulary.summary(self._runner.ops, prediction.checked())
        start = self._start
        opening = float(
            self._scorer.correction.at_word_start(space, end, start.is_spaced, start.is_first)
        )
        if start.is_unspaced_script:
            opening = 0.0
            reader_of(self._scorer.model).warn_once(_NO_WORD_ENDS)
        vocabulary = self._vocabulary
        firsts = vocabulary.word_beginnings if start.is_spaced else vocabulary.word_continuations
        self._branch([], -opening, prediction, firsts)
        tried, cut_off = 0, -math.inf
        while batch := list(islice(self._likeliest(), _PREFIXES_AT_ONCE)):
            if tried >= MOST_BEGINNINGS:
                cut_off = max(cut_off, batch[0][0])
                break
            tried += len(batch)
            for (logprob, ids), after in zip(batch, self._predict(prompt, batch), strict=True):
                word = self._spelled(ids)
                if not start.is_unspaced_script:
                    _, space, end = vocabulary.summary(self._runner.ops, after.checked())
                    self._keep(
                        word, ids, logprob + float(self._scorer.correction.at_word_end(space, end))
                    )
                elif word and not word.endswith("\ufffd"):
                    self._keep(word, ids, logprob)
                    continue
                if len(ids) < self._room:
                    self._branch(ids, logprob, after, vocabulary.word_continuations)
                else:
                    cut_off = max(cut_off, logprob)
        if cut_off > self._threshold:
            warn(
                f"The search after {self._context[-40:]!r} reached its limit, so a word with a "
                f"probability of up to {math.exp(cut_off):.2g} may be missing. Ask for fewer words."
            )
        best = sorted(self._found, key=lambda found: (-found[0], found[1]))
        return [ClozeWord(word, math.exp(logprob)) for logprob, word in best]

    @property
    def _threshold(self) -> float:
        """The log-probability that a word must beat."""
        return self._found[0][0] if len(self._found) == self._count else -math.inf

    def _likeliest(self) -> Iterator[tuple[float, list[int]]]:
        while self._frontier and -self._frontier[0].cost > self._threshold:
            best = heapq.heappop(self._frontier)
            self._push(best.ids[:-1], best.rest)
            yield -best.cost, best.ids

    def _push(self, ids: list[int], options: Iterator[tuple[float, int]]) -> None:
        for logprob, token in islice(options, 1):
            heapq.heappush(self._frontier, _Siblings(-float(logprob), [*ids, int(token)], options))

    def _branch(
        self, ids: list[int], logprob: float, after: Prediction, tokens: NDArray[np.intp]
    ) -> None:
        logprobs = logprob + (after.logits[tokens] - after.normalizer).astype(np.float64)
        viable = np.flatnonzero(logprobs > self._threshold)
        self._push(ids, _descending(logprobs[viable], tokens[viable]))

    def _predict(
        self, prompt: TokenSequence, batch: list[tuple[float, list[int]]]
    ) -> Iterator[Prediction]:
        sequences = [self._sequence(ids) for _, ids in batch]
        for sequence in sequences:
            sequence.start_from(prompt, len(prompt))
        return self._runner.predict(sequences, [1] * len(sequences))

    def _sequence(self, more: list[int], keep_cache: bool = False) -> TokenSequence:
        edits = self._scorer.readout.edits
        sequence = self._runner.sequence([*self._prompt, *more], edits, keep_cache=keep_cache)
        if sequence.depends_on_position or sequence.is_observed:
            raise InputError(
                "cloze tries words of many lengths, so its edits must be the same at every position."
            )
        return sequence

    def _spelled(self, ids: list[int]) -> str:
        data = b"".join(map(self._scorer.model.tokenizer.token_bytes, ids))
        return data.decode("utf-8", "replace").removeprefix(" ")

    def _keep(self, word: str, ids: list[int], logprob: float) -> None:
        """Keeps the word if it is among the best, and these tokens are its canonical tokenization."""
        if logprob <= self._threshold:
            return
        tokens = [*self._prompt, *ids]
        if word.split() == [word] and self._scorer.ids(self._context, word) == tokens:
            heapq.heappush(self._found, (logprob, word))
            if len(self._found) > self._count:
                heapq.heappop(self._found)


def _descending(logprobs: np.ndarray, tokens: np.ndarray) -> Iterator[tuple[float, int]]:
    """Most are never reached, so they are sorted only once the best few have been."""
    for start, stop in ((0, _FEW), (_FEW, MOST_BEGINNINGS + 1)):
        order = top_indices(logprobs, min(stop, len(logprobs)))[start:]
        yield from zip(logprobs[order], tokens[order], strict=True)
