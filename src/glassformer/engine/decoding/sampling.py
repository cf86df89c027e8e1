"""From logits to a distribution, and from that to one token. Order and ties are transformers'."""

import hashlib
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from ...core.ops import Ops
from ...core.weights import Floats
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_python
from ..prompts.reader import PromptReader

_GREEDY_BELOW = 1e-30  # dividing by less could overflow float32
_ROUNDING = 1e-7  # so that .5 and .25 reach a top_p of .75 even if each was rounded down
_BLOCK = 256  # tokens, of which a draw first chooses a block
_LIMITS: dict[str, tuple[float, float]] = {
    "presence_penalty": (-1000, 1000),
    "frequency_penalty": (-1000, 1000),
    "temperature": (0, math.inf),
    "repetition_penalty": (1e-6, 10**6),
    "top_p": (0, 1),
    "min_p": (0, 1),
}


class SamplingOptions(TypedDict, total=False):
    temperature: float
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float
    presence_penalty: float  # taken from the logit of each token that has been generated
    frequency_penalty: float  # and this, for each time that it has been
    logit_bias: Mapping[int, float] | None  # added to the logits of these ids


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None

    def __post_init__(self) -> None:
        """Checks each setting, and keeps it as a plain Python number."""
        for name, limits in _LIMITS.items():
            if getattr(self, name) is not None or name not in ("top_p", "min_p"):
                object.__setattr__(self, name, checks.number(name, getattr(self, name), *limits))
        if self.top_k is not None:
            object.__setattr__(self, "top_k", checks.whole("top_k", self.top_k, 0))
        if not isinstance(self.logit_bias, Mapping | None):
            raise InputError(f"logit_bias maps token ids to numbers, not {self.logit_bias!r:.60}.")
        biases = {
            as_python(token): checks.number("A logit_bias", bias, -(10**6), 10**6)
            for token, bias in (self.logit_bias or {}).items()
        }
        object.__setattr__(self, "logit_bias", biases)

    def adjusted(self, logits: Floats, seen: Sequence[int], generated: int = 0) -> Floats:
        """With the penalties and biases, after `seen`, the last of which were `generated`."""
        if self.repetition_penalty != 1:
            logits = _penalized(logits, seen, float(self.repetition_penalty))
        if self.logit_bias:
            logits = logits.copy()
            logits[list(self.logit_bias)] += np.array(list(self.logit_bias.values()), np.float32)
        if generated and (self.presence_penalty or self.frequency_penalty):
            ids, counts = np.unique(seen[-generated:], return_counts=True)
            logits = logits.copy()
            logits[ids] -= self.presence_penalty + self.frequency_penalty * counts
        return logits

    def probabilities(self, logits: Floats, seen: Sequence[int], ops: Ops) -> Floats:
        """[vocab] -> [vocab], after the tokens that have been `seen`."""
        return self.distribution(self.adjusted(logits, seen), ops)

    def distribution(self, logits: Floats, ops: Ops) -> Floats:
        """The temperature and the filters, on logits that have been `adjusted`."""
        best = logits.argmax()  # or the first NaN
        if not math.isfinite(logits[best]):
            raise InputError("After the edits and penalties, the logits are not finite numbers.")
        if self.temperature < _GREEDY_BELOW:
            probs = np.zeros_like(logits)
            probs[best] = 1
            return probs
        if self.top_k and self.top_k < len(logits):  # before the division, which can make ties
            threshold = np.partition(logits, -self.top_k)[-self.top_k]
            logits = np.where(logits < threshold, -np.inf, logits)
        if self.temperature != 1:
            with np.errstate(over="ignore"):
                logits = (logits - logits[best]) / min(float(self.temperature), 1e30)
        probs = ops.probabilities(logits)
        if self.top_p is not None and self.top_p < 1:
            probs = _only(probs, _nucleus(probs, self.top_p))
        if self.min_p:
            probs = _only(probs, probs >= self.min_p * probs.max())
        return probs


@np.errstate(over="ignore")
def _penalized(logits: Floats, seen: Sequence[int], penalty: float) -> Floats:
    ids = np.array(seen)
    ids = ids[ids < len(logits)]
    logits = logits.copy()
    logits[ids] = np.where(logits[ids] < 0, logits[ids] * penalty, logits[ids] / penalty)
    return logits


def _nucleus(probs: Floats, top_p: float) -> np.ndarray:
    """The fewest most likely tokens that reach top_p. Of tied tokens, the lower ids go first."""
    ascending = np.sort(probs[probs > 0])
    mass = np.cumsum(ascending, dtype=np.float64)
    dropped = np.searchsorted(mass[:-1], (1 - top_p + _ROUNDING) * mass[-1], side="right")
    threshold = ascending[dropped]
    keep: np.ndarray = probs >= threshold
    keep[np.flatnonzero(probs == threshold)[: dropped - ascending.searchsorted(threshold)]] = False
    return keep


def _only(probs: Floats, keep: np.ndarray) -> Floats:
    kept: Floats = probs * keep
    kept /= kept.sum()
    return kept


class Sampler:
    """Draws by Gumbel-max, with noise that depends only on a seed, a sample's number and the text.

    So a seeded text is the same in any batch, and whether it is made at once or token by token. And
    two distributions that are nearly the same nearly always give the same token, which drafting needs.
    """

    def __init__(self, seed: int, sample: int, ids: Sequence[int]) -> None:
        self._hash = hashlib.shake_128(f"{seed} {sample}:".encode() + _packed(ids))

    def append(self, token: int) -> None:
        self._hash.update(_packed([token]))

    def draw(self, probs: Floats, after: Sequence[int] = ()) -> int:
        """The token that follows the text, or that would follow these further tokens.

        It draws a block of tokens and then one within it, as noise for every token would be slow.
        """
        text = self._hash.copy()
        text.update(_packed(after))
        blocks = np.add.reduceat(probs, np.arange(0, len(probs), _BLOCK))
        words = np.frombuffer(text.digest(4 * (_BLOCK + len(blocks))), "<u4")
        # Dividing a probability by an exponential variate adds a Gumbel variate to its logarithm.
        noise = -np.log((words + 0.5) / 2**32)
        start = _BLOCK * int((blocks / noise[_BLOCK:]).argmax())
        within = probs[start : start + _BLOCK]
        return start + int((within / noise[: len(within)]).argmax())


def _packed(ids: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(ids)}I", *ids)


def checked_sampling(reader: PromptReader, options: SamplingOptions) -> Sampling:
    """The sampling settings among these, checked against the vocabulary."""
    sampling = Sampling(**checks.only(options, SamplingOptions))
    size = min(reader.tokenizer.vocab_size, reader.config.vocab_size)
    for token in sampling.logit_bias or ():
        checks.whole("An id in logit_bias", token, 0, size - 1)
    return sampling
