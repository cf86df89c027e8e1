"""One forward pass and one backward pass, for a metric's gradient with respect to any taps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backends.autodiff.taped import TapedOps
from ...core.edits import Edit
from ...core.marks import EncodedPrompt
from ...core.ops import Array, Ops
from ...core.taps import Tap
from ...core.weights import Floats
from ...support import machine
from ...support.errors import InputError
from .memory import QUADRATIC, refuse_beyond_memory, tap_bytes
from .runner import Runner
from .sequences import TokenSequence

_COPIES_OF_THE_PASS = 2  # its values, and the steps between them
_COPIES_OF_A_TAP = 4  # a requested tap's value and gradient, and the returned copy of each


@dataclass(frozen=True)
class Objective:
    """A prompt, and a function from the ops and its logits to one number."""

    prompt: EncodedPrompt
    edits: Sequence[Edit]
    metric: Callable[[Ops, Array], Array]
    reads_all: bool = False  # the logits of every position, and not only the last one's
    continuation: Sequence[int] = ()  # read after the prompt, and given a row of logits each
    rows: Sequence[int] | None = None  # the positions whose values are recorded, if not all
    reads: Tap | None = None  # a tap that the metric is given in place of the logits


class BackwardPass(NamedTuple):
    metric: float
    logits: Floats  # those that the metric was given
    sequence: TokenSequence  # which has recorded the taps
    gradients: dict[str, Floats]


def differentiate(
    runner: Runner, objectives: Sequence[Objective], taps: Sequence[Tap]
) -> list[BackwardPass]:
    if not taps:
        raise InputError("Give a tap to take the gradient at.")
    check_backward_fits(runner, [objective.prompt.rows for objective in objectives], taps)
    plain = runner.ops
    ops: Any = plain if plain.name == "torch" else TapedOps(plain)  # torch has a tape of its own
    runner = runner.but(ops=ops)
    sequences = [
        runner.sequence(
            o.prompt,
            o.edits,
            [*taps, *filter(None, [o.reads])],
            rows=o.rows,
            watch=ops.watch,
            more=o.continuation,
        )
        for o in objectives
    ]
    logits, values = [], []
    with ops.recording(), np.errstate(all="ignore"):
        (x,) = runner.streams(sequences, [runner.config.n_layers])
        for objective, sequence in zip(objectives, sequences, strict=True):
            own, x = x[: len(sequence)], x[len(sequence) :]
            rows = range(len(sequence))
            if not objective.reads_all:
                rows = sequence.predicting(1 + len(objective.continuation))
            read = _logits(runner, own, sequence, slice(rows.start, rows.stop))
            logits.append(read if objective.reads_all or objective.continuation else read[0])
            if objective.reads and sequence.hooks:
                logits[-1] = sequence.hooks.watched[objective.reads.name]
            values.append(objective.metric(ops, logits[-1]))
        if not all(map(ops.is_differentiable, values)):
            raise InputError(
                "A metric must make one number from the logits, by operations on them: as a tensor on "
                "the torch backend."
            )
        watched = [sequence.hooks.watched if sequence.hooks else {} for sequence in sequences]
        found = iter(ops.gradients(values, [x for own in watched for x in own.values()]))
    results = []
    for value, read, sequence, own in zip(values, logits, sequences, watched, strict=True):
        metric = float(ops.numpy(value).item())
        if not math.isfinite(metric):
            raise InputError(
                f"The metric is {metric}. The edits are {list(sequence.edits)!r:.300}."
            )
        gradients = {name: next(found) for name in own}
        results.append(BackwardPass(metric, ops.numpy(read), sequence, gradients))
    return results


def check_backward_fits(
    runner: Runner, lengths: Sequence[int], taps: Sequence[Tap], held: int = 0
) -> None:
    """`held` is the bytes that the caller will keep meanwhile."""
    config = runner.config
    block = tap_bytes(config, runner.taps("blocks.0.*"), lengths)
    layers = config.n_layers + getattr(config, "n_encoder_layers", 0)
    needed = held + _COPIES_OF_THE_PASS * layers * block
    needed += _COPIES_OF_A_TAP * tap_bytes(config, taps, lengths)
    needed += runner.ops.bytes_to_transpose()
    free = machine.available_memory() if runner.ops.device == "cpu" else runner.ops.free_memory()
    job = f"Gradients over these {sum(lengths):,} tokens"
    refuse_beyond_memory(needed, job, f"Use fewer tokens or fewer taps. {QUADRATIC}", free)


def _logits(runner: Runner, x: Array, sequence: TokenSequence, rows: slice) -> Array:
    """Unembeds only those rows, unless a tap or an edit needs the others."""
    depths, names = runner.architecture.depths, sequence.hooks.names if sequence.hooks else ()
    if any(depths.get(name, 0) > runner.config.n_layers for name in names):
        return runner.unembed(x, sequence.at())[rows]
    return runner.unembed(x[rows])
