"""Runs many edited copies of a few prompts, computing only what an edit can change."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from ...engine.running.sequences import TokenSequence


@dataclass(frozen=True, eq=False)
class BaseRun:
    """A prompt's run with its background edits, from which its patched runs resume."""

    index: int  # among the prompts
    prompt: EncodedPrompt
    sequence: TokenSequence  # with its keys and values
    streams: list[Array]  # what enters each block
    values: dict[str, Floats]


@dataclass(eq=False)
class PatchedRun:
    """A base, run again with more edits."""

    base: BaseRun
    edits: Sequence[Edit] = ()
    record: Sequence[Tap] = ()
    cell: Any = None  # the caller's name for it
    swaps: Mapping[int, int] = field(default_factory=dict)  # other tokens, by position
    start: int = field(init=False)  # the first position that was run
    recorded: dict[str, Floats] = field(init=False)  # from there on


class _Resumed(NamedTuple):
    run: PatchedRun
    sequences: list[TokenSequence]  # one for each continuation
    depth: int  # where it resumes: 0 at the embedding, and n at the nth block


def run_bases(
    runner: Runner,
    indices: Sequence[int],
    texts: Sequence[EncodedPrompt],
    sequences: Sequence[TokenSequence],
) -> list[BaseRun]:
    """Run the bases that patched runs resume from. The sequences must keep their KV caches."""
    streams = list(runner.streams(sequences, range(runner.config.n_layers + 1)))
    runner.record(sequences, streams[-1])
    bases = []
    start = 0
    for index, sequence in zip(indices, sequences, strict=True):
        own = [x[start : start + len(sequence)] for x in streams]
        start += len(sequence)
        bases.append(BaseRun(index, texts[index], sequence, own, sequence.recorded()))
    return bases


class PatchRunner:
    """Makes patched runs in batches. If `tokens` is given, only those tokens are unembedded.

    `continuations` gives, for a prompt's index, the tokens to read after it for answers that are
    phrases. A run's logits then have a row for the prompt's end and for each of those tokens.
    """

    def __init__(
        self,
        runner: Runner,
        tokens: list[int] | None,
        continuations: Callable[[int], Sequence[Sequence[int]]],
    ) -> None:
        self._runner, self._tokens, self._continuations = runner, tokens, continuations
        self._narrow = runner if tokens is None else _only(runner, tokens)

    def run(self, runs: Iterable[PatchedRun]) -> Iterator[tuple[PatchedRun, Floats]]:
        """Yields each run with its last logits. Consecutive runs of one depth share a batch."""

        def rows(resumed: _Resumed) -> int:
            return sum(resumed_rows(own.rows, resumed.run.start) for own in resumed.sequences)

        for depth, alike in groupby(map(self._resumed, runs), lambda resumed: resumed.depth):
            for batch in batches(alike, rows):
                yield from self._pass(depth, batch)

    def _resumed(self, run: PatchedRun) -> _Resumed:
        runner, base = self._runner, run.base
        ids = tuple(run.swaps.get(place, token) for place, token in enumerate(base.prompt.ids))
        prompt = replace(base.prompt, ids=ids)
        edits = [*base.sequence.edits, *run.edits]
        continuations = self._continuations(base.index)
        sequences = [
            runner.sequence(prompt, edits, run.record, more=more) for more in continuations
        ]
        start = min([len(ids) - 1, *run.swaps])
        # The base's streams lack other tokens, so those are read from the embedding on.
        depth = 0 if run.swaps or any(continuations) else runner.config.n_layers
        if hooks := sequences[0].hooks:
            own = sequences[0].edits[len(base.sequence.edits) :]
            start = min([start, *hooks.first_positions(own)])
            depth = min(
                [depth, *(runner.architecture.depths[name] for name in hooks.needed_for(own))]
            )
        for sequence in sequences:
            sequence.start_from(base.sequence, start)
        run.start = sequences[0].position
        return _Resumed(run, sequences, depth)

    def _pass(self, depth: int, batch: Sequence[_Resumed]) -> Iterator[tuple[PatchedRun, Floats]]:
        sequences = [sequence for resumed in batch for sequence in resumed.sequences]
        names = (name for sequence in sequences if sequence.hooks for name in sequence.hooks.names)
        is_whole = any("logits" in name for name in names)  # such an edit needs every logit
        runner = self._runner if is_whole else self._narrow
        x = None
        if depth:
            x = runner.ops.concatenate([t.base.streams[depth - 1][t.start :] for t, _, _ in batch])
        counts = [[len(s) - len(run.base.prompt) + 1 for s in own] for run, own, _ in batch]
        rows = [count for own in counts for count in own]
        predictions = iter(list(runner.predict(sequences, rows, max(0, depth - 1), x)))
        for (run, (sequence, *_), _), own in zip(batch, counts, strict=True):
            found = [p.checked(sequence.edits).logits for p in islice(predictions, sum(own))]
            logits = found[0] if len(found) == 1 else np.stack(found)
            run.recorded = sequence.recorded()
            yield run, logits[self._tokens] if is_whole and self._tokens else logits


def _only(runner: Runner, tokens: list[int]) -> Runner:
    """A runner whose logits are these tokens' alone, which is far less work."""
    selected: dict[str, Any] = {"unembed": runner.ops.select(runner.weights.unembed, tokens)}
    if bias := getattr(runner.weights, "logit_bias", None):
        selected["logit_bias"] = replace(bias, loaded=Loaded(bias.loaded.weight[..., tokens]))
    return runner.but(weights=replace(cast("Any", runner.weights), **selected))
