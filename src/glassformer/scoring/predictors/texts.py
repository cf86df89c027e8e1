"""A text as its tokens, and what the two ways of reading it have in common."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...support.lazy import lazy
from ...tokenizers.tokenizer import Token
from ..stimuli.passages import JoinedText
from .predictions import Predictions

Report: TypeAlias = Callable[[float], object]  # is told what share of the work is done


@dataclass(frozen=True)
class Tokenized:
    passage: JoinedText
    tokens: list[Token]  # the context's too
    ids: list[int]
    unknown: list[int]  # the words that the tokenizer cannot spell

    @lazy
    def cuts(self) -> list[int]:
        """Word n has the tokens from cut n to the next: those that start before it ends."""
        starts = [token.start for token in self.tokens]
        ends = [self.passage.context_end, *(word.end for word in self.passage.words)]
        return [bisect_left(starts, end) for end in ends]


class Predicted(NamedTuple):
    """Each has a row for every token, and one more. They differ if each word has its own context."""

    before: Predictions  # row n is the prediction of token n
    after: Predictions  # row n is what follows a word that ends just before token n
