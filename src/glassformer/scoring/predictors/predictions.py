"""Next-token predictions for many windows. A shared prefix is computed only once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...engine.running.batching import batches, resumed_rows
from ...engine.running.runner import Runner
from ...engine.running.sequences import TokenSequence
from .readout import ENTROPY, LAYERS, LOGPROB, Readout
from .vocabulary import Vocabulary
from .windows import Window

# [position, column], with the columns of a `Readout`. Without a vocabulary, only log-probabilities.
Predictions: TypeAlias = NDArray[np.float64]


@dataclass(eq=False)
class _Branch:
    """A window, which takes its first `shared` positions from another."""

    window: Window
    values: Predictions
    parent: "_Branch | None" = None
    shared: int = 0
    children: list["_Branch"] = field(default_factory=list)

    @property
    def first_row(self) -> int:
        return max(self.shared, self.window.first)

    @property
    def rows(self) -> int:
        return resumed_rows(len(self.window.ids), 0 if self.children else self.shared)

    def token_after(self, position: int) -> int | None:
        ids = self.window.ids
        return ids[position + 1] if position + 1 < len(ids) else self.window.following


def predict(
    runner: Runner,
    windows: Sequence[Window],
    readout: Readout,
    vocabulary: Vocabulary | None = None,
    report: Callable[[float], object] | None = None,
) -> list[Predictions]:
    """For each window, a row for each position from its `first`. `report` gets the share done."""
    branches = [_Branch(w, np.full((len(w.ids), readout.width), np.nan)) for w in windows]
    if not _depends_on_whole_text(runner, windows, readout):
        _share_prefixes(branches)
    done = 0
    pending = _passes([(branch, None) for branch in branches if branch.parent is None])
    while pending:  # depth first, so that few caches are alive at once
        group = pending.pop()
        sequences = _run_pass(runner, group, readout, vocabulary)
        pending += _passes([(child, sequences[b]) for b, _ in group for child in b.children])
        done += len(group)
        if report:
            report(done / len(branches))
    return [branch.values[branch.window.first :] for branch in branches]


_Pass: TypeAlias = list[tuple[_Branch, TokenSequence | None]]  # each with its parent's sequence


def _passes(ready: _Pass) -> list[_Pass]:
    return list(batches(ready, lambda item: item[0].rows))


def _depends_on_whole_text(runner: Runner, windows: Sequence[Window], readout: Readout) -> bool:
    """An edit may count positions from the text's end, and a function must see every value."""
    if not (readout.edits and windows):
        return False
    longest = max((window.ids for window in windows), key=len)
    return readout.has_function or runner.sequence(longest, readout.edits).depends_on_position


def _share_prefixes(branches: Sequence[_Branch]) -> None:
    """Builds a prefix trie, longest window first, so that few windows become parents."""
    owners: dict[tuple[_Branch | None, int, int], _Branch] = {}  # by owner so far, position, token
    for branch in sorted(branches, key=lambda branch: -len(branch.window.ids)):
        if branch.window.first:  # it makes no predictions for its beginning, so it shares none
            continue
        for position, token in enumerate(branch.window.ids):
            owner = branch.parent
            if not (owner and owner.window.ids[position : position + 1] == [token]):
                owner = owners.setdefault((owner, position, token), branch)
            if owner is branch:
                break
            branch.parent, branch.shared = owner, position + 1
        if branch.parent:
            branch.parent.children.append(branch)


def _run_pass(
    runner: Runner, group: _Pass, readout: Readout, vocabulary: Vocabulary | None
) -> dict[_Branch, TokenSequence]:
    """One forward pass, which fills in its branches' values."""
    sequences: dict[_Branch, TokenSequence] = {}
    logprobs = [LOGPROB, *range(LAYERS, readout.width)]
    for branch, inherited in group:
        if branch.parent:
            last = branch.values[branch.shared - 1, logprobs]  # where their next tokens differ
            branch.values[: branch.shared] = branch.parent.values[: branch.shared]
            branch.values[branch.shared - 1, logprobs] = last
        if branch.shared < len(branch.values):
            sequences[branch] = runner.sequence(
                branch.window.ids, readout.edits, keep_cache=bool(branch.children)
            )
            if inherited:
                sequences[branch].start_from(inherited, branch.shared)
    if not sequences:
        return sequences
    rows = [len(branch.values) - branch.first_row for branch in sequences]
    for columns, predictions in readout.predict(runner, list(sequences.values()), rows):
        for branch in sequences:
            leaving = defaultdict(list)  # the children, by the last position that they share
            for child in branch.children:
                leaving[child.shared - 1].append(child)
            for position in range(branch.first_row, len(branch.values)):
                prediction = next(predictions).checked(readout.edits)
                if vocabulary and LOGPROB in columns:
                    summary = vocabulary.summary(runner.ops, prediction)
                    branch.values[position, ENTROPY:LAYERS] = summary
                for target in (branch, *leaving[position]):
                    if (token := target.token_after(position)) is not None:
                        target.values[position, columns] = prediction.logprob(token)
    return sequences
