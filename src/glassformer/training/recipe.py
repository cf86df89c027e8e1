"""The hyperparameters: everything that decides a run's result."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

from ..core.config import INGREDIENTS, Config
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_list, as_python
from .tasks import TASKS

TOKENIZERS = ("chars", "bpe", "gpt2")
SHAPE = ("n_layers", "n_heads", "d_model", "d_mlp", "tokenizer", "vocab_size")
_OF_A_NEW_MODEL = (*SHAPE, "untied", "init_deviation")
_OF_A_TEXT = ("tokenizer", "vocab_size", "held_out", "bos", "special")
_WHOLE_NUMBERS = {"n_layers": (1, 4096), "n_heads": (1, 2**16), "d_mlp": (1, 2**24)}
_WHOLE_NUMBERS |= {"vocab_size": (257, 2**20), "batch_size": (1, 2**20), "seed": (0, 2**63 - 1)}
_WHOLE_NUMBERS |= {"warmup": (0, 10**8), "checkpoint_every": (1, 10**8), "keep_every": (0, 10**8)}
_HIGHEST = {"learning_rate": 1e30, "weight_decay": 1e3, "clip": 1e30}
_HIGHEST |= {"dropout": 0.99, "held_out": 0.9, "init_deviation": 1e3, "decay_to": 1}


class RecipeOptions(TypedDict, total=False):
    start_from: str | None
    revision: str | None
    tokenizer: Literal["chars", "bpe", "gpt2"]
    vocab_size: int
    n_layers: int
    n_heads: int
    d_model: int
    d_mlp: int
    context: int
    steps: int
    batch_size: int
    learning_rate: float
    warmup: int
    decay_to: float
    weight_decay: float
    clip: float
    dropout: float
    held_out: float
    precision: Literal["f32", "bf16"]
    seed: int
    checkpoint_every: int
    keep_every: int
    special: bool
    bos: bool
    task: Literal["copy", "sort"]
    without: str | Sequence[str]
    untied: bool
    init_deviation: float


@dataclass(frozen=True, kw_only=True)
class Recipe:
    start_from: str | None = None
    revision: str | None = None
    tokenizer: str = "chars"
    vocab_size: int = 1024  # of a learned BPE
    n_layers: int = 4
    n_heads: int = 4
    d_model: int = 128
    d_mlp: int
    context: int
    steps: int = 1000
    batch_size: int  # windows in a step, over all processes
    learning_rate: float
    warmup: int
    weight_decay: float = 0.1
    clip: float = 1.0
    dropout: float = 0.0
    held_out: float = 0.1
    precision: str = "f32"
    seed: int = 0
    checkpoint_every: int
    keep_every: int = 0
    special: bool = False  # read "<|endoftext|>" as that token. A checkpoint of version 1 did not
    bos: bool = False  # begin every window with the start token
    task: str | None = None
    without: tuple[str, ...] = ()
    untied: bool = False
    init_deviation: float = 0.02
    decay_to: float = 0.1  # the last step's share of the learning rate

    def __post_init__(self) -> None:
        object.__setattr__(self, "without", checked_ingredients(self.without))

    @staticmethod
    def checked(given: dict[str, Any], base: Config | None) -> "Recipe":
        """With defaults that suit the size of the model, or the `base` that is to be fine-tuned."""
        if base and "task" in given:
            raise InputError("A task trains a new model, so it cannot go with --from.")
        if base and (fixed := [name for name in _OF_A_NEW_MODEL if name in given]):
            raise InputError(
                f"A fine-tuned model keeps its shape and tokenizer, so {fixed[0]} cannot be set."
            )
        if "task" in given:
            given = _with_task(given)
        if base:
            given = given | {
                "without": (*base.without, *checked_ingredients(given.get("without", ())))
            }
        if "vocab_size" in given and given.get("tokenizer") != "bpe":
            raise InputError("vocab_size goes with the bpe tokenizer.")
        width = checks.whole("d_model", given.get("d_model", Recipe.d_model), 1, 2**16)
        steps = checks.whole("steps", given.get("steps", Recipe.steps), 0, 10**8)
        defaults: dict[str, Any] = {
            "special": True,
            "d_mlp": 4 * width,
            "context": min(256, base.context) if base else 64,
            "batch_size": 4 if base else 12,
            "learning_rate": 5e-5 if base else min(3e-3, 3e-3 * 128 / width),
            "warmup": min(100, steps // 10),
            "checkpoint_every": min(250, math.ceil(steps / 5) or 1),
        }
        recipe = Recipe(**defaults | given)
        recipe._check(base.context if base else 2**20)
        if base:
            shape: dict[str, Any] = {name: getattr(base, name, "its own") for name in SHAPE}
            return replace(recipe, **shape)
        if width % recipe.n_heads:
            raise InputError(f"A width of {width} does not divide into {recipe.n_heads} heads.")
        return recipe

    def _check(self, longest: int) -> None:
        for name, limits in (_WHOLE_NUMBERS | {"context": (2, longest)}).items():
            object.__setattr__(self, name, checks.whole(name, getattr(self, name), *limits))
        for name, highest in _HIGHEST.items():
            object.__setattr__(self, name, checks.number(name, getattr(self, name), 0, highest))
        object.__setattr__(self, "special", bool(self.special))
        object.__setattr__(self, "bos", bool(self.bos))
        object.__setattr__(self, "untied", bool(self.untied))
        checks.choice("tokenizer", self.tokenizer, TOKENIZERS)
        checks.choice("precision", self.precision, ("f32", "bf16"))

    def rate_at(self, step: int) -> float:
        """The learning rate at a step, from 1: linear warmup, then cosine decay."""
        if step <= self.warmup:
            return self.learning_rate * step / self.warmup
        progress = (step - self.warmup) / max(1, self.steps - self.warmup)
        middle, swing = (1 + self.decay_to) / 2, (1 - self.decay_to) / 2
        return self.learning_rate * (middle + swing * math.cos(math.pi * progress))


def given_options(options: RecipeOptions) -> dict[str, Any]:
    """Those that are set, as plain values."""
    checks.keywords(options, RecipeOptions)
    given = {key: as_python(value) for key, value in options.items() if value is not None}
    if isinstance(given.get("start_from"), os.PathLike):
        given["start_from"] = str(given["start_from"])
    return given


def checked_ingredients(names: str | Sequence[str]) -> tuple[str, ...]:
    """From a list, or from names with commas between them. "nothing" stands for none."""
    listed = (
        names.replace(",", " ").split()
        if isinstance(names, str)
        else as_list(names, "a list of names")
    )
    chosen = {checks.choice("without", name, (*INGREDIENTS, "nothing")) for name in listed}
    return tuple(name for name in INGREDIENTS if name in chosen)


def _with_task(given: dict[str, Any]) -> dict[str, Any]:
    """A task's own ingredients stay out when others are named, unless that name is "nothing"."""
    name = checks.choice("task", given["task"], TASKS)
    if unused := [key for key in _OF_A_TEXT if key in given]:
        raise InputError(f"A task makes its own texts, so {unused[0]} cannot be set.")
    own = TASKS[name].settings
    context = checks.whole(
        "context", given.get("context", own["context"]), 5 if name == "sort" else 16
    )
    if name == "sort" and context % 2 == 0:
        raise InputError("To sort n digits takes a context of 2n + 1, which is odd.")
    without = checked_ingredients(given.get("without", ()))
    if "nothing" not in given.get("without", ()):
        without += own.get("without", ())
    return {**own, **given, "without": without}
