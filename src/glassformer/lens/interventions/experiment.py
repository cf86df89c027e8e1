"""The clean prompts, corrupt prompts and metric of an experiment, with their baseline runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core.config import cache_bytes_per_token
from ...core.edits import Edit, EditsOfEach, Positions, checked_selection, edits_of_each
from ...core.marks import EncodedPrompt
from ...core.ops import Ops
from ...core.taps import Tap
from ...core.weights import Floats
from ...engine.model import Model, PassOptions, reader_of, runner_of
from ...engine.prompts.reader import Prompt, PromptOptions, Seq2Seq, about_prompt
from ...engine.running.backward import Objective
from ...engine.running.batching import ROWS_PER_PASS, batches, resumed_rows
from ...engine.running.memory import QUADRATIC, bytes_needed, refuse_beyond_memory
from ...engine.traces.recording import positions_in
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_list, as_python, is_list
from ..metrics import Metric, MetricChoice
from .means import Means, replacements
from .patched_runs import BaseRun, PatchedRun, PatchRunner

OneOrMore: TypeAlias = Prompt | Sequence[Prompt]
Corruption: TypeAlias = OneOrMore | EditsOfEach | Means
By: TypeAlias = Literal["head", "neuron", "feature", "position", "mark"]


class SweepOptions(PassOptions, total=False):
    progress: bool | None


class EdgeOptions(SweepOptions, total=False):
    metric: MetricChoice
    pos: Positions


class PatchOptions(EdgeOptions, total=False):
    by: By | None
    direction: Literal["denoise", "noise"]
    normalize: bool


@dataclass(frozen=True)
class Side:
    """The clean runs, or the corrupt ones."""

    texts: list[EncodedPrompt]
    edits: Callable[[int], Sequence[Edit]]


@dataclass(frozen=True, eq=False)
class Pair:
    """A run that gets patched, and the values that its patches come from."""

    own: BaseRun
    donor: Mapping[str, Floats]


class Experiment:
    """Makes base runs and patched ones. With no `corrupt`, there are only clean runs, and no donors."""

    def __init__(
        self,
        model: Model,
        clean: OneOrMore,
        corrupt: Corruption,
        answers: Any,
        options: PatchOptions,
        *,
        is_differentiated: bool = False,
        takes_phrases: bool = False,
    ) -> None:
        self.model, self.runner = model, runner_of(model)
        direction = "noise" if corrupt is None else options.get("direction", "denoise")
        self.denoises = checks.choice("direction", direction, ("denoise", "noise")) == "denoise"
        self.clean = Side(read_prompts(model, clean, options), edits_of_each(options.get("edits")))
        # The positions that line up, where they need not be the same in both prompts.
        self._shared = options.get("pos")
        if self._shared is None and options.get("by") == "mark":
            self._shared = list(self.clean.texts[0].marks) or None
        self.means = corrupt if isinstance(corrupt, Means) else None
        self.corrupt = None if corrupt is None else self._corrupted(corrupt, options)
        self.count = len(self.clean.texts)
        choice = options.get("metric", "logit_difference")
        self.metric = Metric(model, choice, answers, self.count, takes_phrases, self.clean.texts)
        self.clean_values = np.full(self.count, np.nan, np.float32)
        self.corrupt_values = self.clean_values.copy()
        self.references: dict[int, np.ndarray] = {}  # the clean log-probabilities, for KL
        self._gives_tensors = is_differentiated and not self.metric.name
        self._patcher = PatchRunner(self.runner, self.metric.tokens)

    @property
    def baselines(self) -> Floats:
        """Each prompt's metric with no patch, once its group has been reached."""
        return self.corrupt_values if self.denoises else self.clean_values

    @property
    def patched(self) -> list[EncodedPrompt]:
        """The prompts whose runs are patched."""
        return (self.corrupt if self.corrupt and self.denoises else self.clean).texts

    def groups(self, taps: Sequence[Tap] = (), weight: int = 1) -> Iterator[list[Pair]]:
        """A few prompts at a time, so that memory does not grow with their number."""
        advice = f"Use shorter prompts, or fewer taps. {QUADRATIC}"
        refuse_beyond_memory(self.bytes_held(taps, weight), "This experiment", advice)
        for indices in self._grouped(weight):
            self.references.clear()
            clean = self._bases(self.clean, indices, taps)
            for run, logits in self._patcher.run(map(PatchedRun, clean)):
                if self.metric.name == "kl":
                    self.references[run.base.index] = Ops().log_softmax(logits.astype(float))
                self.clean_values[run.base.index] = self.measure(run, logits)
            if self.corrupt is None:
                yield [Pair(base, {}) for base in clean]
                continue
            corrupt = self._bases(self.corrupt, indices, taps)
            for run, value in self.run(map(PatchedRun, corrupt)):
                self.corrupt_values[run.base.index] = value
            own, donors = (corrupt, clean) if self.denoises else (clean, corrupt)
            yield list(map(self._pair, own, donors))

    def largest_group(self, weight: int = 1) -> list[int]:
        """Its prompts' lengths."""
        groups = ([self.clean.texts[i].rows for i in group] for group in self._grouped(weight))
        return max(groups, key=lambda lengths: sum(length**2 for length in lengths))

    def bytes_held(self, taps: Sequence[Tap], weight: int = 1) -> int:
        """The peak of `groups`: each run's taps, KV cache and streams, and the patched runs' copies."""
        config, lengths = self.model.config, self.largest_group(weight)
        sides = 1 if self.corrupt is None else 2
        # A group lives until the next is made.
        lengths *= sides * min(2, len(self._grouped(weight)))
        per_token = cache_bytes_per_token(config) + 4 * config.d_model * (config.n_layers + 1)
        runs = bytes_needed(config, (), [ROWS_PER_PASS // weight])
        return bytes_needed(config, taps, lengths) + per_token * sum(lengths) + runs

    def _grouped(self, weight: int) -> list[list[int]]:
        texts = self.clean.texts
        return list(batches(range(self.count), lambda i: resumed_rows(texts[i].rows), weight))

    def run(self, runs: Iterable[PatchedRun]) -> Iterator[tuple[PatchedRun, float]]:
        """Makes patched runs of the current group. Yields each with its metric, in any order."""
        return ((run, self.measure(run, logits)) for run, logits in self._patcher.run(runs))

    def objective(self, base: BaseRun, edits: Sequence[Edit] = ()) -> Objective:
        """The metric of a run in the current group, with extra edits, ready to differentiate."""
        edits = [*base.sequence.edits, *edits]
        if base.reading:
            return base.reading.objective(base.prompt, edits)
        metric = partial(self.metric, index=base.index, reference=self.references.get(base.index))
        return Objective(base.prompt, edits, metric)

    def measure(self, run: PatchedRun, logits: Floats) -> float:
        if run.base.reading:
            return float(run.base.reading.measure(Ops(), logits.astype(float)))
        index = run.base.index
        given = self.runner.ops.array(logits) if self._gives_tensors else logits
        return self.metric.measure(given, index, self.references.get(index))

    def _pair(self, own: BaseRun, donor: BaseRun) -> Pair:
        """A donor of another layout gives only its shared positions, moved to where they belong."""
        if _has_same_layout(own.prompt, donor.prompt):
            return Pair(own, donor.values)
        moved = {name: value.copy() for name, value in own.values.items()}
        for name, value in moved.items():
            if self.model.taps[name].in_source:  # the sources are of one length
                value[...] = donor.values[name]
                continue
            if "key" in self.model.taps[name].axes:
                raise InputError(f"{name} can be patched only between prompts of one length.")
            rows = donor.values[name][positions_in(donor.prompt, self._shared)]
            value[positions_in(own.prompt, self._shared)] = rows
        return Pair(own, moved)

    def _bases(self, side: Side, indices: Sequence[int], taps: Sequence[Tap]) -> list[BaseRun]:
        """Runs these prompts, and keeps the streams and KV caches that patched runs resume from."""
        runner, metric = self.runner, self.metric
        sequences = []
        for index in indices:
            with about_prompt(index, self.count):
                ids, edits = side.texts[index], side.edits(index)
                sequences.append(runner.sequence(ids, edits, taps, keep_cache=True))
        streams = list(runner.streams(sequences, range(runner.config.n_layers + 1)))
        runner.record(sequences, streams[-1])
        bases = []
        start = 0
        for index, sequence in zip(indices, sequences, strict=True):
            own = [x[start : start + len(sequence)] for x in streams]
            start += len(sequence)
            ids, values = side.texts[index], sequence.recorded()
            continuations = metric.continuations(index)
            reading = metric.probe.reading(runner, ids) if metric.probe else None
            bases.append(BaseRun(index, ids, sequence, own, values, continuations, reading))
        return bases

    def _corrupted(self, corrupt: Any, reading: PromptOptions) -> Side:
        cleans, background = self.clean.texts, self.clean.edits
        if isinstance(corrupt, Means):
            if self.denoises:
                raise InputError("Means are patched into the clean runs. Pass direction='noise'.")
            if corrupt.pos is None and corrupt.lengths != [ids.rows for ids in cleans]:
                raise InputError(
                    "Means need a prompt for each clean one, of as many tokens. Give both the same bos."
                )
            if len(corrupt) != len(cleans) and len(set(corrupt.groups)) > 1:
                raise InputError("Means of several groups need a prompt for each clean one.")
            corrupt = partial(replacements, corrupt)
        if not (callable(corrupt) or isinstance(corrupt, Edit | str | Seq2Seq | EncodedPrompt)):
            corrupt = as_list(corrupt, "a list of corrupt prompts, or of edits")
        is_listed = isinstance(corrupt, list) and not any(isinstance(c, Edit) for c in corrupt)
        if not is_listed and not isinstance(corrupt, str | Seq2Seq | EncodedPrompt):
            more = edits_of_each(corrupt)
            return Side(cleans, lambda index: [*background(index), *more(index)])
        return Side(self._aligned(read_prompts(self.model, corrupt, reading)), background)

    def _aligned(self, corrupts: list[EncodedPrompt]) -> list[EncodedPrompt]:
        """Check that positions match, and give each corrupt prompt its clean prompt's marks."""
        cleans = self.clean.texts
        if len(cleans) != len(corrupts):
            raise InputError(
                f"There are {len(cleans)} clean prompts, {len(corrupts)} corrupt ones. A sweep "
                "needs as many of each, and at least one."
            )
        aligned = []
        for number, (a, b) in enumerate(zip(cleans, corrupts, strict=True)):
            if len(a.source) != len(b.source):
                raise InputError(
                    f"The source of clean prompt {number} has {len(a.source)} tokens, and that of "
                    f"its corrupt one {len(b.source)}. They need as many."
                )
            if _has_same_layout(a, b):
                b = replace(b, marks=a.marks)
            else:
                self._check_shared(number, a, b)
            aligned.append(replace(b, source_marks=a.source_marks))
        return aligned

    def _check_shared(self, number: int, clean: EncodedPrompt, corrupt: EncodedPrompt) -> None:
        if _is_relative(checked_selection("pos", self._shared)):
            with about_prompt(number, len(self.clean.texts)):
                counts = [len(positions_in(ids, self._shared)) for ids in (clean, corrupt)]
                if counts[0] != counts[1]:
                    raise InputError(
                        f"pos is {counts[0]} clean tokens, and {counts[1]} corrupt ones."
                    )
            return
        advice = "Or patch only positions that both have: pos=-1, or a mark of both."
        if len(clean) != len(corrupt):
            spell = self.model.tokenizer.token_text
            first, second = ("|".join(map(spell, ids.ids[:40])) for ids in (clean, corrupt))
            raise InputError(
                f"Clean prompt {number} has {len(clean)} tokens and its corrupt one has "
                f"{len(corrupt)}. They must be of equal length, so that positions line up: {first!r} "
                f"against {second!r}. {advice}"
            )
        name, _ = min(corrupt.marks.items() - clean.marks.items(), key=str)
        raise InputError(
            f"The mark {name!r} of corrupt prompt {number} is not in the same place in its clean one. "
            f"Mark only the clean prompts. {advice}"
        )


def _has_same_layout(first: EncodedPrompt, second: EncodedPrompt) -> bool:
    return len(first) == len(second) and second.marks.items() <= first.marks.items()


def _is_relative(selection: Any) -> bool:
    """Whether these positions are all marks, or count from the end."""
    if isinstance(selection, slice):
        return _is_relative([selection.start, -1 if selection.stop is None else selection.stop])
    parts = list(selection) if is_list(selection) else [selection]
    return all(isinstance(part, str) or (part is not None and part < 0) for part in parts)


def read_prompts(model: Model, prompts: Any, reading: PromptOptions) -> list[EncodedPrompt]:
    """Tokenize a list of prompts, or a single prompt, which may itself be a list of ids."""
    if isinstance(prompts, str | EncodedPrompt | Seq2Seq):
        prompts = [prompts]
    listed = list(map(as_python, as_list(prompts, "a list of prompts")))
    if not listed:
        raise InputError("A sweep needs at least one prompt.")
    return reader_of(model).read_many([listed] if checks.is_whole(listed[0]) else listed, reading)
