"""Runs many edited copies of a few prompts, computing only what an edit can change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from ...core.edits import Edit
from ...core.ops import Array
from ...core.taps import Tap
from ...core.weights import Floats
from ...engine.running.batching import batches, resumed_rows
from ...engine.running.runner import Runner
from ...engine.running.sequences import TokenSequence


@dataclass(frozen=True, eq=False)
class Base:
    """A prompt's run with its background edits, from which its trials resume."""

    index: int  # among the prompts
    ids: list[int]  # with any marks
    sequence: TokenSequence  # with its keys and values
    streams: list[Array]  # what enters each block
    values: dict[str, Floats]


@dataclass(eq=False)
class Trial:
    """A base, run again with more edits."""

    base: Base
    edits: Sequence[Edit] = ()
    record: Sequence[Tap] = ()
    cell: Any = None  # the caller's name for it
    start: int = field(init=False)  # the first position that was run
    recorded: dict[str, Floats] = field(init=False)  # from there on


class _Resumed(NamedTuple):
    trial: Trial
    sequence: TokenSequence
    depth: int  # where it resumes: 0 at the embedding, and n at the nth block


def run_bases(
    runner: Runner,
    indices: Sequence[int],
    texts: Sequence[list[int]],
    sequences: Sequence[TokenSequence],
) -> list[Base]:
    """Run the baselines that trials resume from. The sequences must keep their KV caches."""
    streams = runner.streams(sequences)
    bases = []
    start = 0
    for index, sequence in zip(indices, sequences, strict=True):
        own = [x[start : start + len(sequence)] for x in streams]
        start += len(sequence)
        runner.finish_recording(own[-1], sequence)
        bases.append(Base(index, texts[index], sequence, own, sequence.recorded()))
    return bases


class TrialRunner:
    """Runs trials in batches. If `tokens` is given, only those tokens are unembedded."""

    def __init__(self, runner: Runner, tokens: list[int] | None) -> None:
        self._runner, self._tokens = runner, tokens
        self._narrow = runner if tokens is None else runner.only(tokens)

    def run(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Floats]]:
        """Yields each trial with its last logits. Consecutive trials of one depth share a batch."""
        for depth, alike in groupby(map(self._resumed, trials), lambda resumed: resumed.depth):
            for batch in batches(alike, lambda r: resumed_rows(len(r.sequence), r.trial.start)):
                yield from self._pass(depth, batch)

    def _resumed(self, trial: Trial) -> _Resumed:
        runner, base = self._runner, trial.base
        background = base.sequence.edits
        sequence = runner.sequence(base.ids, [*background, *trial.edits], trial.record)
        start, depth = len(sequence) - 1, runner.config.n_layers
        if hooks := sequence.hooks:
            own = sequence.edits[len(background) :]
            start = min([start, *hooks.first_positions(own)])
            depth = min([depth, *(runner.anatomy.depths[name] for name in hooks.needed_for(own))])
        trial.start = start
        sequence.start_from(base.sequence, start)
        return _Resumed(trial, sequence, depth)

    def _pass(self, depth: int, batch: Sequence[_Resumed]) -> Iterator[tuple[Trial, Floats]]:
        sequences = [resumed.sequence for resumed in batch]
        names = (name for sequence in sequences if sequence.hooks for name in sequence.hooks.names)
        is_whole = any("logits" in name for name in names)  # such an edit needs every logit
        runner = self._runner if is_whole else self._narrow
        x = None
        if depth:
            x = runner.ops.concatenate([t.base.streams[depth - 1][t.start :] for t, _, _ in batch])
        predictions = list(runner.predict(sequences, [1] * len(batch), max(0, depth - 1), x))
        for (trial, sequence, _), prediction in zip(batch, predictions, strict=True):
            logits = prediction.checked(sequence.edits).logits
            trial.recorded = sequence.recorded()
            yield trial, logits[self._tokens] if is_whole and self._tokens else logits
