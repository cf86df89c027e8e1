"""Runs many edited copies of a few prompts, computing only what an edit can change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any, NamedTuple, cast

import numpy as np

from ...core.edits import Edit
from ...core.marks import EncodedPrompt
from ...core.ops import Array
from ...core.taps import Tap
from ...core.weights import Floats, Loaded
from ...engine.running.batching import batches, resumed_rows
from ...engine.running.runner import Runner
from ...engine.running.sequences import TokenSequence, shared_length
from ..probes import Reading


@dataclass(frozen=True, eq=False)
class BaseRun:
    """A prompt's run with its background edits, from which its patched runs resume.

    `continuations` are the tokens to read after it, for answers that are phrases. A run's logits then
    have a row for the prompt's end and for each of those tokens.
    """

    index: int  # among the prompts
    prompt: EncodedPrompt
    sequence: TokenSequence  # with its keys and values
    streams: list[Array]  # what enters each block
    values: dict[str, Floats]
    continuations: Sequence[Sequence[int]]
    reading: Reading | None  # a probe's, whose values take the place of the logits


@dataclass(eq=False)
class PatchedRun:
    """A base, run again with more edits."""

    base: BaseRun
    edits: Sequence[Edit] = ()
    record: Sequence[Tap] = ()
    cell: Any = None  # the caller's name for it
    prompt: EncodedPrompt | None = None  # in place of the base's
    start: int = field(init=False)  # the first position that was run
    recorded: dict[str, Floats] = field(init=False)  # from there on


class _Resumed(NamedTuple):
    run: PatchedRun
    sequences: list[TokenSequence]  # one for each continuation
    depth: int  # where it resumes: 0 at the embedding, and n at the nth block
    first: int  # the first position whose logits are wanted


class PatchRunner:
    """Makes patched runs in batches. If `tokens` is given, only those tokens are unembedded."""

    def __init__(self, runner: Runner, tokens: list[int] | None = None) -> None:
        self._runner, self._tokens = runner, tokens
        self._narrow = runner if tokens is None else _only(runner, tokens)

    def run(self, runs: Iterable[PatchedRun]) -> Iterator[tuple[PatchedRun, Floats]]:
        """Yields each run with its last logits. Consecutive runs of one depth share a batch."""

        def rows(resumed: _Resumed) -> int:
            return sum(resumed_rows(own.rows, resumed.run.start) for own in resumed.sequences)

        for depth, alike in groupby(map(self._resumed, runs), lambda resumed: resumed.depth):
            for batch in batches(alike, rows):
                yield from self._pass(depth, batch)

    def _resumed(self, run: PatchedRun) -> _Resumed:
        runner, base, reading = self._runner, run.base, run.base.reading
        prompt = run.prompt or base.prompt
        edits = [*base.sequence.edits, *run.edits]
        probed = [reading.tap] if reading and reading.tap else []
        record = list(dict.fromkeys([*run.record, *probed]))
        sequences = [runner.sequence(prompt, edits, record, more=own) for own in base.continuations]
        first = reading.first if reading and not probed else len(prompt) - 1
        start = min(first, shared_length(prompt.ids, base.prompt.ids))
        # The base's streams lack other tokens, so those are read from the embedding on.
        depth = 0 if run.prompt or any(base.continuations) else runner.config.n_layers
        if reading and reading.tap:
            start = 0 if reading.tap.in_source else min(start, reading.first)
        if hooks := sequences[0].hooks:
            own = sequences[0].edits[len(base.sequence.edits) :]
            start = min([start, *hooks.first_positions(own)])
            needed = [*hooks.needed_for(own), *(tap.name for tap in probed)]
            depth = min([depth, *(runner.architecture.depths[name] for name in needed)])
        for sequence in sequences:
            sequence.start_from(base.sequence, start)
        run.start = sequences[0].position
        return _Resumed(run, sequences, depth, first)

    def _pass(self, depth: int, batch: Sequence[_Resumed]) -> Iterator[tuple[PatchedRun, Floats]]:
        sequences = [sequence for resumed in batch for sequence in resumed.sequences]
        names = (name for sequence in sequences if sequence.hooks for name in sequence.hooks.names)
        is_whole = any("logits" in name for name in names)  # such an edit needs every logit
        runner = self._runner if is_whole else self._narrow
        x = None
        if depth:
            streams = [own.run.base.streams[depth - 1][own.run.start :] for own in batch]
            x = runner.ops.concatenate(streams)
        counts = [[len(sequence) - own.first for sequence in own.sequences] for own in batch]
        rows = [count for own in counts for count in own]
        predictions = iter(list(runner.predict(sequences, rows, max(0, depth - 1), x)))
        for (run, (sequence, *_), _, _), own in zip(batch, counts, strict=True):
            reading = run.base.reading
            found = [p.checked(sequence.edits).logits for p in islice(predictions, sum(own))]
            logits = found[0] if len(found) == 1 and not reading else np.stack(found)
            recorded = sequence.recorded()
            run.recorded = {tap.name: recorded[tap.name] for tap in run.record}
            if reading and reading.tap:
                yield run, reading.rows(recorded[reading.tap.name], run.start)
            else:
                yield run, logits[self._tokens] if is_whole and self._tokens else logits


def _only(runner: Runner, tokens: list[int]) -> Runner:
    """A runner whose logits are these tokens' alone, which is far less work."""
    selected: dict[str, Any] = {"unembed": runner.ops.select(runner.weights.unembed, tokens)}
    if bias := getattr(runner.weights, "logit_bias", None):
        selected["logit_bias"] = replace(bias, loaded=Loaded(bias.loaded.weight[..., tokens]))
    return runner.but(weights=replace(cast("Any", runner.weights), **selected))
