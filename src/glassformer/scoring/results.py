"""What scoring returns. A missing value is NaN."""

import math
import operator
from dataclasses import astuple, dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

from ..display.table import Table
from ..display.tabular import Tabular, columns_of
from ..display.text import percent, sanitized

LEFT_TO_RIGHT_ONLY = ("surprisal_corrected", "entropy")


def layer_column(layer: int) -> str:
    return f"surprisal_layer_{layer}"


class WordSurprisal(NamedTuple):
    """A word, or a region of several words, which has the index of its first."""

    word_index: int
    word: str
    tokens: int
    surprisal: float  # of its tokens, summed
    surprisal_corrected: float  # of the word as a whole, its end included
    entropy: float  # of the next token, before the word


class SubwordSurprisal(NamedTuple):
    """One token of a word."""

    word_index: int
    word: str
    token_index: int
    token: str
    token_id: int
    surprisal: float
    entropy: float


@dataclass(frozen=True, repr=False)
class Surprisal(Tabular):
    """One text's surprisal, in `unit`. `regions` has None for an empty one.

    `layers` has the raw surprisal by the logit lens, for each number of blocks that was asked for.
    A masked model gives pseudo-log-likelihood, and no corrected surprisal or entropy.
    """

    text: str
    unit: str
    words: list[WordSurprisal]
    regions: list[WordSurprisal | None]
    tokens: list[SubwordSurprisal]
    layers: dict[int, "Surprisal"] = field(default_factory=dict)
    unknown: list[int] = field(default_factory=list)  # the words that the tokenizer cannot spell

    @property
    def total(self) -> float:
        """The summed surprisal of all tokens that have something before them, if no word is unknown."""
        scored = [token.surprisal for token in self.tokens if not math.isnan(token.surprisal)]
        return math.fsum(scored) if scored and not self.unknown else math.nan

    @property
    def total_corrected(self) -> float:
        values = [word.surprisal_corrected for word in self.words if word.tokens]
        return math.fsum(values) if values and not self.unknown else math.nan

    @property
    def measures(self) -> tuple[str, ...]:
        """The fields of a word that have values. A masked model gives only the first."""
        is_scored = not all(math.isnan(word.surprisal) for word in self.words)
        is_raw = is_scored and all(math.isnan(word.entropy) for word in self.words)
        return ("surprisal",) if is_raw else ("surprisal", *LEFT_TO_RIGHT_ONLY)

    def _table(self) -> Table:
        columns = columns_of(self.words, [*self.measures, "word"])
        return Table.of(f"In {self.unit}", columns, **dict.fromkeys(self.measures, ".2f"))

    def _columns(self) -> dict[str, Any]:
        columns = columns_of(self.words, ["word_index", "word", "tokens", *self.measures])
        for layer, own in self.layers.items():
            columns[layer_column(layer)] = [word.surprisal for word in own.words]
        return columns


class ClozeWord(NamedTuple):
    word: str
    probability: float  # of the word as a whole, its end included


@dataclass(frozen=True, repr=False)
class Cloze(Tabular):
    """The likeliest words after a context, best first, and the target's probability and rank."""

    context: str
    words: list[ClozeWord]
    target: str | None
    probability: float  # the target's
    rank: int | None  # the target's, from 1, if it is among the words

    def _columns(self) -> dict[str, Any]:
        return columns_of(self.words, ClozeWord._fields)

    def _table(self) -> Table:
        place = f"rank {self.rank}" if self.rank else "not among these"
        title = (
            self.target
            and f"The target {sanitized(self.target)}: {percent(self.probability)}, {place}"
        )
        return Table.of(title or "", self._columns(), probability=".2%")


class Accuracy(NamedTuple):
    """How many minimal pairs a model got right."""

    model: str
    group: tuple[str, ...]  # the cells that its pairs share; none for all pairs together
    pairs: int
    correct: int

    @property
    def accuracy(self) -> float:
        return self.correct / self.pairs if self.pairs else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval, which assumes that the pairs are independent."""
        return _wilson(self.correct, self.pairs)


class SuiteAccuracy(NamedTuple):
    """For how many of a test suite's items one of its predictions held."""

    model: str
    suite: str
    prediction: int  # from 0, in the suite's order
    items: int
    correct: int
    start_token: str | None  # which was read before each sentence

    @property
    def accuracy(self) -> float:
        return self.correct / self.items if self.items else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval."""
        return _wilson(self.correct, self.items)


def _wilson(correct: int, count: int) -> tuple[float, float]:
    if not count:
        return math.nan, math.nan
    z = NormalDist().inv_cdf(0.975)
    centre = correct + z**2 / 2
    spread = z * math.sqrt(correct * (1 - correct / count) + z**2 / 4)
    total = count + z**2
    return max(0, (centre - spread) / total), min(1, (centre + spread) / total)


@dataclass(frozen=True)
class Perplexity:
    """A text's totals, or with `+` or `sum` a corpus's."""

    documents: int = 0
    tokens: int = 0  # that were scored
    words: int = 0  # between white space, in the text of those tokens
    bytes: int = 0  # of that text, in UTF-8
    logprob: float = 0.0  # in nats

    @property
    def perplexity(self) -> float:
        return _exp(self._nats_per(self.tokens))

    @property
    def word_perplexity(self) -> float:
        return _exp(self._nats_per(self.words))

    @property
    def bits_per_byte(self) -> float:
        return self._nats_per(self.bytes) / math.log(2)

    def _nats_per(self, count: int) -> float:
        return -self.logprob / count if count and self.tokens else math.nan

    def __add__(self, other: "Perplexity") -> "Perplexity":
        return Perplexity(*map(operator.add, astuple(self), astuple(other)))

    def __radd__(self, other: int) -> "Perplexity":
        return self if other == 0 else NotImplemented


def _exp(x: float) -> float:
    return math.inf if x > 709 else math.exp(x)
