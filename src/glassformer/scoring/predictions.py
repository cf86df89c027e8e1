"""What the model expects at each position of many windows. A shared beginning is read only once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core.cache import Cache
from ..core.errors import InputError
from ..core.ops import Array, Ops
from ..core.run import Segment
from ..core.weights import Floats
from ..engine.network import Network, grouped
from .windows import Window

# [position, 4]: the columns below. The last three are NaN unless a vocabulary is given.
Predictions: TypeAlias = NDArray[np.float64]
LOGPROB, ENTROPY, SPACE, END = range(4)  # of the actual next token; in nats; two probabilities

_ROWS_PER_PASS = 384  # each level of the trie may keep this many positions in caches


@dataclass(frozen=True)
class Vocabulary:
    begins_with_space: Floats  # [vocab], 1 or 0
    ends: list[int]


@dataclass(eq=False)
class _Branch:
    """A window, which takes its first `shared` positions from another."""

    window: Window
    parent: "_Branch | None" = None
    shared: int = 0
    children: list["_Branch"] = field(default_factory=list)
    values: Predictions = field(init=False)

    def __post_init__(self) -> None:
        self.values = np.full((len(self.window.ids), 4), np.nan)

    @property
    def first_row(self) -> int:
        return max(self.shared, self.window.first)

    @property
    def load(self) -> int:
        """Its share of a pass, in rows. Keys and values that are kept or copied take memory too."""
        length = len(self.window.ids)
        return length if self.children else max(length - self.shared, length // 8)

    def questions(self) -> Iterator[tuple[int, "_Branch"]]:
        """Each position of its own at which some branch needs its next token's log-probability."""
        yield from ((position, self) for position in range(self.first_row, len(self.values)))
        yield from ((child.shared - 1, child) for child in self.children)

    def token_after(self, position: int) -> int | None:
        ids = self.window.ids
        return ids[position + 1] if position + 1 < len(ids) else self.window.following


def predict(
    network: Network,
    windows: Sequence[Window],
    vocabulary: Vocabulary | None = None,
    report: Callable[[float], object] | None = None,
) -> list[Predictions]:
    """For each window, a row for each position from its `first`. `report` gets the share done."""
    branches, done = _branches(windows), 0
    pending = _passes([(branch, None) for branch in branches if branch.parent is None])
    while pending:  # depth first, so that few caches are alive at once
        group = pending.pop()
        caches = _read(network, group, vocabulary)
        pending += _passes([(child, caches[b]) for b, _ in group for child in b.children])
        done += len(group)
        if report:
            report(done / len(branches))
    return [branch.values[branch.window.first :] for branch in branches]


_Pass: TypeAlias = list[tuple[_Branch, Cache | None]]  # each with its parent's cache


def _passes(ready: _Pass) -> list[_Pass]:
    return list(grouped(ready, lambda item: item[0].load, _ROWS_PER_PASS))


def _branches(windows: Sequence[Window]) -> list[_Branch]:
    """Lays the windows in a trie, the longest first, so that most hang from only a few."""
    branches = [_Branch(window) for window in windows]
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
    return branches


def _read(network: Network, group: _Pass, vocabulary: Vocabulary | None) -> dict[_Branch, Cache]:
    """One pass, which fills in its branches' values."""
    caches: dict[_Branch, Cache] = {}
    for branch, inherited in group:
        length, transient = len(branch.values), not branch.children
        if branch.parent:
            last = branch.values[branch.shared - 1, LOGPROB]  # where their next tokens differ
            branch.values[: branch.shared] = branch.parent.values[: branch.shared]
            branch.values[branch.shared - 1, LOGPROB] = last
        if branch.shared < length:
            caches[branch] = (inherited or Cache(0)).fork(
                branch.shared, length, transient=transient
            )
    if not caches:
        return caches
    segments = [Segment(b.window.ids[b.shared :], b.shared, cache) for b, cache in caches.items()]
    x, tails = network.residuals(segments, [len(b.values) - b.first_row for b in caches])
    for cache in caches.values():
        cache.detach()

    places = [(b, position) for b in caches for position in range(b.first_row, len(b.values))]
    askers: dict[tuple[_Branch, int], list[_Branch]] = {place: [] for place in places}
    for branch in caches:
        for position, asker in branch.questions():
            askers[branch, position].append(asker)
    for rows, logits in network.logit_blocks(x, tails):
        distributions = _distributions(network.ops, logits, vocabulary)
        for (branch, position), (row, total, summary) in zip(
            places[rows], distributions, strict=True
        ):
            branch.values[position, ENTROPY:] = summary
            for asker in askers[branch, position]:
                if (token := asker.token_after(position)) is not None:
                    asker.values[position, LOGPROB] = row[token] - total
    return caches


def _distributions(
    ops: Ops, logits: Array, vocabulary: Vocabulary | None
) -> Iterator[tuple[Floats, np.float32, tuple[float, ...]]]:
    """Each row's logits, the log of their exponentials' total, and its last three columns."""
    totals = ops.numpy(ops.log_sum_exp(logits))[:, 0]
    if not np.isfinite(totals).all():
        raise InputError("The model's logits are not finite numbers: its weights may be damaged.")
    if vocabulary is None:
        for row, total in zip(ops.numpy(logits), totals, strict=True):
            yield row, total, (np.nan,) * 3
        return
    # A row at a time, so that no sum depends on the other rows.
    for row, probs, total in zip(
        ops.numpy(logits), ops.numpy(ops.softmax(logits)), totals, strict=True
    ):
        entropy = (probs * (total - row)).sum()
        space, end = (probs * vocabulary.begins_with_space).sum(), probs[vocabulary.ends].sum()
        yield row, total, (entropy, space, end)
