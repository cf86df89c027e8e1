"""A custom ablation sweep: a metric under each of many sets of edits, over many prompts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack, cast

import numpy as np

from ...core.edits import EditsOfEach, edits_of_each
from ...core.weights import Floats
from ...display.grid import Grid
from ...display.tabular import Library, data_frame
from ...display.text import on_one_line
from ...engine.model import Model
from ...engine.prompts.reader import about_prompt
from ...support import checks
from ...support.errors import InputError, MissingNameError
from ...support.progress import progress_bar
from ..answers import Answers
from ..metrics import MetricChoice
from .experiment import Experiment, OneOrMore, Pair, PatchOptions, SweepOptions
from .patched_runs import PatchedRun


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Grid):
    """The mean metric with one thing changed in each cell, and `clean` and `corrupt` with none.

    `per_prompt` has each prompt's own values, [prompt, ...]. `sweep`'s result is indexed by label.
    """

    clean: float
    corrupt: float  # NaN in the result of `sweep`
    per_prompt: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    labels: list[Any] | None = None  # only in the result of `sweep`

    @property
    def standard_error(self) -> Floats:
        """The standard error of each cell's mean over the prompts. With one prompt, NaN."""
        count = len(self.per_prompt)
        if count < 2:
            return np.full_like(self.values, np.nan)
        return np.asarray(self.per_prompt.std(0, ddof=1) / math.sqrt(count), np.float32)

    def __getitem__(self, index: Any) -> Any:
        if self.labels is None:
            return self.values[index]
        if index not in self.labels:
            raise MissingNameError(
                f"This sweep has no cell {index!r:.60}. `values` has them in order."
            )
        return self.values[self.labels.index(index)]

    def to_frame(self, library: Library = "pandas", *, per_prompt: bool = False) -> Any:
        """A DataFrame with a row for each cell, or with `per_prompt` for each prompt and cell."""
        columns = self._columns()
        if not per_prompt:
            return data_frame(columns | {"standard_error": self.standard_error.ravel()}, library)
        count = len(self.per_prompt)
        if count > 1:
            columns.pop("token", None)  # these labels hold only for the first prompt
        repeated = {name: list(column) * count for name, column in columns.items()}
        prompts = np.repeat(np.arange(count), self.values.size)
        values = self.per_prompt.ravel()
        return data_frame({"prompt": prompts, **repeated, "value": values}, library)


def sweep(
    model: Model,
    prompts: OneOrMore,
    cells: Mapping[Any, EditsOfEach],
    metric: MetricChoice = "logit_difference",
    *,
    answers: Answers | None = None,
    **options: Unpack[SweepOptions],
) -> Sweep:
    """The mean metric at the prompts' last positions, under each cell's edits.

    Args:
        cells: Edits by label. A cell's edits may be a function of the prompt's index.
        metric: "logit_difference", "logit", "logprob", "prob" or "prob_difference" of the answers;
            "kl" from the run with no cell's edits; or a function of (logits, index).
        answers: For each prompt, the right token or a (right, wrong) pair. Either may be a set.
        **options: `edits` are made in every run, before the cell's. Also `bos` and `progress`.
    """
    if not isinstance(cells, Mapping) or not cells:
        raise InputError(f"cells is a dict of labels and their edits, not {cells!r:.60}.")
    checks.keywords(options, SweepOptions)
    chosen = cast("PatchOptions", {**options, "metric": metric})
    experiment = Experiment(model, prompts, None, answers, chosen, takes_phrases=True)
    edits_of_cells = [edits_of_each(own) for own in cells.values()]
    for own in edits_of_cells:  # so that a mistake in the last cell does not cost the whole sweep
        with about_prompt(0, experiment.count):
            experiment.runner.sequence(experiment.clean.texts[0], own(0))

    def runs(pairs: list[Pair]) -> Iterator[PatchedRun]:
        for cell, own in enumerate(edits_of_cells):
            yield from (PatchedRun(pair.own, own(pair.own.index), cell=cell) for pair in pairs)

    values = np.empty((experiment.count, len(cells)), np.float32)
    with progress_bar("Sweeping", values.size, "run", options.get("progress")) as bar:
        for pairs in experiment.groups():
            for run, value in experiment.run(runs(pairs)):
                values[run.base.index, run.cell] = value
                bar.update()
    clean = float(experiment.clean_values.mean())
    return Sweep(
        values=mean_over_prompts(values),
        per_prompt=values,
        title="Sweep",
        quantity=experiment.metric.quantity,
        row_axis="cell",
        rows=[on_one_line(str(label)) for label in cells],
        column_axis="",
        columns=["mean"],
        centre=clean,
        clean=clean,
        corrupt=math.nan,
        labels=list(cells),
    )


def mean_over_prompts(values: Floats) -> Floats:
    """Sums in the same order as the baselines, so that a cell with no effect equals its baseline."""
    return np.asarray(np.ascontiguousarray(np.moveaxis(values, 0, -1)).mean(-1))
