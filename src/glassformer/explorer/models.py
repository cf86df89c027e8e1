"""The models that the page may choose among. They are named at the start, and loaded when wanted."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import xxhash

from ..core.capabilities import require_support
from ..engine.model import Model, runner_of
from ..lens.features.examples import TopExamples
from ..lens.features.harvest_files import load_harvest
from ..support import checks
from ..support.errors import InputError
from ..support.lazy import lazy
from ..tour import stops_of
from ..tour.lesson import MOST_TOKENS
from .cache import LessonCache
from .examples import OwnExamples
from .scheduler import Priority
from .translate import FROM_HUB, TranslatePage

MOST_LOADED = 3

Harvest = str | os.PathLike[str] | TopExamples


@dataclass(frozen=True)
class ModelSource:
    name: str  # as links record it
    source: str  # a hub name or a folder
    revision: str | None  # a hub model's commit
    load: Callable[[], Model]
    is_given: bool = False  # passed as a Model, so a script cannot load it by name
    examples: dict[str, TopExamples] = field(default_factory=dict)  # by tap

    @staticmethod
    def given(name: str, model: Model) -> "ModelSource":
        return ModelSource(name, model.name, model.revision, lambda: model, is_given=True)

    def produced(self, harvest: TopExamples) -> bool:
        name, revision = harvest.description["model"], harvest.description["revision"]
        if revision or self.revision:
            return bool(revision == self.revision)
        return Path(name).expanduser().resolve() == Path(self.source).expanduser().resolve()


class OpenModel:
    """A loaded model with a cache per priority, since a job may be preempted while using one."""

    def __init__(self, choice: ModelSource, names: list[str], translate: TranslatePage) -> None:
        self.choice, self.model, self._names = choice, choice.load(), names
        self.translate = translate  # whose model is the same whichever one the other pages show
        require_support(self.model.config, "explore")
        self.lessons = {priority: LessonCache(self.model) for priority in Priority}

    @lazy
    def own_examples(self) -> OwnExamples:
        return OwnExamples(self.model, self.choice.examples)

    @lazy
    def outline(self) -> dict[str, Any]:
        return outline(self.model) | {"choice": self.choice.name, "choices": self._names}


class ModelList:
    def __init__(
        self,
        choices: Sequence[ModelSource],
        examples: Iterable[Harvest] = (),
        first: ModelSource | None = None,
        translate: TranslatePage = FROM_HUB,
    ) -> None:
        """`first` is the one that a link with no model opens."""
        self._first = first or choices[0]
        self._choices = {choice.name: choice for choice in choices}
        self._load = lru_cache(MOST_LOADED)(
            lambda name: OpenModel(self._choices[name], self.names, translate)
        )
        self.names = list(self._choices)
        for harvest in examples:
            self._add_examples(harvest)

    @staticmethod
    def of(models: Sequence[Model], examples: Iterable[Harvest] = ()) -> "ModelList":
        """A list of models that are already loaded. Repeated names are numbered."""
        choices = []
        counts = Counter[str]()
        for model in models:
            require_support(model.config, "explore")
            counts[model.name] += 1
            name = model.name if counts[model.name] == 1 else f"{model.name} ({counts[model.name]})"
            choices.append(ModelSource.given(name, model))
        return ModelList(choices, examples)

    def open(self, name: str | None = None) -> OpenModel:
        if name is not None and name not in self._choices:
            raise InputError(
                f"This link is for the model {name!r:.100}, and this explorer has "
                f"{checks.listing(self.names, 'and'):.300}."
            )
        return self._load(name or self._first.name)

    def _add_examples(self, given: Harvest) -> None:
        harvest = given if isinstance(given, TopExamples) else load_harvest(given)
        if not isinstance(harvest, TopExamples):
            raise InputError(f"{given} holds all activations. Harvest top examples, without --all.")
        if not harvest.tap.endswith((".mlp.post", ".attn.z")) or harvest.description["edits"]:
            raise InputError(
                f"{given} is of no use here. Harvest a block's mlp.post or attn.z, with no edits."
            )
        makers = [choice for choice in self._choices.values() if choice.produced(harvest)]
        if not makers:
            raise InputError(
                f"{given} was harvested from {harvest.description['model']}, which is not among the "
                f"models here: {checks.listing(self.names, 'and'):.300}."
            )
        makers[0].examples[harvest.tap] = harvest  # a later model of that name may differ


def outline(model: Model) -> dict[str, Any]:
    config, tokenizer = model.config, model.tokenizer
    vocabulary = b"\0".join(map(tokenizer.token_bytes, range(tokenizer.vocab_size)))
    return {
        "name": model.name,
        "precision": model.precision,
        "layers": config.n_layers,
        "heads": config.n_heads,
        "neurons": config.d_mlp,
        "vocabulary": xxhash.xxh64_hexdigest(vocabulary),  # ids carry over where this is the same
        "context": min(config.context, MOST_TOKENS),
        "parallel": runner_of(model).architecture.is_parallel(0),
        "stops": [{"name": stop.name, "title": stop.title} for stop in stops_of(model)],
    }
