"""One forward pass and one backward pass, to the gradient of a metric by any taps."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ...backends.numpy import NumpyOps
from ...backends.taped import TapedOps
from ...core.edits import Edit
from ...core.ops import Array, Ops
from ...core.taps import Tap
from ...core.weights import Floats
from ...support import machine
from ...support.errors import InputError
from ...text.display import quantity
from .runner import Runner
from .sequences import TokenSequence

_COPIES_OF_THE_PASS = 2  # its values, and the steps between them
_COPIES_OF_A_TAP = (
    8  # that is asked for: its steps, its value and its gradient, and each as handed over
)


@dataclass(frozen=True)
class Question:
    """A prompt, and a function from the ops and its logits to one number."""

    ids: list[int]
    edits: Sequence[Edit]
    metric: Callable[[Ops, Array], Array]
    reads_all: bool = False  # the logits of every position, and not only the last one's


class Slopes(NamedTuple):
    metric: float
    sequence: TokenSequence  # which has recorded the taps
    gradients: dict[str, Floats]


def differentiate(
    runner: Runner, questions: Sequence[Question], taps: Sequence[Tap]
) -> list[Slopes]:
    if not taps:
        raise InputError("Give a tap to take the gradient at.")
    check_backward_fits(runner, [len(question.ids) for question in questions], taps)
    ops: Any = runner.ops
    recording: AbstractContextManager[Any] = nullcontext()
    if isinstance(ops, NumpyOps):
        ops = TapedOps(ops)
        runner = runner.on(cast("Ops", ops))
    else:
        recording = ops.recording()
    sequences = [runner.sequence(q.ids, q.edits, taps, differentiate=True) for q in questions]
    with recording, np.errstate(all="ignore"):
        x, values = runner.run(sequences, range(runner.config.n_layers)), []
        for question, sequence in zip(questions, sequences, strict=True):
            own, x = x[: len(sequence)], x[len(sequence) :]
            values.append(question.metric(ops, _logits(runner, own, sequence, question.reads_all)))
        if not all(map(ops.is_differentiable, values)):
            raise InputError(
                "A metric must make one number from the logits, by operations on them: as a tensor on "
                "the torch backend."
            )
        watched = [sequence.hooks.watched if sequence.hooks else {} for sequence in sequences]
        found = iter(ops.gradients(values, [x for own in watched for x in own.values()]))
    results = []
    for value, sequence, own in zip(values, sequences, watched, strict=True):
        metric = float(ops.numpy(value).item())
        if not math.isfinite(metric):
            raise InputError(
                f"The metric is {metric}. The edits are {list(sequence.edits)!r:.300}."
            )
        results.append(Slopes(metric, sequence, {name: next(found) for name in own}))
    return results


def check_backward_fits(runner: Runner, lengths: Sequence[int], taps: Sequence[Tap]) -> None:
    def size(chosen: Sequence[Tap]) -> int:
        shapes = (tap.shape(runner.config, length) for length in lengths for tap in chosen)
        return 4 * sum(map(math.prod, shapes))

    block = runner.taps("blocks.0.*")
    needed = _COPIES_OF_THE_PASS * runner.config.n_layers * size(block)
    needed += _COPIES_OF_A_TAP * size(taps) // 2
    if isinstance(runner.ops, NumpyOps):
        needed += runner.ops.bytes_to_transpose()
    free = machine.available_memory() if runner.ops.device == "cpu" else runner.ops.free_memory()
    if needed > 0.9 * free:
        raise InputError(
            f"Gradients over these {sum(lengths):,} tokens would take {quantity(needed, 'B')}, and "
            f"{quantity(free, 'B')} of memory is free. Use fewer tokens or fewer taps. Attention's "
            "part grows with the square of the length."
        )


def _logits(runner: Runner, x: Array, sequence: TokenSequence, reads_all: bool) -> Array:
    """Only the last row is read out, unless someone wants the others."""
    depths, names = runner.anatomy.depths, sequence.hooks.names if sequence.hooks else ()
    if reads_all or any(depths.get(name, 0) > runner.config.n_layers for name in names):
        logits = runner.unembed(x, sequence)
        return logits if reads_all else logits[-1]
    return runner.unembed(x[-1:])[0]
