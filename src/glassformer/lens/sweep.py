"""Runs many edited copies of a few prompts, computing only what an edit can change."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..backends.numpy import NumpyOps
from ..core import checks
from ..core.edits import Edit
from ..core.errors import InputError
from ..core.foreign import as_list, as_python, is_list
from ..core.progress import progress_bar
from ..core.taps import Tap
from ..core.weights import Floats
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts import Prompt, PromptOptions
from ..engine.runner import grouped
from ..engine.sequences import Prediction, TokenSequence, shared_length
from .arguments import Answer, one_token
from .grid import Grid
from .metrics import METRICS, NEED_ONLY_THE_ANSWERS

Answers: TypeAlias = Sequence[tuple[Answer, Answer]] | tuple[Answer, Answer]

# From the last position's logits [vocab], and the ids of the right and the wrong answer.
Metric: TypeAlias = Callable[[Floats, int, int], float]

_ROWS_PER_PASS = 480


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Grid):
    """The metric with one thing patched in each cell, and `clean` and `corrupt` with none."""

    clean: float
    corrupt: float


@dataclass(frozen=True, eq=False)
class Pair:
    """A prompt that gets patched, and the one that its patches come from."""

    ids: list[int]
    answers: tuple[int, int]  # as columns of the logits
    first_difference: int  # earlier positions are the same in both, so no patch changes them
    sequence: TokenSequence  # the unpatched run, with its keys and values
    own: dict[str, Floats]
    donor: dict[str, Floats]


@dataclass(frozen=True)
class Trial:
    """One pair's prompt, rerun with edits from a position on."""

    pair: Pair
    start: int
    edits: Sequence[Edit]
    record: Sequence[Tap] = ()


class Experiment:
    """Pairs of prompts with their answers and a metric. The unpatched runs are made at once."""

    def __init__(
        self,
        model: Model,
        clean: Prompt | Sequence[Prompt],
        corrupt: Prompt | Sequence[Prompt],
        answers: Answers,
        taps: Sequence[str],
        metric: str | Metric,
        direction: str,
        reading: PromptOptions,
    ) -> None:
        self.model, self.config = model, model.config
        self._denoises = checks.choice("direction", direction, ("denoise", "noise")) == "denoise"
        self._quantity = (getattr(metric, "__name__", None) or str(metric)).replace("_", " ")
        self._metric = metric if callable(metric) else checks.choice("metric", metric, METRICS)
        cleans, corrupts, tokens = _read(model, clean, corrupt, answers, reading)
        self._runner = runner_of(model)
        self._numpy = NumpyOps()
        if metric in NEED_ONLY_THE_ANSWERS:
            kept = sorted({token for pair in tokens for token in pair})
            self._runner = self._runner.only(kept)
            tokens = [(kept.index(right), kept.index(wrong)) for right, wrong in tokens]

        own_ids, donor_ids = (corrupts, cleans) if self._denoises else (cleans, corrupts)
        record = self._runner.taps([*taps, "*.resid_pre"])
        own = [self._runner.sequence(ids, record=record, keep_cache=True) for ids in own_ids]
        donors = [self._runner.sequence(ids, record=record) for ids in donor_ids]
        self.baseline = self._plain_runs(own, tokens)
        self.donor_baseline = self._plain_runs(donors, tokens)
        self.pairs = [
            Pair(a.ids, pair, shared_length(a.ids, b.ids[:-1]), a, a.recorded(), b.recorded())
            for a, b, pair in zip(own, donors, tokens, strict=True)
        ]
        self._tokens = [model.tokenizer.token_text(token) for token in cleans[0]]

    def run(self, layer: int, trials: Sequence[Trial]) -> tuple[Floats, list[dict[str, Floats]]]:
        """Each trial's metric and recorded taps, resuming at `layer`."""
        runner = self._runner
        values = list[float]()
        recorded = []
        for group in grouped(trials, lambda t: len(t.pair.ids) - t.start, _ROWS_PER_PASS):
            sequences = [runner.sequence(t.pair.ids, t.edits, t.record) for t in group]
            for trial, sequence in zip(group, sequences, strict=True):
                sequence.start_from(trial.pair.sequence, trial.start)
            x = np.concatenate([t.pair.own[f"blocks.{layer}.resid_pre"][t.start :] for t in group])
            predictions = runner.predict(sequences, [1] * len(group), layer, runner.ops.array(x))
            values += map(self._measure, predictions, [trial.pair.answers for trial in group])
            recorded += [sequence.recorded() for sequence in sequences]
        return np.array(values, np.float32), recorded

    def sweep(
        self,
        row: Callable[[int], Iterable[float]],
        title: str,
        column_axis: str,
        columns: list[str],
        normalize: bool,
        progress: bool | None,
    ) -> Sweep:
        """Collects row(layer) for every layer."""
        own, donor = float(self.baseline.mean()), float(self.donor_baseline.mean())
        clean, corrupt = (donor, own) if self._denoises else (own, donor)
        if normalize and clean == corrupt:
            raise InputError(
                "The clean and corrupt runs score the same, so nothing can be normalized."
            )
        rows, count = [], self.config.n_layers
        with progress_bar(title, count, "layer", progress) as bar:
            for layer in range(count):
                rows.append(list(row(layer)))
                bar.update()
        values, quantity = np.array(rows, np.float32), self._quantity
        if normalize:
            values = (values - corrupt) / (clean - corrupt)
            own = (own - corrupt) / (clean - corrupt)
            quantity += " (0 corrupt, 1 clean)"
        return Sweep(
            values=values if column_axis else values[:, 0],
            title=title,
            quantity=quantity,
            row_axis="layer",
            rows=[str(layer) for layer in range(count)],
            column_axis=column_axis,
            columns=columns,
            centre=own,
            clean=clean,
            corrupt=corrupt,
        )

    def common_tokens(self) -> list[str]:
        """The first clean prompt's tokens, for a sweep whose columns are positions."""
        lengths = sorted({len(pair.ids) for pair in self.pairs})
        if len(lengths) > 1:
            raise InputError(
                f"A sweep by position needs prompts of one length, and these have from {lengths[0]} "
                f"to {lengths[-1]} tokens. Sweep each length by itself."
            )
        return self._tokens

    def _plain_runs(self, sequences: list[TokenSequence], answers: list[tuple[int, int]]) -> Floats:
        batches = grouped(sequences, len, _ROWS_PER_PASS)
        predictions = (
            p for batch in batches for p in self._runner.predict(batch, [1] * len(batch))
        )
        return np.array(list(map(self._measure, predictions, answers)), np.float32)

    def _measure(self, prediction: Prediction, answers: tuple[int, int]) -> float:
        if callable(self._metric):
            return self._metric(prediction.logits, *answers)
        return float(METRICS[self._metric](self._numpy, prediction.logits.astype(float), *answers))


def _read(
    model: Model, clean: Any, corrupt: Any, answers: Any, reading: PromptOptions
) -> tuple[list[list[int]], list[list[int]], list[tuple[int, int]]]:
    read = partial(reader_of(model).read_many, options=reading)
    cleans = read(_listed(clean, checks.is_whole))
    corrupts = read(_listed(corrupt, checks.is_whole))
    answers = _listed(answers, lambda first: isinstance(first, str) or checks.is_whole(first))
    if not len(cleans) == len(corrupts) == len(answers) > 0:
        raise InputError(
            f"There are {len(cleans)} clean prompts, {len(corrupts)} corrupt ones and "
            f"{len(answers)} pairs of answers. A sweep needs as many of each, and at least one."
        )
    for number, (a, b, pair) in enumerate(zip(cleans, corrupts, answers, strict=True)):
        if len(a) != len(b):
            first, second = ("|".join(map(model.tokenizer.token_text, x[:40])) for x in (a, b))
            raise InputError(
                f"Clean prompt {number} has {len(a)} tokens and its corrupt one has {len(b)}. They "
                f"must be of equal length, so that positions line up: {first!r} against {second!r}."
            )
        if not is_list(pair) or len(list(pair)) != 2:
            raise InputError(f"Answers are pairs such as (' Mary', ' John'), not {pair!r}.")
    return cleans, corrupts, [(one_token(model, a), one_token(model, b)) for a, b in answers]


def _listed(items: Any, is_member_of_one: Callable[[Any], bool]) -> list[Any]:
    """A list of items, given that or a single item, which may itself be a sequence."""
    if isinstance(items, str) or checks.is_whole(items):
        return [items]
    listed = list(map(as_python, as_list(items, "a list of prompts, or of answers")))
    return [listed] if listed and is_member_of_one(listed[0]) else listed
