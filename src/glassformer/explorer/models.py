"""The models that the page may choose among. They are named at the start, and loaded when wanted."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import xxhash

from ..core.capabilities import require_support
from ..core.edits import Edit
from ..engine.model import Model, runner_of
from ..lens.features.examples import TopExamples
from ..lens.features.harvest_files import load_harvest
from ..support import checks
from ..support.errors import InputError
from ..support.lazy import lazy
from ..tour import stops_of
from ..tour.lesson import MOST_TOKENS
from .cache import LessonCache
from .course.files import Course, default_course
from .examples import OwnExamples
from .learning.run import Run
from .learning.runs import Runs
from .scheduler import Priority
from .translate import FROM_HUB, TranslatePage
from .view import RUN, View

MOST_LOADED = 3
_MOST_SNAPSHOTS = 16

Harvest = str | os.PathLike[str] | TopExamples


@dataclass(frozen=True)
class ModelSource:
    name: str  # as links record it
    source: str  # a hub name or a folder
    revision: str | None  # a hub model's commit
    load: Callable[[], Model]
    is_given: bool = False  # passed as a Model, so a script cannot load it by name
    examples: dict[str, TopExamples] = field(default_factory=dict)  # by tap
    edits: Sequence[Edit] = ()  # in force in every view
    run: Path | None = None  # the folder of the training run that it is, or is a snapshot of
    step: int | None = None  # of that snapshot
    own_run: Run | None = None  # the explorer's own run, of which it is that step

    @staticmethod
    def given(name: str, model: Model, edits: Sequence[Edit] = ()) -> "ModelSource":
        return ModelSource(name, model.name, model.revision, lambda: model, True, edits=edits)

    def produced(self, harvest: TopExamples) -> bool:
        name, revision = harvest.description["model"], harvest.description["revision"]
        if revision or self.revision:
            return bool(revision == self.revision)
        return Path(name).expanduser().resolve() == Path(self.source).expanduser().resolve()


class OpenModel:
    """A loaded model with a cache per priority, since a job may be preempted while using one."""

    def __init__(self, choice: ModelSource, names: list[str]) -> None:
        self.choice, self.model, self._names = choice, choice.load(), names
        require_support(self.model.config, "explore")
        self.lessons = {priority: LessonCache(self.model, choice.edits) for priority in Priority}

    @lazy
    def own_examples(self) -> OwnExamples:
        return OwnExamples(self.model, self.choice.examples)

    @lazy
    def outline(self) -> dict[str, Any]:
        choice = self.choice
        own: dict[str, Any] = {
            "choice": choice.name,
            "choices": self._names,
            "has_curve": bool(choice.run),
            "edits": list(map(repr, choice.edits)),
        }
        if choice.own_run:
            own |= {"prompt": choice.own_run.prompt, "twin": choice.own_run.twin}
        return outline(self.model) | own


class ModelList:
    def __init__(
        self,
        choices: Sequence[ModelSource],
        examples: Iterable[Harvest] = (),
        first: ModelSource | None = None,
        translate: TranslatePage = FROM_HUB,
        course: Course | None = None,
        runs: Runs | None = None,
    ) -> None:
        """`first` is the one that a link with no model opens."""
        self._first = first or choices[0]
        self._choices = {choice.name: choice for choice in choices}
        self.names = list(self._choices)
        self._load = lru_cache(MOST_LOADED)(lambda name: OpenModel(self._choices[name], self.names))
        self.translate = translate  # whose model is the same whichever one the other pages show
        self.course, self.runs = course or default_course(), runs or Runs()
        self._snapshot = lru_cache(_MOST_SNAPSHOTS)(self._uncached_snapshot)
        for harvest in examples:
            self._add_examples(harvest)

    @staticmethod
    def of(
        models: Sequence[Model], examples: Iterable[Harvest] = (), edits: Sequence[Edit] = ()
    ) -> "ModelList":
        """A list of models that are already loaded. Repeated names are numbered."""
        choices = []
        counts = Counter[str]()
        for model in models:
            require_support(model.config, "explore")
            counts[model.name] += 1
            name = model.name if counts[model.name] == 1 else f"{model.name} ({counts[model.name]})"
            choices.append(ModelSource.given(name, model, edits))
        return ModelList(choices, examples)

    def open(self, name: str | None = None) -> OpenModel:
        if name is not None and name not in self._choices:
            raise InputError(
                f"This link is for the model {name!r:.100}, and this explorer has "
                f"{checks.listing(self.names, 'and'):.300}."
            )
        return self._load(name or self._first.name)

    def of_view(self, view: View) -> OpenModel:
        """A run's model is that of the latest step, up to the view's, that has been kept so far."""
        if not view.runs:
            return self.open(view.model)
        run = self.runs.named(view.run, view.text)
        return self._snapshot(run, run.kept_step(view.step))

    def steps_of(self, folder: Path) -> dict[int | None, str]:
        """The names of a run's models, by step. Its last is at None."""
        own = (choice for choice in self._choices.values() if choice.run == folder)
        return {choice.step: choice.name for choice in own}

    @property
    def course_model(self) -> str | None:
        """The name here of the model that the exercises are about."""
        wanted = self.course.model
        alike = (
            n for n in self.names if n == wanted or {n, wanted} <= {"gpt2", "openai-community/gpt2"}
        )
        return next(alike, None)

    def _uncached_snapshot(self, run: Run, step: int) -> OpenModel:
        source = ModelSource(RUN, RUN, None, partial(run.model_at, step), step=step, own_run=run)
        return OpenModel(source, self.names)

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
        "layers": config.n_layers,
        "heads": config.n_heads,
        "neurons": config.d_mlp,
        "vocabulary": xxhash.xxh64_hexdigest(vocabulary),  # ids carry over where this is the same
        "context": min(config.context, MOST_TOKENS),
        "parallel": runner_of(model).architecture.is_parallel(0),
        "stops": [{"name": stop.name, "title": stop.title} for stop in stops_of(model)],
    }
