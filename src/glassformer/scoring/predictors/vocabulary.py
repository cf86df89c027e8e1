"""Which of a model's tokens begin a word, continue one, or end the text."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...core.ops import Ops
from ...core.weights import Floats
from ...engine.model import Model, reader_of
from ...engine.running.sequences import Prediction


@dataclass(frozen=True)
class Vocabulary:
    begins_with_space: Floats  # [vocab], 1 or 0
    ends: list[int]
    word_beginnings: NDArray[np.intp]  # a space, and then no white space
    word_continuations: NDArray[np.intp]  # no white space

    def summary(self, ops: Ops, prediction: Prediction) -> tuple[float, float, float]:
        """The entropy in nats, and the probabilities of a space and of the text's end."""
        probs = ops.probabilities(prediction.logits)
        entropy = (probs * (prediction.normalizer - prediction.logits)).sum()
        space, end = (probs * self.begins_with_space).sum(), probs[self.ends].sum()
        return float(entropy), float(space), float(end)


_VOCABULARIES = WeakKeyDictionary[Model, Vocabulary]()


def vocabulary_of(model: Model) -> Vocabulary:
    if model not in _VOCABULARIES:
        ends = sorted(reader_of(model).special_ids.ends)
        spaced, in_word = np.zeros((2, model.config.vocab_size), bool)
        for token in range(min(len(spaced), model.tokenizer.vocab_size)):
            data = model.tokenizer.token_bytes(token)
            spaced[token] = data.startswith(b" ")
            in_word[token] = data == b" " or data.split() == [data.removeprefix(b" ")]
        in_word[ends] = False
        beginnings = np.flatnonzero(in_word & spaced)
        continuations = np.flatnonzero(in_word & ~spaced)
        _VOCABULARIES[model] = Vocabulary(
            spaced.astype(np.float32), ends, beginnings, continuations
        )
    return _VOCABULARIES[model]
