"""What the model's methods return."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..core.weights import Floats
from ..display import notebook
from ..display.table import Table
from ..display.tabular import Tabular, columns_of
from ..display.text import percent, visible
from ..support import checks
from ..support.errors import InputError
from ..support.ranking import top_indices
from ..tokenizers.tokenizer import Tokenizer
from .traces.trace import Trace

FinishReason: TypeAlias = Literal["stop", "length"]
FinishCause: TypeAlias = Literal["end_of_text", "stop_string", "max_tokens", "context"]


class Candidate(NamedTuple):
    """A possible next token."""

    id: int
    text: str
    prob: float


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(Tabular):
    """A probability for every token, after any temperature and filters."""

    probs: Floats  # [vocab]
    _tokenizer: Tokenizer

    def top(self, count: int = 5) -> list[Candidate]:
        """The most likely tokens, best first. Tokens that were filtered out are not among them."""
        best = top_indices(self.probs, checks.whole("count", count, 0))
        kept = [token for token in best if self.probs[token] > 0]
        return [Candidate(i, self._tokenizer.token_text(i), float(self.probs[i])) for i in kept]

    @property
    def entropy(self) -> float:
        """The entropy, in nats."""
        probs = self.probs[self.probs > 0].astype(np.float64)
        return abs(float((probs * np.log(probs)).sum()))

    def _columns(self) -> dict[str, Any]:
        return columns_of(self.top(len(self.probs)), Candidate._fields)

    def __repr__(self) -> str:
        return f"<Distribution {', '.join(f'{c.text!r} {c.prob:.2%}' for c in self.top())}>"

    def _table(self) -> Table:
        top = [candidate._replace(text=visible(candidate.text)) for candidate in self.top(10)]
        title = f"The next token. All others have {percent(max(0.0, 1 - sum(c.prob for c in top)))}"
        return Table.of(title, columns_of(top, ("text", "id", "prob")), prob=".2%", id="d")


class TokenLogit(NamedTuple):
    id: int
    text: str
    logit: float


@dataclass(frozen=True, eq=False, repr=False)
class Logits:
    """What `Model.unembed` gives. It converts with `np.asarray`, and an index picks one vector's."""

    values: Floats  # [..., vocab]
    _tokenizer: Tokenizer

    def top(self, count: int = 5) -> list[TokenLogit]:
        """The tokens that one vector promotes most."""
        return self._extreme(self.values, count)

    def bottom(self, count: int = 5) -> list[TokenLogit]:
        """The tokens that one vector suppresses most."""
        return self._extreme(-self.values, count)

    def __getitem__(self, index: Any) -> Any:
        is_of_vectors = self.values.ndim > 1 and checks.is_whole(index)
        return Logits(self.values[index], self._tokenizer) if is_of_vectors else self.values[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        if self.values.ndim > 1:
            return f"<Logits {list(self.values.shape)}>"
        return f"<Logits {', '.join(f'{t.text!r} {t.logit:.2f}' for t in self.top())}>"

    def _extreme(self, scores: Floats, count: int) -> list[TokenLogit]:
        if scores.ndim > 1:
            raise InputError(
                "These logits are of several vectors. Pick one, as in logits[0].top()."
            )
        best = top_indices(scores[: self._tokenizer.vocab_size], checks.whole("count", count, 0))
        return [TokenLogit(i, self._tokenizer.token_text(i), float(self.values[i])) for i in best]


@dataclass(frozen=True, eq=False)
class Scores(Tabular):
    """How likely the model finds a text. `logprobs[i]` is the natural log for `ids[i + 1]`."""

    ids: list[int]
    logprobs: Floats
    _tokenizer: Tokenizer = field(repr=False)

    @property
    def tokens(self) -> list[str]:
        return [self._tokenizer.token_text(token) for token in self.ids]

    @property
    def total(self) -> float:
        return float(self.logprobs.sum(dtype=np.float64))

    @property
    def perplexity(self) -> float:
        """The exponential of the mean negative log-probability. NaN if no token is scored."""
        with np.errstate(over="ignore"):
            return float(np.exp(-self.total / (len(self.logprobs) or math.nan)))

    def _columns(self) -> dict[str, Any]:
        logprobs = [math.nan, *self.logprobs.tolist()]
        return {"id": self.ids, "token": self.tokens, "logprob": logprobs}

    def _repr_html_(self) -> str:
        title = f"Log-probabilities, with a perplexity of {self.perplexity:,.1f}"
        return notebook.coloured(title, [(self.tokens, self._columns()["logprob"])])


@dataclass(frozen=True)
class Completion:
    """Generated text. `ids` and `logprobs` cover every token drawn, even one that ended the text.

    `logprobs` are the model's own, from before any temperature, penalty or filter.
    """

    text: str
    ids: list[int]
    logprobs: list[float]
    finish_reason: FinishReason
    finish_cause: FinishCause
    trace: Trace | None = field(default=None, compare=False, repr=False)  # if taps were given

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return notebook.text(f"{len(self.ids)} tokens, ended by {self.finish_cause}", self.text)


class Piece(str):
    """The text that streaming one more token adds, which may be empty. It is a str.

    `ids` and `logprobs` hold that token. The last piece also has the whole `completion`.
    """

    ids: list[int]
    logprobs: list[float]
    completion: Completion | None

    @property
    def finish_reason(self) -> FinishReason | None:
        return self.completion.finish_reason if self.completion else None
