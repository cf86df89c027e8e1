"""Runs many edited copies of a few prompts, computing only what an edit can change."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from ...core.edits import Edit
from ...core.marks import MarkedIds, marks_of, source_of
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
    swaps: Mapping[int, int] = field(default_factory=dict)  # other tokens, by position
    start: int = field(init=False)  # the first position that was run
    recorded: dict[str, Floats] = field(init=False)  # from there on


class _Resumed(NamedTuple):
    trial: Trial
    sequences: list[TokenSequence]  # one for each continuation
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
    """Runs trials in batches. If `tokens` is given, only those tokens are unembedded.

    `continuations` gives, for a prompt's index, the tokens to read after it for answers that are
    phrases. A trial's logits then have a row for the prompt's end and for each of those tokens.
    """

    def __init__(
        self,
        runner: Runner,
        tokens: list[int] | None,
        continuations: Callable[[int], Sequence[Sequence[int]]],
    ) -> None:
        self._runner, self._tokens, self._continuations = runner, tokens, continuations
        self._narrow = runner if tokens is None else runner.only(tokens)

    def run(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Floats]]:
        """Yields each trial with its last logits. Consecutive trials of one depth share a batch."""

        def rows(resumed: _Resumed) -> int:
            return sum(resumed_rows(own.rows, resumed.trial.start) for own in resumed.sequences)

        for depth, alike in groupby(map(self._resumed, trials), lambda resumed: resumed.depth):
            for batch in batches(alike, rows):
                yield from self._pass(depth, batch)

    def _resumed(self, trial: Trial) -> _Resumed:
        runner, base = self._runner, trial.base
        ids = MarkedIds(base.ids, marks_of(base.ids), source_of(base.ids))
        for position, token in trial.swaps.items():
            ids[position] = token
        edits = [*base.sequence.edits, *trial.edits]
        continuations = self._continuations(base.index)
        sequences = [runner.continued(ids, more, edits, trial.record) for more in continuations]
        start = min([len(ids) - 1, *trial.swaps])
        # The base's streams lack other tokens, so those are read from the embedding on.
        depth = 0 if trial.swaps or any(continuations) else runner.config.n_layers
        if hooks := sequences[0].hooks:
            own = sequences[0].edits[len(base.sequence.edits) :]
            start = min([start, *hooks.first_positions(own)])
            depth = min([depth, *(runner.anatomy.depths[name] for name in hooks.needed_for(own))])
        for sequence in sequences:
            sequence.start_from(base.sequence, start)
        trial.start = sequences[0].position
        return _Resumed(trial, sequences, depth)

    def _pass(self, depth: int, batch: Sequence[_Resumed]) -> Iterator[tuple[Trial, Floats]]:
        sequences = [sequence for resumed in batch for sequence in resumed.sequences]
        names = (name for sequence in sequences if sequence.hooks for name in sequence.hooks.names)
        is_whole = any("logits" in name for name in names)  # such an edit needs every logit
        runner = self._runner if is_whole else self._narrow
        x = None
        if depth:
            x = runner.ops.concatenate([t.base.streams[depth - 1][t.start :] for t, _, _ in batch])
        counts = [[len(s) - len(trial.base.ids) + 1 for s in own] for trial, own, _ in batch]
        rows = [count for own in counts for count in own]
        predictions = iter(list(runner.predict(sequences, rows, max(0, depth - 1), x)))
        for (trial, (sequence, *_), _), own in zip(batch, counts, strict=True):
            found = [p.checked(sequence.edits).logits for p in islice(predictions, sum(own))]
            logits = found[0] if len(found) == 1 else np.stack(found)
            trial.recorded = sequence.recorded()
            yield trial, logits[self._tokens] if is_whole and self._tokens else logits
