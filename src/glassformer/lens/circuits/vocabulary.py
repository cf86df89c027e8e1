"""What a model's vocabulary says of words: which are alike, and which are function words."""

from collections.abc import Sequence
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np

from ...core.weights import Floats
from ...engine.model import Model, runner_of
from ...support.lazy import lazy
from ...tokenizers.tokenizer import is_word

_FUNCTION_WORDS = 150
_FILLERS = 5  # of those, the commonest, such as "the" and "of"
_ROWS_PER_READ = 2048


class Vocabulary:
    def __init__(self, model: Model) -> None:
        self._runner, self.text = runner_of(model), model.tokenizer.token_text
        self.size = min(model.tokenizer.vocab_size, model.config.vocab_size)

    @lazy
    def function_words(self) -> list[str]:
        """The commonest words. Tokenizers number their tokens by frequency, in any language.

        A vocabulary with hardly any words, such as one of characters, has none.
        """
        texts = map(self.text, range(self.size))
        words = (
            text[1:] for text in texts if text[:1] == " " and text[1:].isalpha() and text.islower()
        )
        commonest = list(islice(words, _FUNCTION_WORDS))
        return commonest if len(commonest) == _FUNCTION_WORDS else []

    def is_function_word(self, text: str) -> bool:
        return text.strip().lower() in self.function_words

    def is_filler(self, token: int) -> bool:
        """Whether it can follow almost anything, so that it says next to nothing as an answer."""
        word = self.text(token).strip().lower()
        commonest = [own for own in self.function_words if len(own) > 1][:_FILLERS]
        return word in commonest or (len(word) == 1 and word in self.function_words)

    def is_content(self, token: int) -> bool:
        return is_word(self.text(token)) and not self.is_function_word(self.text(token))

    def cosines(self, phrases: Sequence[Sequence[int]]) -> Floats:
        """[phrase, token]: between each token's centred unembedding and the phrase's mean one."""
        table, (centre, lengths) = self._runner.weights.unembed.weight, self._spread
        rows = [np.mean([table.read(t, t + 1)[0] for t in own], 0) - centre for own in phrases]
        directions = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
        return np.asarray((self._products(directions) - (directions @ centre)[:, None]) / lengths)

    @lazy
    def _spread(self) -> tuple[Floats, Floats]:
        """The mean of all tokens' vectors, and each one's distance from it."""
        table, squares = self._runner.weights.unembed.weight, []
        centre = np.zeros(self._runner.config.d_model, np.float32)
        for start in range(0, self.size, _ROWS_PER_READ):
            rows = table.read(start, min(start + _ROWS_PER_READ, self.size))
            centre += rows.sum(0) / self.size
            squares.append(np.einsum("ij,ij->i", rows, rows))
        distances = np.concatenate(squares) - 2 * self._products(centre[None])[0] + centre @ centre
        return centre, np.sqrt(distances.clip(1e-12))

    def _products(self, vectors: Floats) -> Floats:
        ops = self._runner.ops
        products = ops.unembed(ops.array(vectors.astype(np.float32)), self._runner.weights.unembed)
        return ops.numpy(products)[:, : self.size]


_KNOWN = WeakKeyDictionary[Model, Vocabulary]()


def vocabulary_of(model: Model) -> Vocabulary:
    if model not in _KNOWN:
        _KNOWN[model] = Vocabulary(model)
    return _KNOWN[model]


def shape(text: str) -> tuple[bool, bool, bool]:
    """What a word and its replacement share: being a word, having a capital, and being a number."""
    return is_word(text), text != text.lower(), text.strip().isdigit()
