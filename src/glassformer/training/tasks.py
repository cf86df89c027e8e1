"""Tasks that need no file. Each has its own texts, settings, example and measure of accuracy."""

import string
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..tokenizers.characters import END


class Example(NamedTuple):
    """A text as its tokens, and for each token whether a model could know it from the earlier ones."""

    tokens: list[str]
    is_knowable: list[bool]


@dataclass(frozen=True)
class Task:
    alphabet: str
    settings: Mapping[str, Any]  # in the place of a recipe's usual defaults
    prompt: str
    answer: str  # the token that should follow it
    twin: str  # a prompt that differs in one token, and so has another answer
    example: Callable[[np.random.Generator, int, bool], Example]  # of a length, and held out or not
    is_scored_whole: bool  # whether accuracy counts texts with no mistake, or else tokens


def _invented_words(random: np.random.Generator, length: int, is_held_out: bool) -> Example:
    """Four words that share no letter, in a random order. Their letters can only be copied.

    A pattern that merely repeats would not do: a model learns its period, and no induction head.
    """
    letters = iter(random.permutation(list(string.ascii_letters)).tolist())
    words = [[next(letters) for _ in range(size)] for size in random.integers(2, 5, 4)]
    tokens, is_knowable, seen = [], [], set()
    for choice in random.integers(4, size=length // 2 + 1).tolist():
        tokens += words[choice]
        is_knowable += [False] + [choice in seen] * (len(words[choice]) - 1)
        seen.add(choice)
    return Example(tokens[:length], is_knowable[:length])


def _sorted_digits(random: np.random.Generator, length: int, is_held_out: bool) -> Example:
    """A tenth of the lists are held out, by a hash, so that none of those is ever trained on."""
    count = (length - 2) // 2
    while True:
        digits = [str(digit) for digit in random.integers(10, size=count).tolist()]
        if (zlib.crc32("".join(digits).encode()) % 10 == 0) == is_held_out:
            return Example(
                [*digits, "=", *sorted(digits), END], [False] * (count + 1) + [True] * (count + 1)
            )


# Each takes the place of a recipe's usual default.
_SMALL = {"n_layers": 2, "n_heads": 2, "init_deviation": 0.1, "warmup": 50, "checkpoint_every": 100}
_COPYING = _SMALL | {
    "d_model": 64,
    "context": 32,
    "without": ("mlp",),  # with MLPs, two layers copy well and grow no induction head
    "untied": True,  # tied, they stay near 30%
    "steps": 2000,
    "batch_size": 32,
    "weight_decay": 0.01,
    "decay_to": 1,  # the heads go on sharpening long after the accuracy has jumped
}
_SORTING = _SMALL | {"d_model": 32, "context": 13, "steps": 1000, "batch_size": 64}

TASKS = {
    "copy": Task(
        string.ascii_letters,
        _COPYING,
        "catDOGpinDOGcatpinD",
        "O",
        "catDOGpinDOGcatpinc",
        _invented_words,
        False,
    ),
    "sort": Task(string.digits + "=", _SORTING, "381905=", "0", "381975=", _sorted_digits, True),
}
