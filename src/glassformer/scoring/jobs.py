"""What surprisal, pairs and cloze share: read stimuli, score them with each model, write a table."""

import gc
import json
import math
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from itertools import count
from pathlib import Path, PurePath
from typing import Any, ClassVar, TypeAlias

from ..core.edits import checked_edits
from ..engine.model import Model
from ..engine.running.batching import grouped
from ..io.text_files import File, TextFile, opened_all
from ..io.writing import refuse_to_replace
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_list, is_list
from ..support.progress import progress_bar
from ..tables.layout import Layout, ScoredRow
from ..tables.options import ReadingOptions, WritingOptions
from ..tables.table import Column
from ..tables.writing import Output, TableWriter
from .predictors.texts import Report
from .record import describe, record_path, write_record
from .stimuli.likely_mistakes import review_joins
from .stimuli.passages import JOINS
from .stimuli.rows import Stimuli, Stimulus
from .words import CHARACTERS_AT_ONCE, SurprisalOptions, WordScorer

Columns: TypeAlias = Column | Sequence[Column]
# One model, several, or several by the names that their columns are to have. In a mapping, a
# function that loads one is called when its turn comes, so that only one is in memory at a time.
Models: TypeAlias = Model | Sequence[Model] | Mapping[str, Model | Callable[[], Model]]
# A stimulus's values: for each region, the rows that it becomes; for each of those, the new cells.
Values: TypeAlias = list[list[list[Any]]]

LONG_COLUMNS = ("model", "step")
_TEXTS_AT_ONCE = 4096


class TableJob(ABC):
    """Adds columns of scores to a table. A subclass names the columns and measures a batch."""

    name: ClassVar[str]

    def __init__(
        self,
        models: Models,
        stimuli: Stimuli,
        common: Sequence[str],
        measured: Sequence[str],
        settings: Mapping[str, object],
        options: Mapping[str, object],
    ) -> None:
        """The `common` columns are the same for all models. `settings` go into OUTPUT.meta.json."""
        self.models = labelled(models)
        self.stimuli, self.table = stimuli, stimuli.table
        self._common, self._measured = len(common), len(measured)
        self.long_columns = [*common, *LONG_COLUMNS, *measured]
        self._settings = settings
        self._options = checks.only(options, SurprisalOptions)
        self._options["edits"] = checked_edits(self._options.get("edits"))  # it may be an iterator
        self.added = [*common, *measured]
        if len(self.models) > 1:
            self.added = [*common, *(f"{n}_{label}" for label in self.models for n in measured)]
        self.is_long = False
        self._kinds: set[str] = set()
        self.runs: list[dict[str, object]] = []  # each model that has scored, with its settings
        join = checks.choice("join", options.get("join", "auto"), JOINS)
        review_joins(stimuli, join, bool(options.get("verbatim")))

    def scorer(self, model: Model) -> WordScorer:
        return WordScorer(model, **self._options)

    @abstractmethod
    def measure(
        self, scorer: WordScorer, batch: Sequence[Stimulus], report: Report
    ) -> Iterable[Values]: ...

    def layout(self, names: Sequence[str] = ()) -> Layout:
        return Layout.of(self.table.columns, names or self.added)

    def lengthened(self, rows: Iterable[ScoredRow]) -> Iterator[ScoredRow]:
        """Each row once for each model, with the `long_columns`."""
        names, common, width = list(map(model_and_step, self.models)), self._common, self._measured
        for row, added in rows:
            for name, start in zip(names, count(common, width)):
                yield row, [*added[:common], *name, *added[start : start + width]]

    def rows(self, progress: bool | None) -> Iterator[ScoredRow]:
        """The output's rows, in the table's order."""
        return self._placed(self._values_of_all(progress))

    def sidecar(self, output: Path | None) -> AbstractContextManager[object]:
        """Writes any other file that goes with the output, while `rows` is read."""
        return nullcontext()

    def preview(self) -> Iterator[ScoredRow]:
        """The output's rows without their scores, for checking a format's size limits."""
        return ((row, [None] * len(self.added)) for row in self.table.rows())

    def _placed(self, values: Iterable[Values]) -> Iterator[ScoredRow]:
        placed = self.stimuli.placed(values)
        return ((row, added) for row, own, region in placed for added in own[region])

    def _values_of_all(self, progress: bool | None) -> Iterator[Values]:
        """Each model but the last leaves its values in a temporary file, to be joined to the last's."""
        *earlier, last = self.models
        with ExitStack() as stack:
            streams: list[Iterable[Values]] = []
            for label in earlier:
                file = stack.enter_context(tempfile.TemporaryFile("w+", encoding="ascii"))
                file.writelines(f"{json.dumps(v)}\n" for v in self._values(label, progress))
                file.seek(0)
                streams.append(map(json.loads, file))
            for first, *others in zip(*streams, self._values(last, progress), strict=True):
                for other in others:
                    for rows, more in zip(first, other, strict=True):
                        for cells, added in zip(rows, more, strict=True):
                            cells += added[self._common :]
                yield first

    def _values(self, label: str, progress: bool | None) -> Iterator[Values]:
        model = self.models[label]()
        scorer = self.scorer(model)
        self._kinds.add(model.config.kind)
        if self.is_long and len(self._kinds) > 1:
            raise InputError(
                f"{label} is not the same kind of model as those before it. A long table would put "
                "surprisal and pseudo-log-likelihood in one column, so give each kind its own table."
            )
        run = describe(model) | {"settings": scorer.settings | dict(self._settings)}
        self.runs.append(run | {"label": label} if len(self.models) > 1 else run)
        with progress_bar(f"Scoring with {label}", self.stimuli.size, "text", progress) as bar:
            for batch in grouped(self.stimuli, _size, CHARACTERS_AT_ONCE // 2):
                yield from self.measure(scorer, batch, _advance(bar, batch))


@contextmanager
def copies_of(files: File | Iterable[File], options: ReadingOptions) -> Iterator[list[TextFile]]:
    """Opens a copy of each file, because a job reads its table several times."""
    with opened_all(files, options.get("encoding"), copy=True) as sources:
        if not sources:
            raise InputError("Give at least one file to score.")
        yield sources


def write_table(
    job: TableJob,
    sources: Sequence[TextFile],
    output: Output,
    options: WritingOptions,
    progress: bool | None,
) -> None:
    """Runs the job, and writes to a stream, or to a file and its OUTPUT.meta.json."""
    job.is_long = bool(options.get("long"))
    table, layout = job.table, job.layout(job.long_columns if job.is_long else ())
    shaped = job.lengthened if job.is_long else iter
    target = TableWriter.checked(output, options, table.kind, table.style)
    if target.path:
        refuse_to_replace(target.path, record_path(target.path))
    target.check(layout.columns, layout.cells(shaped(job.preview())))
    with job.sidecar(target.path):
        target.write(layout, shaped(job.rows(progress)), is_typed=table.is_typed)
    if target.path:
        write_record(target.path, job.name, job.runs, sources)


def listed(columns: Columns | None) -> list[Column]:
    if columns is None:
        return []
    return as_list(columns, "a list of columns") if is_list(columns) else [columns]  # type: ignore[list-item]


def labels_for(names: Sequence[str]) -> list[str]:
    """Column suffixes that are valid in R: each name's last part, or whole names if those collide."""
    short = [PurePath(name).name or name for name in names]
    chosen = short if len(set(short)) == len(short) else names
    labels = [re.sub(r"\W+", "_", name).strip("_") for name in chosen]
    if len(set(labels)) < len(labels):
        raise InputError(
            "Two of the models have the same name, so their columns would too. In Python, give a "
            "dict of names and models."
        )
    return labels


def model_and_step(label: str) -> tuple[str, float]:
    """A label that ends in a step of training, such as pythia_70m_step1000, in its two parts."""
    found = re.fullmatch(r"(?:(.+)_)?step_?(\d{1,15})", label)
    return (found[1] or "run", int(found[2])) if found else (label, math.nan)


def labelled(models: Models) -> dict[str, Callable[[], Model]]:
    given: dict[str, Any]
    if isinstance(models, Mapping):
        given = dict(models)
    else:
        many = as_list(models, "a list of models") if is_list(models) else [models]
        names = [getattr(model, "name", "") for model in many]
        given = dict(zip(labels_for(names), many, strict=True))
    if not given or not all(isinstance(m, Model) or callable(m) for m in given.values()):
        raise InputError(f"Give a model from gf.load, or several, not {models!r:.60}.")
    keeps = len(given) == 1
    return {label: cache(_loader(m)) if keeps else _loader(m) for label, m in given.items()}


def _loader(model: Model | Callable[[], Model]) -> Callable[[], Model]:
    def load() -> Model:
        if isinstance(model, Model):
            return model
        gc.collect()  # so that the model before it is gone
        return model()

    return load


def _size(stimulus: Stimulus) -> int:
    """Its characters, with a minimum so that a batch holds at most `_TEXTS_AT_ONCE` texts."""
    size = sum(map(len, [*stimulus.texts, *stimulus.contexts]))
    return max(size, CHARACTERS_AT_ONCE // 2 // _TEXTS_AT_ONCE)


def _advance(bar: Any, batch: Sequence[Stimulus]) -> Report:
    start, size = bar.n, sum(max(1, len(stimulus.texts)) for stimulus in batch)
    return lambda share: bar.update(max(0, start + round(share * size) - bar.n))
