"""Metrics of one position's logits. They use only ops, so gradients flow through them."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.marks import EncodedPrompt
from ..core.ops import Array, Ops
from ..core.weights import Floats
from ..engine.model import Model
from ..support import checks
from ..support.errors import InputError
from .answers import Expected, Ids, read_answers, refuse_missing_spaces, spelled
from .probes import Probe

# A name; or a function of the logits [vocab], then (right, wrong) or the prompt's index, or all four.
MetricChoice: TypeAlias = str | Probe | Callable[..., Any]

NAMES = ("logit_difference", "logit", "logprob", "prob", "prob_difference", "log_odds", "kl")
FLAT_KL = "The gradient of KL is zero at the run that it is measured from."
_NEED_ONLY_THE_ANSWERS = ("logit_difference", "logit")


class Metric:
    """A metric, with the answers of each of `count` prompts."""

    def __init__(
        self,
        model: Model,
        choice: MetricChoice,
        answers: Any,
        count: int,
        takes_phrases: bool = False,
        prompts: Sequence[EncodedPrompt] = (),
    ) -> None:
        """The answers are checked against any `prompts`, as what comes next."""
        self._function = choice if callable(choice) else None
        self.probe = choice if isinstance(choice, Probe) else None
        if self.probe and answers is not None:
            raise InputError(f"The metric {choice} takes no answers.")
        is_own = self._function or self.probe
        self.name = "" if is_own else checks.choice("metric", choice, NAMES)
        self.quantity = (self.name or getattr(choice, "__name__", str(choice))).replace("_", " ")
        self.quantity = "KL divergence" if self.name == "kl" else self.quantity
        self.quantity = self.probe.quantity if self.probe else self.quantity
        needs_wrong = self.name.endswith("difference")
        self.expected: list[Expected] = []
        if answers is not None:
            wants_pairs = needs_wrong or callable(choice)
            self.expected = read_answers(model, answers, count, wants_pairs)
            if prompts:
                refuse_missing_spaces(model, prompts, answers, wants_pairs)
        elif self.name not in ("", "kl"):
            raise InputError(f"The metric {self.name!r} needs answers.")
        if needs_wrong and any(wrong is None for _, wrong in self.expected):
            raise InputError(
                f"Answers are pairs such as (' Mary', ' John'), for the metric {self.name!r}. "
                "'logprob' and 'prob' take one."
            )
        self._arity = _arity(choice, answers is not None) if callable(choice) else 0
        sides = [side for pair in self.expected for side in pair if side is not None]
        phrases = [side for side in sides if isinstance(side, tuple)]
        if phrases and not (takes_phrases and self.name not in ("", "logit", "kl")):
            pieces = ", ".join(repr(model.tokenizer.token_text(token)) for token in phrases[0][:8])
            raise InputError(
                f"The answer {spelled(model, phrases[0])!r:.60} is {len(phrases[0])} tokens "
                f"({pieces}), and must be one here. Use its first piece; or use why, sweep or patch, "
                "with a metric of probabilities or the logit difference."
            )
        self.has_phrases = bool(phrases)
        self.tokens: list[int] | None = None  # if it needs only these tokens' logits
        if self.name in _NEED_ONLY_THE_ANSWERS and not phrases:
            self.tokens = np.unique(np.hstack(sides)).tolist()

    @staticmethod
    def of_one_prompt(
        model: Model,
        choice: MetricChoice | None,
        answers: Any,
        alone: str = "logprob",
        prompt: EncodedPrompt | None = None,
    ) -> "Metric":
        """By default a pair's logit difference, or the metric `alone` of a single answer."""
        if choice is None and answers is None:
            raise InputError("Give answers=, such as ' Mary' or (' Mary', ' John').")
        if choice is None:
            (expected,) = read_answers(model, answers, 1, True)
            choice = alone if expected.wrong is None else "logit_difference"
        return Metric(model, choice, answers, 1, prompts=[prompt] if prompt else ())

    def measure(self, logits: Floats, index: int = 0, reference: Any = None) -> float:
        """The metric as a float. A named metric is computed in float64.

        With phrases, `logits` has the rows of each of `continuations` in turn.
        """
        if self.has_phrases:
            return self.of_logprobs(*self.logprobs(logits, index))
        exact = logits.astype(float) if self.name else logits
        value = self(Ops(), exact, index, reference)
        try:
            return float(value)
        except (TypeError, ValueError):
            raise InputError(f"A metric must give one number, not {value!r:.60}.") from None

    def continuations(self, index: int) -> list[tuple[int, ...]]:
        """What must be read after a prompt to score its answers: all but the last token of each."""
        sides = self.expected[index] if self.has_phrases else [0]
        return list(dict.fromkeys(before_last(side) for side in sides if side is not None))

    def logprobs(self, logits: Floats, index: int = 0) -> list[float]:
        """Of the right answer, and of any wrong one."""
        continuations = self.continuations(index)
        ends = np.cumsum([1 + len(tokens) for tokens in continuations])
        rows = dict(zip(continuations, np.split(np.atleast_2d(logits), ends[:-1]), strict=True))
        sides = (side for side in self.expected[index] if side is not None)
        return [float(logprob_of(s, Ops(), rows[before_last(s)].astype(float))) for s in sides]

    def of_logprobs(self, right: float, wrong: float = -math.inf) -> float:
        """For one token each, the difference of log-probabilities is that of the logits."""
        if self.name == "log_odds":
            return right - math.log(max(-math.expm1(right), 1e-300))
        if self.name.startswith("prob"):
            return math.exp(right) - (math.exp(wrong) if self.name == "prob_difference" else 0)
        return right - (wrong if self.name == "logit_difference" else 0)

    def derivatives(self, logprobs: Sequence[float]) -> list[float]:
        """Of `of_logprobs`, by each of its arguments."""
        if self.name == "log_odds":
            return [1 / max(-math.expm1(logprobs[0]), 1e-30)]
        signs = [1, -1] if self.name.endswith("difference") else [1]
        is_prob = self.name.startswith("prob")
        return [
            sign * (math.exp(x) if is_prob else 1) for sign, x in zip(signs, logprobs, strict=False)
        ]

    def __call__(self, ops: Ops, logits: Array, index: int = 0, reference: Any = None) -> Array:
        """`logits` covers the vocabulary, or only `tokens`. KL's `reference` is log-probabilities."""
        if self.tokens is not None and len(logits) > len(self.tokens):
            logits = logits[self.tokens]
        right, wrong = self.expected[index] if self.expected else (0, 0)
        if self._function:
            arguments = {1: (), 2: (index,), 3: (right, wrong), 4: (right, wrong, index)}
            return self._function(logits, *arguments[self._arity])
        if self.name == "kl":
            likely = np.flatnonzero(reference > -np.inf)
            gaps = ops.array(reference[likely]) - ops.log_softmax(logits)[likely]
            return (ops.array(np.exp(reference[likely])) * gaps).sum()
        if self.name.startswith("prob"):
            probs = ops.softmax(logits)
            return probs[right].sum() - (probs[wrong].sum() if self.name != "prob" else 0)
        if self.name == "log_odds":
            others = np.delete(np.arange(len(logits)), right)
            return self._pooled(ops, logits, right) - ops.log_sum_exp(logits[others])[0]
        values = ops.log_softmax(logits) if self.name == "logprob" else logits
        if self.name == "logit_difference":
            return self._pooled(ops, values, right) - self._pooled(ops, values, wrong)
        return self._pooled(ops, values, right)

    def _pooled(self, ops: Ops, values: Array, ids: Any) -> Array:
        """A set's logit is that of one token which had all of its probability."""
        places = ids if self.tokens is None else np.searchsorted(self.tokens, ids).tolist()
        return ops.log_sum_exp(values[places])[0] if isinstance(ids, list) else values[places]


def before_last(answer: Ids) -> tuple[int, ...]:
    return answer[:-1] if isinstance(answer, tuple) else ()


def logprob_of(answer: Ids, ops: Ops, logits: Array) -> Array:
    """From the logits at the prompt's last position, and at each token of a phrase but its last."""
    logprobs = ops.log_softmax(logits.reshape(-1, logits.shape[-1]))
    if isinstance(answer, list):
        return ops.log_sum_exp(logprobs[0][answer])[0]
    tokens = answer if isinstance(answer, tuple) else (answer,)
    return sum(logprobs[row][token] for row, token in enumerate(tokens))


def _arity(function: Callable[..., Any], has_answers: bool) -> int:
    counts = (3, 4, 2, 1) if has_answers else (2, 1)
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in ones have none
        return counts[0]
    parameters = list(signature.parameters.values())
    required = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    if not has_answers and required == 1 and "index" not in signature.parameters:
        return 1  # so that the index does not land in an option, such as np.max's axis
    for count in counts:
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return count
    raise InputError(
        "A metric is a function of (logits) or (logits, index); or with answers, of (logits, right, "
        "wrong) or (logits, right, wrong, index)."
    )
