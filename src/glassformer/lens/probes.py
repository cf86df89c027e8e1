"""Metrics that need no answers: the value of a tap, and the loss over a span."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from ..core.edits import SELECTORS, Edit, Positions, Selection, Zero
from ..core.marks import EncodedPrompt
from ..core.ops import Array, Ops
from ..core.taps import Tap
from ..engine.running.backward import Objective
from ..engine.running.runner import Runner
from ..engine.traces.recording import positions_in
from ..support.errors import InputError


class Reading(NamedTuple):
    """What a probe needs of one prompt's run, and how it makes a number of that."""

    tap: Tap | None  # None for the logits
    first: int  # position
    measure: Callable[[Ops, Array], Array]  # of the values from that position on

    def rows(self, values: Array, start: int = 0) -> Array:
        """Those that are measured, of values that begin at position `start`."""
        is_pattern = self.tap and self.tap.position_axis
        return values[:, self.first - start :] if is_pattern else values[self.first - start :]

    def objective(self, prompt: EncodedPrompt, edits: Sequence[Edit]) -> Objective:
        def metric(ops: Ops, values: Array) -> Array:
            return self.measure(ops, self.rows(values))

        return Objective(prompt, edits, metric, reads_all=not self.tap, reads=self.tap)


class Probe(ABC):
    @property
    @abstractmethod
    def quantity(self) -> str: ...

    @abstractmethod
    def reading(self, runner: Runner, prompt: EncodedPrompt) -> Reading: ...


@dataclass(frozen=True)
class TapValue(Probe):
    """A metric: the mean of part of a tap, which is selected as for an edit.

    By default `pos` is where the model predicts. Attention weights are summed over the keys.
    """

    tap: str
    _: KW_ONLY
    pos: Positions = None
    head: Selection = None
    neuron: Selection = None
    key: Positions = None
    feature: Selection = None

    @property
    def quantity(self) -> str:
        return self.tap

    def reading(self, runner: Runner, prompt: EncodedPrompt) -> Reading:
        tap, *others = runner.taps(self.tap)
        if others:
            raise InputError(f"A metric reads one tap, and {self.tap!r} matches {len(others) + 1}.")
        if runner.architecture.depths[tap.name] > runner.config.n_layers:
            raise InputError(f"{tap.name} comes after the blocks. Use a metric of the logits.")
        is_pattern = tap.name.endswith(".pattern")
        if "key" in tap.axes and self.key is None:
            raise InputError(f"Say which key of {tap.name} the metric reads, with key=.")
        selectors = {name: getattr(self, name) for name in SELECTORS}
        if self.pos is None and not tap.in_source:
            selectors["pos"] = runner.sequence(prompt).predicting(1).start
        shape = tap.shape(runner.config, len(prompt), len(prompt.source))
        ones = runner.ops.array(np.ones(shape, np.float32))
        zeroed = runner.sequence(prompt, Zero(tap.name, **selectors)).edited(tap.name, ones, 0)
        is_chosen = runner.ops.numpy(zeroed) == 0
        count = int((is_chosen.any(-1) if is_pattern else is_chosen).sum())
        if not count:
            raise InputError(f"The metric {self} selects nothing.")
        places = list(is_chosen.nonzero())
        first = int(places[tap.position_axis].min())
        places[tap.position_axis] = places[tap.position_axis] - first
        return Reading(tap, first, lambda _, values: values[tuple(places)].sum() / count)


@dataclass(frozen=True)
class Loss(Probe):
    """A metric: the mean of -log p, in nats, of a prompt's own tokens at these positions.

    By default those are all but the first.
    """

    pos: Positions = None

    @property
    def quantity(self) -> str:
        return "loss"

    def reading(self, runner: Runner, prompt: EncodedPrompt) -> Reading:
        if runner.config.kind == "masked":
            raise InputError("A masked model sees its own tokens. Use 'logprob' at a mask instead.")
        positions = np.array(positions_in(prompt, slice(1, None) if self.pos is None else self.pos))
        if not len(positions) or not positions.min():
            raise InputError("A loss needs some positions after the first, which nothing predicts.")
        first, tokens = int(positions.min()) - 1, np.array(prompt.ids)[positions]

        def measure(ops: Ops, logits: Array) -> Array:
            logprobs = ops.log_softmax(logits[positions - 1 - first])
            return -logprobs[np.arange(len(tokens)), tokens].sum() / len(tokens)

        return Reading(None, first, measure)
