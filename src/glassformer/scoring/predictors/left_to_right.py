"""A model that predicts each token from those before it."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...engine.model import Model, reader_of, runner_of
from ...engine.prompts.reader import one_token
from ...engine.running.batching import batches
from ...support.errors import InputError
from .predictions import predict
from .readout import Readout
from .texts import Predicted, Report, Tokenized
from .vocabulary import Vocabulary, vocabulary_of
from .windows import Sliding, Window


@dataclass(frozen=True)
class LeftToRightPredictor:
    model: Model
    start: list[int]
    sliding: Sliding
    context_words: int | None = None  # that are seen before each word, if not all

    @property
    def settings(self) -> dict[str, object]:
        start = next(map(self.model.tokenizer.token_text, self.start), None)
        limit = {} if self.context_words is None else {"context_words": self.context_words}
        return {"start_token": start, **vars(self.sliding), **limit}

    def predict(
        self, texts: Sequence[Tokenized], readout: Readout, report: Report | None, raw_only: bool
    ) -> Iterator[Predicted]:
        """`raw_only` spares the work of all but the log-probabilities."""
        vocabulary = None if raw_only else vocabulary_of(self.model)
        if self.context_words is not None:
            for done, text in enumerate(texts, 1):
                yield self._word_by_word(text, self.context_words, readout, vocabulary)
                if report:
                    report(done / len(texts))
            return
        windows = [list(self._windows(text.ids)) for text in texts]
        flat = [window for own in windows for window in own]
        predicted = iter(predict(runner_of(self.model), flat, readout, vocabulary, report))
        for own in windows:
            # With no start token, the first token has no prediction.
            none = np.full((0 if self.start and own else 1, readout.width), np.nan)
            before = np.concatenate([none, *(next(predicted) for _ in own)])
            yield Predicted(before, before)

    def prompts(self, ids: list[int]) -> Iterator[tuple[list[int], range]]:
        """Prompts that hold a text, each with some of its positions: every token's once, in order."""
        for window in self._windows(ids):
            yield window.ids, range(max(window.first, len(self.start)), len(window.ids))

    def _windows(self, ids: list[int]) -> Iterator[Window]:
        return self.sliding.over(ids, self.start if ids else ())

    def _word_by_word(
        self, text: Tokenized, count: int, readout: Readout, vocabulary: Vocabulary | None
    ) -> Predicted:
        """Each word is read by itself, after the start token and the `count` words before it."""
        before, after = np.full((2, len(text.ids) + 1, readout.width), np.nan)
        for batch in batches(self._recent(text, count), lambda word: len(word[0].ids)):
            predicted = predict(runner_of(self.model), [w for w, _ in batch], readout, vocabulary)
            for (_, end), rows in zip(batch, predicted, strict=True):
                before[end + 1 - len(rows) : end], after[end] = rows[:-1], rows[-1]
        return Predicted(before, after)

    def _recent(self, text: Tokenized, count: int) -> Iterator[tuple[Window, int]]:
        """For each word, its window and the index after its last token."""
        starts = [token.start for token in text.tokens]
        earlier = re.finditer(r"\S+", text.passage.text[: text.passage.context_end])
        cuts = [0, *(bisect_left(starts, word.end()) for word in earlier), *text.cuts[1:]]
        for word, (first, end) in enumerate(pairwise(cuts)):
            if first < text.cuts[0] or first == end:
                continue
            ids = [*self.start, *text.ids[cuts[max(0, word - count)] : end]]
            if len(ids) > self.sliding.window:
                raise InputError(
                    f"A word and the {count:,} before it have {len(ids):,} tokens, and the window "
                    f"holds {self.sliding.window:,}. Give fewer context words."
                )
            yield Window(ids, max(0, len(ids) - (end - first) - 1), None), end


def start_ids(model: Model, bos: bool, start_token: str | int | None) -> list[int]:
    """What the model reads before a text."""
    reader = reader_of(model)
    if start_token is None:
        return [reader.start_token()] if bos else []
    if not bos:
        raise InputError(
            "start_token names a token to start from, so it cannot go with bos=False (--no-bos)."
        )
    return [one_token(reader, start_token, "start token")]
