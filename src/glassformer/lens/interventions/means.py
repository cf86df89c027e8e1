"""Taps' mean values over groups of prompts, for mean ablation."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ...core.capabilities import require_support
from ...core.edits import Positions, Replace, edits_of_each
from ...core.weights import Floats
from ...engine.model import Model, PassOptions, Taps, reader_of, runner_of
from ...engine.prompts.reader import Prompt, about_prompt
from ...engine.running.batching import batches
from ...engine.running.memory import check_fits
from ...engine.running.passes import recorded_taps
from ...engine.traces.recording import side_of
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_list
from ..stacks import chosen_positions


@dataclass(frozen=True, eq=False, repr=False)
class Means:
    """`means[index][tap]` is the tap's mean, position by position, over that prompt's group."""

    groups: list[Hashable]  # each prompt's group
    lengths: list[int]
    _values: Mapping[Hashable, Mapping[str, Floats]]
    pos: Positions = None  # those that the rows are of, if not all

    def __getitem__(self, index: int) -> Mapping[str, Floats]:
        return self._values[self.groups[index]]

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        return f"<Means of {len(self):,} prompts in {len(self._values):,} groups>"


def means(
    model: Model,
    prompts: Iterable[Prompt],
    taps: Taps,
    groups: Sequence[Hashable] | None = None,
    *,
    pos: Positions = None,
    **options: Unpack[PassOptions],
) -> Means:
    """Average taps over the prompts that share a label in `groups`, or by default a length.

    With `pos`, such as -1 or a mark, only those positions are kept, so the prompts' lengths may differ.
    """
    require_support(model.config, "means")
    checks.keywords(options, PassOptions)
    runner, edits = runner_of(model), edits_of_each(options.get("edits"))
    texts, record = reader_of(model).read_many(prompts, options), runner.taps(taps)
    if pos is not None and any("key" in tap.axes for tap in record):
        raise InputError(
            "Scores and patterns have means only over prompts of one length, without pos."
        )
    rows = []
    for index, ids in enumerate(texts):
        with about_prompt(index, len(texts)):
            rows.append(None if pos is None else chosen_positions(model, side_of(ids, record), pos))
    # How many positions are kept: in all, or of a source and of its target.
    shapes = [
        len(own) if own is not None else (len(ids.source), len(ids)) if ids.source else len(ids)
        for ids, own in zip(texts, rows, strict=True)
    ]
    labels = shapes if groups is None else as_list(groups, "a label for each prompt")
    if len(labels) != len(texts):
        raise InputError(f"There are {len(texts):,} prompts, but {len(labels):,} groups' labels.")
    length_of = dict(zip(labels, shapes, strict=True))
    for label, length in zip(labels, shapes, strict=True):
        if length != length_of[label]:
            raise InputError(
                f"The group {label!r} has prompts of {length} and of {length_of[label]} tokens, so "
                "their positions do not line up."
            )
    sizes = Counter(labels)
    if alone := sum(size == 1 for size in sizes.values()):
        raise InputError(
            f"{alone:,} of these {len(texts):,} prompts are alone in their groups, so each one's mean "
            "would be its own value. Give several prompts of each length, or choose positions that "
            "all have, as with pos=-1."
        )
    # A sum in float64 and its mean take five times a prompt's values.
    lengths = [int(np.sum(shape)) for shape in shapes]
    largest = max(batches(lengths, int), key=sum, default=[])
    check_fits(
        model.config, record, [*dict(zip(labels, lengths, strict=True)).values()] * 5 + largest
    )
    sums: dict[Hashable, dict[str, np.ndarray]] = {label: {} for label in length_of}
    sequences = (
        runner.sequence(text, edits(i), record, rows=rows[i]) for i, text in enumerate(texts)
    )
    for label, recorded in zip(labels, recorded_taps(runner, sequences), strict=True):
        for name, value in recorded.items():
            sums[label][name] = sums[label].get(name, 0) + value.astype(np.float64)
    values = {
        label: {name: (total / sizes[label]).astype(np.float32) for name, total in own.items()}
        for label, own in sums.items()
    }
    return Means(list(labels), lengths, values, pos)


def replacements(found: Means, index: int) -> list[Replace]:
    """Edits that put a prompt's means in place. The means of one group fit any prompt."""
    values = found[index if len(set(found.groups)) > 1 else 0]
    return [Replace(tap, value, pos=found.pos) for tap, value in values.items()]
