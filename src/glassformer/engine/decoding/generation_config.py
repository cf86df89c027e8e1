"""What a checkpoint's generation_config.json asks of decoding, with transformers' meanings.

It holds for a beam search, for an encoder-decoder model, and in a chat. Plain sampling from a
decoder-only model takes none of it, and shows the model as it is.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.config import Settings
from ...core.weights import Floats
from ...support.checks import is_whole

SAMPLING = ("temperature", "top_k", "top_p", "min_p")

# Settings that Glassformer lacks, each with the value at which it changes nothing.
_UNSUPPORTED = {
    "constraints": None,
    "dola_layers": None,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_decoder_ids": None,
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "stop_strings": None,
    "token_healing": False,
    "watermarking_config": None,
}
_UNSUPPORTED_IN_SAMPLING = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}


def with_defaults(
    options: Mapping[str, Any], own: Settings, *, samples: bool, forced: int = 0
) -> dict[str, Any]:
    """The options of `generate`, with the checkpoint's for those that are left open.

    `samples` says whether to sample, if neither of them does. `forced` tokens, such as BART's
    <s>, are part of the prompt here, and count towards the checkpoint's max_new_tokens.
    """
    given = {name: value for name, value in options.items() if value is not None}
    defaults = {"repetition_penalty": own.number("repetition_penalty", 1)}
    if own.get("max_new_tokens"):
        defaults["max_tokens"] = own.size("max_new_tokens", None) - forced
    _refuse(own, _UNSUPPORTED)
    if "beams" in given:
        return defaults | given
    if not given.keys().isdisjoint(SAMPLING) or own.flag("do_sample", samples):
        _refuse(own, _UNSUPPORTED_IN_SAMPLING)
        if given.keys().isdisjoint(SAMPLING) and own.size("num_beams", 1) > 1:
            raise own.error(
                "do_sample with num_beams is not supported. Choose beams, or a temperature."
            )
        defaults |= {name: own.get(name) for name in SAMPLING if own.get(name) is not None}
    elif own.size("num_beams", 1) > 1 and not samples:
        defaults["beams"] = own.size("num_beams", 1)
    else:
        defaults["temperature"] = 0
    return defaults | given


def _refuse(own: Settings, neutral: Mapping[str, object]) -> None:
    own.refuse(*(key for key, value in neutral.items() if own.get(key) != value))


@dataclass(frozen=True)
class PartialText:
    """A text that is being generated."""

    ids: list[int]  # with its prompt's
    generated: int
    forced: int  # tokens of the prompt that count as generated, such as BART's <s>
    source: Sequence[int]  # what an encoder read, or else the prompt
    ends: Collection[int]
    is_at_last_step: bool


@dataclass(frozen=True)
class Constraints:
    """The tokens that a checkpoint favours, bans or forces, given the text so far."""

    sequence_bias: Sequence[tuple[list[int], float]] = ()  # for the last token of each run
    banned: Sequence[list[int]] = ()  # tokens, and runs of tokens
    banned_first: Sequence[int] = ()
    no_repeat_ngram_size: int = 0
    encoder_no_repeat_ngram_size: int = 0
    min_length: int = 0  # of the prompt and the text together, before which no end token may come
    min_new_tokens: int = 0  # likewise, of the text alone
    forced_ends: Sequence[int] = ()  # all that may come at the last step

    @staticmethod
    def of(own: Settings, ends: Collection[int]) -> "Constraints":
        def ids(key: str, value: object) -> list[int]:
            listed: list[Any] = value if isinstance(value, list) else [value]
            if not all(is_whole(token) and token >= 0 for token in listed):
                raise own.error(f"{key} must hold token ids, not {value!r:.60}.")
            return listed

        def tokens(key: str) -> list[int]:
            return ids(key, own.get(key, []))

        try:
            runs = [ids("bad_words_ids", run) for run in own.get("bad_words_ids", [])]
            biases = own.get("sequence_bias", [])
            biases = [(ids("sequence_bias", run), float(bias)) for run, bias in biases]
        except (TypeError, ValueError):
            raise own.error(
                "bad_words_ids must be like [[7, 8]], and sequence_bias like [[[7, 8], -1.5]]."
            ) from None
        runs = [run for run in runs if len(run) > 1 or not set(run) <= set(ends)]
        has_new_minimum = own.get("min_new_tokens") is not None
        return Constraints(
            sequence_bias=tuple(biases),
            banned=(*runs, *([token] for token in tokens("suppress_tokens"))),
            banned_first=tuple(tokens("begin_suppress_tokens")),
            no_repeat_ngram_size=int(own.number("no_repeat_ngram_size", 0)),
            encoder_no_repeat_ngram_size=int(own.number("encoder_no_repeat_ngram_size", 0)),
            min_length=0 if has_new_minimum else int(own.number("min_length", 0)),
            min_new_tokens=int(own.number("min_new_tokens", 0)),
            forced_ends=tuple(tokens("forced_eos_token_id")),
        )

    def biased(self, scores: Floats, ids: list[int]) -> Floats:
        """This comes before any penalty."""
        if self.sequence_bias:
            scores = scores.copy()
        for run, bias in self.sequence_bias:
            if _would_complete(ids, run) and run[-1] < len(scores):
                scores[run[-1]] += np.float32(bias)
        return scores

    def masked(self, scores: Floats, text: PartialText) -> Floats:
        """With minus infinity for each token that may not come next."""
        if self.forced_ends and text.is_at_last_step:
            scores = np.full_like(scores, -np.inf)
            scores[list(self.forced_ends)] = 0
        elif ruled_out := [token for token in self._ruled_out(text) if token < len(scores)]:
            scores = scores.copy()
            scores[ruled_out] = -np.inf
        return scores

    def _ruled_out(self, text: PartialText) -> list[int]:
        ids = text.ids
        runs = [
            *self.banned,
            *_ngrams(ids, self.no_repeat_ngram_size),
            *_ngrams(list(text.source), self.encoder_no_repeat_ngram_size),
        ]
        tokens = [run[-1] for run in runs if _would_complete(ids, run)]
        if len(ids) < self.min_length or text.generated + text.forced < self.min_new_tokens:
            tokens += text.ends
        if not text.generated:
            tokens += self.banned_first
        return tokens


def _ngrams(ids: list[int], size: int) -> list[list[int]]:
    return [ids[start : start + size] for start in range(len(ids) - size + 1)] if size else []


def _would_complete(ids: list[int], run: list[int]) -> bool:
    """Whether the ids end with all of the run but its last token."""
    return len(run) <= len(ids) + 1 and ids[len(ids) - len(run) + 1 :] == run[:-1]
