"""Runs many edited copies of a few prompts, computing only what an edit can change."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..core import checks
from ..core.cache import Cache
from ..core.edits import Edit
from ..core.errors import InputError
from ..core.probe import Probe
from ..core.progress import progress_bar
from ..core.run import Segment
from ..core.taps import Tap, matching
from ..core.weights import Floats
from ..engine.model import Model
from ..engine.network import Network, grouped, last_rows
from ..engine.prompts import Prompt
from .arguments import one_token
from .grid import Grid

Answer: TypeAlias = str | int
Answers: TypeAlias = Sequence[tuple[Answer, Answer]] | tuple[Answer, Answer]

# From the last position's logits [vocab], and the ids of the right and the wrong answer.
Metric: TypeAlias = Callable[[Floats, int, int], float]

_ROWS_PER_PASS = 480


def _logprob(logits: Floats, right: int, wrong: int) -> float:
    shifted = logits.astype(np.float64) - logits.max()
    return float(shifted[right] - np.log(np.exp(shifted).sum()))


# Each with whether it needs the whole vocabulary.
METRICS: dict[str, tuple[Metric, bool]] = {
    "logit_difference": (lambda logits, right, wrong: float(logits[right] - logits[wrong]), False),
    "logit": (lambda logits, right, wrong: float(logits[right]), False),
    "logprob": (_logprob, True),
    "prob": (lambda *arguments: float(np.exp(_logprob(*arguments))), True),
}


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
    cache: Cache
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
        *,
        metric: str | Metric,
        direction: str,
        bos: bool,
    ) -> None:
        self.model, self.config = model, model.config
        self._denoises = checks.choice("direction", direction, ("denoise", "noise")) == "denoise"
        self._quantity = (getattr(metric, "__name__", None) or str(metric)).replace("_", " ")
        self._metric, needs_all = (
            (metric, True)
            if callable(metric)
            else METRICS[checks.choice("metric", metric, METRICS)]
        )
        cleans, corrupts, tokens = _read(model, clean, corrupt, answers, bos)
        self._network = model._network
        if not needs_all:
            self._network, tokens = _only_answers(model._network, tokens)

        own_ids, donor_ids = (corrupts, cleans) if self._denoises else (cleans, corrupts)
        record = matching(self.config, [*taps, "*.resid_pre"])
        caches, own, self.baseline = self._plain_runs(own_ids, tokens, record, keep=True)
        _, donor, self.donor_baseline = self._plain_runs(donor_ids, tokens, record, keep=False)
        differences = map(_first_difference, cleans, corrupts)
        self.pairs = list(map(Pair, own_ids, tokens, differences, caches, own, donor))
        self._tokens = [model.tokenizer.token_text(token) for token in cleans[0]]

    def run(self, layer: int, trials: Sequence[Trial]) -> tuple[Floats, list[dict[str, Floats]]]:
        """Each trial's metric and recorded taps, resuming at `layer`."""
        ops, values, recorded = self._network.ops, [], []
        for group in grouped(trials, lambda t: len(t.pair.ids) - t.start, _ROWS_PER_PASS):
            probes = [
                Probe(self.config, ops, len(t.pair.ids), record=t.record, edits=t.edits)
                for t in group
            ]
            segments = [
                Segment(
                    t.pair.ids[t.start :],
                    t.start,
                    t.pair.cache.fork(t.start, len(t.pair.ids), transient=True),
                    probe,
                )
                for t, probe in zip(group, probes, strict=True)
            ]
            x = np.concatenate([t.pair.own[f"blocks.{layer}.resid_pre"][t.start :] for t in group])
            values += self._measure(
                segments, [t.pair.answers for t in group], (layer, ops.array(x))
            )
            recorded += [probe.values() for probe in probes]
        return np.array(values, np.float32), recorded

    def sweep(
        self,
        row: Callable[[int], Iterable[float]],
        *,
        title: str,
        columns: list[str],
        column_axis: str,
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
            values, own = (
                (values - corrupt) / (clean - corrupt),
                (own - corrupt) / (clean - corrupt),
            )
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

    def _plain_runs(
        self,
        prompts: list[list[int]],
        answers: list[tuple[int, int]],
        record: Sequence[Tap],
        keep: bool,
    ) -> tuple[list[Cache], list[dict[str, Floats]], Floats]:
        caches = [Cache(len(ids), transient=not keep) for ids in prompts]
        probes = [Probe(self.config, self._network.ops, len(ids), record=record) for ids in prompts]
        runs = zip(map(Segment, prompts, [0] * len(prompts), caches, probes), answers, strict=True)
        values: list[float] = []
        for group in grouped(runs, lambda run: len(run[0].ids), _ROWS_PER_PASS):
            values += self._measure([segment for segment, _ in group], [pair for _, pair in group])
        return caches, [probe.values() for probe in probes], np.array(values, np.float32)

    def _measure(
        self, segments: list[Segment], answers: list[tuple[int, int]], resume: Any = None
    ) -> list[float]:
        x, tails = self._network.residuals(segments, [1] * len(segments), resume)
        ends, values = [Segment([0] * len(tails), 0, Cache(0))], []
        for rows, block in self._network.logit_blocks(x[last_rows(tails)], ends):
            logits = self._network.ops.numpy(block)
            values += [
                self._metric(row, *pair) for row, pair in zip(logits, answers[rows], strict=True)
            ]
        return values


def _read(
    model: Model, clean: Any, corrupt: Any, answers: Any, bos: bool
) -> tuple[list[list[int]], list[list[int]], list[tuple[int, int]]]:
    cleans, corrupts = (
        [model._reader.read(prompt, bos=bos) for prompt in _listed(prompts, checks.is_whole)]
        for prompts in (clean, corrupt)
    )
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
        if isinstance(pair, str) or not isinstance(pair, Iterable) or len(list(pair)) != 2:
            raise InputError(f"Answers are pairs such as (' Mary', ' John'), not {pair!r}.")
    return cleans, corrupts, [(one_token(model, a), one_token(model, b)) for a, b in answers]


def _listed(items: Any, is_member_of_one: Callable[[Any], bool]) -> list[Any]:
    """A list of items, given that or a single item, which may itself be a sequence."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        return [items]
    listed = list(items)
    return [listed] if listed and is_member_of_one(listed[0]) else listed


def _only_answers(
    network: Network, answers: list[tuple[int, int]]
) -> tuple[Network, list[tuple[int, int]]]:
    """A network whose head has only these tokens, and their places in it."""
    tokens = sorted({token for pair in answers for token in pair})
    head = network.ops.select(network.weights.head, tokens)
    places = [(tokens.index(right), tokens.index(wrong)) for right, wrong in answers]
    return replace(network, weights=replace(network.weights, head=head)), places


def _first_difference(first: list[int], second: list[int]) -> int:
    differs = (i for i, (a, b) in enumerate(zip(first, second, strict=True)) if a != b)
    return next(differs, len(first) - 1)
