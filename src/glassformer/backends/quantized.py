"""Matrices in 16-bit integers that arrive a byte at a time, and the ops that run on them in place."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.trees import Tree, load_leaves
from ..core.weights import Floats, Leaf, Linear, Loaded, Source, Unembedding
from . import _kernels
from .native import NativeOps
from .packing import PackedUnembedding, pack_floats

PRECISION = "int16"
Bytes = NDArray[np.int8]

# As `Int16` in the kernels: a panel's weights for one group of inputs, and then their scales.
_OUTPUTS, _INPUTS = 16, 64
_GROUP = np.dtype([("values", "<i2", (_INPUTS // 2, _OUTPUTS, 2)), ("scales", "<f4", _OUTPUTS)])
_LINE_BYTES = 64
_SUMMED = 16  # inputs whose products the kernels add up as integers
# Of their weights as a vector: the kernels' limit, less the most that the low bytes can add.
_LONGEST = 65_500 - 128 * _SUMMED**0.5


def quantized(rows: Floats) -> tuple[dict[str, Any], Bytes]:
    """For [output, input] weights: the arguments of `QuantizedTensor.of`, and the low bytes.

    A weight is (high * step + low) * scale. Without `low`, that is the nearest weight in 8 bits.
    """
    outputs, inputs = rows.shape
    padded = np.pad(rows, [(0, -outputs % _OUTPUTS), (0, -inputs % _INPUTS)])
    # [panel, output, group, sum, input]
    groups = padded.reshape(len(padded) // _OUTPUTS, _OUTPUTS, -1, _INPUTS // _SUMMED, _SUMMED)
    coarse = np.abs(groups).max((3, 4), keepdims=True).clip(1e-15) / 127
    high = np.rint(groups / coarse)
    longest = np.linalg.norm(high, axis=4, keepdims=True).max(3, keepdims=True)
    steps = (_LONGEST // longest.clip(1)).clip(1, 254)
    scales = coarse / steps
    low = np.rint(groups / scales) - high * steps

    def in_panels(values: Floats) -> Bytes:
        pairs = values.reshape(len(values), _OUTPUTS, -1, _INPUTS // 2, 2)
        return pairs.transpose(0, 2, 3, 1, 4).astype(np.int8, order="C")

    steps, scales = (x[..., 0, 0].swapaxes(1, 2) for x in (steps, scales))
    first = {"high": in_panels(high), "steps": steps.astype(np.uint8), "scales": scales}
    return first, in_panels(low)


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """It lies as the kernels want it, so a model that can be both run and read is held only once."""

    shape: tuple[int, ...]
    panels: NDArray[Any] = field(repr=False)  # [panel, group] of _GROUP
    statistics: Floats | None  # of a table of tokens: each column's mean and deviation, taken out
    saved_as: str = "f32"

    @staticmethod
    def of(
        shape: tuple[int, ...],
        high: Bytes,
        steps: NDArray[np.uint8],
        scales: Floats,
        statistics: Floats | None = None,
    ) -> "QuantizedTensor":
        size = high.shape[0] * high.shape[1] * _GROUP.itemsize
        memory = np.empty(size + _LINE_BYTES, np.uint8)
        aligned = memory[-memory.ctypes.data % _LINE_BYTES :][:size]
        panels = aligned.view(_GROUP).reshape(high.shape[:2])
        panels["values"] = high
        panels["values"] *= steps.repeat(2, 2).reshape(*panels.shape, 1, _OUTPUTS, 2)
        panels["scales"] = scales
        return QuantizedTensor(shape, panels, statistics)

    def add_low_bytes(self, piece: bytes, start: int) -> None:
        groups = self.panels.ravel()["values"][start // (_OUTPUTS * _INPUTS) :]
        low = np.frombuffer(piece, np.int8).reshape(-1, *groups.shape[1:])
        groups[: len(low)] += low

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        if self.statistics is None:  # a layer's matrix is [input, output]
            return self._outputs(0, self.shape[1])[:, : self.shape[0]].T[start:stop]
        rows = self._outputs(*slice(start, stop).indices(self.shape[0])[:2])[:, : self.shape[1]]
        rows *= self.statistics[1]
        rows += self.statistics[0]
        return rows

    def _outputs(self, start: int, stop: int) -> Floats:
        panels = self.panels[start // _OUTPUTS : -(-stop // _OUTPUTS)]
        rows = np.empty((len(panels), _OUTPUTS, panels.shape[1], _INPUTS), np.float32)
        for panel, out in zip(panels, rows, strict=True):
            pairs = panel["values"].view(np.int32)[..., 0].transpose(2, 0, 1).copy()
            np.multiply(pairs.view(np.int16), panel["scales"].T[..., None], out=out)
        return rows.reshape(len(rows) * _OUTPUTS, -1)[start % _OUTPUTS :][: stop - start]


class QuantizedOps(NativeOps):
    def __init__(self) -> None:
        super().__init__(PRECISION, threads=1)

    def prepare(self, weights: Tree, source: Source | None = None, quiet: bool = False) -> Tree:
        return load_leaves(self._in_place, weights)

    def _in_place(self, leaf: Leaf) -> Loaded:
        tensor = leaf.weight
        if not isinstance(leaf, Linear | Unembedding):
            return self._load(leaf)
        assert isinstance(tensor, QuantizedTensor)
        self.weight_bytes += tensor.panels.nbytes
        kind = self.cpu.format(PRECISION)
        arena = _kernels.Arena.over(tensor.panels.view(np.uint8).ravel())
        if tensor.statistics is None:
            matrix = _kernels.Matrix(kind, tensor.shape[0], tensor.shape[1], arena)
            return Loaded(matrix, leaf.bias.read() if leaf.bias else None)
        (vocab, width), (mean, deviation) = tensor.shape, tensor.statistics
        means = _kernels.Matrix(self.cpu.format("f32"), width, 1)
        pack_floats(self.cpu, mean[:, None], means)
        matrix = _kernels.Matrix(kind, width, vocab, arena)
        return Loaded(PackedUnembedding(matrix, deviation, means))
