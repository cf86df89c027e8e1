"""Records taps into traces, whose logits are computed when first read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ...core.edits import Apply, Edit, Positions, checked_selection, frozen
from ...core.marks import EncodedPrompt, located
from ...core.ops import Array
from ...core.placement import indices
from ...core.taps import Tap
from ...core.weights import Floats
from ...support.errors import InputError
from ...tokenizers.tokenizer import Tokenizer
from ..running.passes import all_logits
from ..running.runner import Runner
from ..running.sequences import TokenSequence
from .trace import Trace


@runtime_checkable
class Reloadable(Protocol):
    """What stands for a model in a pickle."""

    def load(self) -> Any: ...


class Traceable(Protocol):
    """What a trace needs of a `Model`."""

    name: str
    revision: str | None
    tokenizer: Tokenizer
    _runner: Runner
    _origin: Reloadable | None


def positions_in(prompt: EncodedPrompt, selection: Positions, name: str = "pos") -> list[int]:
    """The positions of this prompt that a selection means, in its order."""
    chosen = located(checked_selection(name, selection), prompt.marks)
    return list(indices(name, chosen, len(prompt), len(prompt)).tolist())


def side_of(prompt: EncodedPrompt, taps: Sequence[Tap], *, keys: bool = False) -> EncodedPrompt:
    """The tokens that these taps' positions, or their keys, stand for: the prompt's or its source's."""
    if keys:
        taps = [tap for tap in taps if "key" in tap.axes]
    sides = {tap.keys_in_source if keys else tap.in_source: tap.name for tap in taps}
    if len(sides) > 1:
        raise InputError(
            f"The {'keys' if keys else 'positions'} of {sides[True]} are the source's, and those of "
            f"{sides[False]} the target's. Choose taps of one kind."
        )
    return prompt.side(True in sides)


def traces(model: Traceable, batch: Sequence[TokenSequence]) -> Iterator[Trace]:
    runner = model._runner
    record = batch[0].hooks.recorded if batch[0].hooks else ()
    x = None
    # An Apply's function must see each value once, so then the pass cannot be made again.
    if any(isinstance(edit, Apply) for own in batch for edit in own.edits):
        (x,) = runner.streams(batch, [runner.config.n_layers])
    runner.record(batch, x)
    for sequence in batch:
        rows = sequence.hooks.rows if sequence.hooks else None
        if record and record[0].in_source:  # then they are not the target's
            rows = None
        logits: Callable[[], Floats] = _Rerun(model, sequence.prompt, sequence.edits, rows)
        if x is not None:
            own, x = x[: len(sequence)], x[len(sequence) :]
            logits = _ReadOut(runner, runner.ops.copy(own), sequence.restarted(sequence.ids), rows)
        yield trace_of(model, sequence.ids, sequence, logits)


def trace_of(
    model: Traceable,
    ids: list[int],
    sequence: TokenSequence,
    logits: Callable[[], Floats] | None = None,
) -> Trace:
    """What a sequence has recorded. `logits` computes those, if they are asked for."""
    rows = sequence.hooks.rows if sequence.hooks else None
    return Trace(
        model=model.name,
        revision=model.revision,
        precision=model._runner.ops.precision,
        config=model._runner.config,
        ids=list(ids),
        tokens=[model.tokenizer.token_text(token) for token in ids],
        prompt=model.tokenizer.decode(i for i in ids if i < model.tokenizer.vocab_size),
        edits=frozen(sequence.edits),
        positions=None if rows is None else list(rows),
        source_ids=list(sequence.source.ids) or None,
        source_tokens=list(map(model.tokenizer.token_text, sequence.source.ids)) or None,
        _values=sequence.recorded(),
        _unembed=logits,
        _taps=model._runner.architecture.taps,
    )


def with_keys(trace: Trace, keys: list[int]) -> Trace:
    """Only those columns of its scores and patterns."""
    assert trace._taps
    values = {
        name: value[..., keys] if "key" in trace._taps[name].axes else value
        for name, value in trace.items()
    }
    return replace(trace, key_positions=keys, _values=values)


@dataclass(frozen=True)
class _Rerun:
    """A trace's logits, by another pass. Once unpickled, it loads the model only if it is called."""

    model: Traceable | Reloadable
    prompt: EncodedPrompt
    edits: Sequence[Edit]
    rows: Sequence[int] | None = None

    def __call__(self) -> Floats:
        model = self.model.load() if isinstance(self.model, Reloadable) else self.model
        logits = all_logits(model._runner, self.prompt, self.edits)
        return logits if self.rows is None else logits[self.rows]

    def __reduce__(self) -> tuple[Any, ...]:
        origin = None if isinstance(self.model, Reloadable) else self.model._origin
        return _Rerun, (origin or self.model, self.prompt, self.edits, self.rows)

    def __deepcopy__(self, memo: object) -> "_Rerun":
        return self


@dataclass(frozen=True)
class _ReadOut:
    """A trace's logits, from its final residual stream. It is pickled as those logits."""

    runner: Runner
    x: Array
    sequence: TokenSequence
    rows: Sequence[int] | None

    def __call__(self) -> Floats:
        logits = self.runner.ops.numpy(self.runner.unembed(self.x, self.sequence.at()))
        return logits if self.rows is None else logits[self.rows]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (np.asarray, self())
