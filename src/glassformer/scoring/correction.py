"""The whitespace corrections of Pimentel and Meister (2024) and of Oh and Schuler."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

CORRECTIONS = ("pimentel-meister", "oh-schuler")


@dataclass(frozen=True)
class Correction:
    """P(word) = p(its tokens) * closing / opening. Both are given as logarithms.

    `space` and `end` are the probabilities that the next token begins with a space or ends the text.
    """

    name: str

    def at_word_end(self, space: ArrayLike, end: ArrayLike) -> np.ndarray:
        return _log(np.add(space, end) if self.name == "pimentel-meister" else space)

    def at_word_start(
        self, space: ArrayLike, end: ArrayLike, is_spaced: ArrayLike, is_first: ArrayLike
    ) -> np.ndarray:
        """A word with no space before it has no divisor, unless it is the first of a text."""
        first = _log(np.subtract(1, space)) if self.name == "pimentel-meister" else 0
        return np.where(is_spaced, self.at_word_end(space, end), np.where(is_first, first, 0))


def _log(probability: ArrayLike) -> np.ndarray:
    return np.asarray(np.log(np.maximum(probability, 1e-38)))
