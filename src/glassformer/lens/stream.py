"""Splits what is read from the residual stream among the parts that wrote it.

The stream is a sum of writes. With each norm's scale held at its true value, anything that reads it
along a direction is linear in them, even where the norms act on the stream itself.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from ..core.edits import SELECTORS, Add, Apply, Edit, Noise, Replace, Zero
from ..core.marks import EncodedPrompt
from ..core.weights import Floats
from ..engine.model import Model, runner_of
from .stacks import part_label, stack_of

By: TypeAlias = Literal["layer", "head", "neuron"]

# For each sublayer: its units, their activations and outgoing weights, its bias, and its norm.
_SUBLAYERS = {
    "attn": ("head", "z", "W_O", "b_O", "ln1"),
    "cross_attn": ("head", "z", "W_O", "b_O", "ln_cross"),
    "mlp": ("neuron", "post", "W_out", "b_out", "ln2"),
}
_STREAMS = ("resid_pre", "resid_mid", "resid_cross", "resid_post", "encoder.out")


def taps_to_split(model: Model, edits: Sequence[Edit]) -> list[str]:
    """What a `Stream` needs to have been recorded."""
    runner = runner_of(model)
    taps = ["*embed", "*attn.z", "*.mlp.post", "*_out", "*.scale", *_applied(model, edits)]
    edited = (tap.name for tap in runner.taps(edit.tap for edit in edits))
    return taps + [name for name in edited if name.endswith("attn.result")]


@dataclass
class Shares:
    """By label, from the last part back to the first. `units` has each sublayer's heads or neurons."""

    parts: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    units: dict[str, np.ndarray] = field(default_factory=dict)
    # By sublayer, the direction along which its output is read: [row, d_model].
    directions: dict[str, np.ndarray] = field(default_factory=dict)

    def in_order(self) -> dict[str, float]:
        return dict(reversed(self.parts.items()))


class Stream:
    """One run's residual stream. A direction has a row for each of the positions `rows`."""

    def __init__(
        self,
        model: Model,
        values: Mapping[str, Floats],
        prompt: EncodedPrompt,
        edits: Sequence[Edit],
        has_all_units: bool = False,
    ) -> None:
        """With `has_all_units`, `Shares.units` also has those that are not parts of their own."""
        self._has_all_units = has_all_units
        self.model, self.values, self.prompt, self.edits = model, values, prompt, edits
        self._runner = runner_of(model)
        self._applied = set(_applied(model, edits)) & values.keys()
        # Each edit is x -> a * x + b, and this keeps only the a. For Apply, 1 unless it gave 0.
        scalings = [
            Zero(e.tap, **{name: getattr(e, name) for name in SELECTORS})
            if isinstance(e, Replace)
            else e
            for e in edits
            if not isinstance(e, Add | Noise | Apply)
        ]
        self._scaled = self._runner.sequence(prompt, scalings)

    def gain(self, name: str, rows: slice) -> np.ndarray:
        """The factor by which the edits multiply each entry of a tap."""
        taps = self.model.taps
        gain: np.ndarray = np.ones((1,) * len(taps[name].axes) if name in taps else 1)
        if self._scaled.hooks and name in self._scaled.hooks.names:
            shape = taps[name].shape(self.model.config, rows.stop - rows.start)
            ones = self._runner.ops.array(np.ones(shape, np.float32))
            gain = self._runner.ops.numpy(self._scaled.edited(name, ones, rows.start))
        return gain * (self.values[name][rows] != 0) if name in self._applied else gain

    def through_norm(
        self, norm: str, rows: slice, direction: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The direction at a norm's input, and its bias's share. The model may have no such norm."""
        if f"{norm}.scale" not in self.model.taps:
            return direction, 0.0
        weights = self.model.weights
        direction = direction * self.gain(f"{norm}.out", rows)
        bias = float((direction * weights[f"{norm}.b"]).sum()) if f"{norm}.b" in weights else 0.0
        direction = direction * weights[f"{norm}.w"] * self.gain(f"{norm}.normalized", rows)
        direction = direction / self.values[f"{norm}.scale"][rows]
        if self._runner.architecture.centres(norm):  # so a write's mean counts for nothing
            direction -= direction.mean(-1, keepdims=True) * self.gain(f"{norm}.mean", rows)
        return direction, bias

    def split_input(self, sublayer: str, rows: slice, direction: np.ndarray, by: By) -> Shares:
        """For a direction at the input of a sublayer, such as "blocks.5.attn"."""
        block, _, kind = sublayer.rpartition(".")
        before = {"attn": _STREAMS[:1], "cross_attn": _STREAMS[:2], "mlp": _STREAMS[:3]}[kind]
        stream = [tap for name in before if (tap := f"{block}.{name}") in self.model.taps][-1]
        norm = "" if self._runner.architecture.is_post_norm else f"{block}.{_SUBLAYERS[kind][4]}"
        return self.split(stream, rows, direction, by, norm)

    def split(
        self, stream: str, rows: slice, direction: np.ndarray, by: By, norm: str = ""
    ) -> Shares:
        """For a direction at a tap of the stream, or at a norm of it."""
        taps, shares = self.model.taps, Shares()
        direction, bias = self.through_norm(norm, rows, direction)
        if f"{norm}.b" in self.model.weights:
            shares.parts[f"{norm.rpartition('.')[2]} bias"] = bias
        own = [name for name in taps if taps[name].in_source == taps[stream].in_source]
        is_post_norm = self._runner.architecture.is_post_norm
        for name in reversed(own[: own.index(stream) + 1]):
            scope, _, last = name.rpartition(".")
            if name.endswith(_STREAMS):
                direction = direction * self.gain(name, rows)
            elif last == "scale" and (is_post_norm or taps[name].layer is None):
                direction, bias = self.through_norm(scope, rows, direction)
                if f"{scope}.b" in self.model.weights:
                    shares.parts["norms' biases"] += bias
            elif last.endswith("_out"):
                self._sublayer(name.removesuffix("_out"), rows, direction, by, shares)
            elif last.endswith("embed"):
                shares.parts[name] = float((self.values[name][rows] * direction).sum())
        return shares

    def _sublayer(
        self, sublayer: str, rows: slice, direction: np.ndarray, by: By, shares: Shares
    ) -> None:
        block, _, kind = sublayer.rpartition(".")
        unit, activations, outgoing, bias, norm = _SUBLAYERS[kind]
        weights, values = self.model.weights, self.values
        stack, layer = stack_of(sublayer), int(block.rpartition(".")[2])
        label = part_label(stack, kind.removeprefix("cross_"), layer)
        is_split = by in (unit, "neuron")
        if is_split or self._has_all_units:
            reaching = direction * self.gain(f"{sublayer}_out", rows)
            inner, _ = self.through_norm(f"{block}.{norm}_post", rows, reaching)
            if f"{sublayer}.result" in values:
                each = np.einsum("phd,pd->ph", values[f"{sublayer}.result"][rows], inner)
            else:
                reads = weights[f"{sublayer}.{outgoing}"] @ inner.T.astype(np.float32)
                each = values[f"{sublayer}.{activations}"][rows] * np.moveaxis(reads, -1, 0)
            shares.units[sublayer] = each.reshape(*each.shape[:2], -1).sum((0, 2), np.float64)
            shares.directions[sublayer] = inner
        if not is_split:
            shares.parts[label] = float((values[f"{sublayer}_out"][rows] * direction).sum())
            return
        if f"{sublayer}.{bias}" in weights:
            shares.parts[f"{label} bias"] = float((inner @ weights[f"{sublayer}.{bias}"]).sum())
        for index, share in reversed(list(enumerate(shares.units[sublayer].tolist()))):
            shares.parts[part_label(stack, unit, layer, index)] = share


def _applied(model: Model, edits: Sequence[Edit]) -> list[str]:
    """The taps that an Apply edits, but for scores and patterns."""
    taps = runner_of(model).taps(edit.tap for edit in edits if isinstance(edit, Apply))
    return [tap.name for tap in taps if not tap.position_axis]
