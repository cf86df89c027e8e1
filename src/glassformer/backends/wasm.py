"""`_kernels` in a browser: what native/bindings.cpp offers, on the kernels as WebAssembly.

A site's copy of the package has this file under that name. NumPy owns the memory, in the layouts
that native/kernels.h describes, and native/wasm/exports.cpp reads it.
"""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.weights import Floats
from ..support.quantiles import quantile

_LINE, _PANEL = 64, 16  # a cache line's bytes, and its floats

Activation = IntEnum("Activation", ["gelu", "gelu_tanh", "relu", "silu"], start=0)
Stretches = Sequence[tuple["KeyValues", int, int]]


def instruction_sets() -> list[str]:
    return ["wasm_simd128"]


@dataclass(frozen=True)
class Format:
    name: str
    kind: int
    cell_bytes: int
    cell_inputs: int = 1
    scale_inputs: int = 0

    def shape(self, inputs: int, outputs: int) -> tuple[int, int, int]:
        """[panel, group, byte]. A group is its lines, and then a scale for each output, if any."""
        width = _LINE // self.cell_bytes
        panels = math.ceil(outputs / width)
        if not self.scale_inputs:
            return panels, 1, inputs * _LINE
        lines = self.scale_inputs // self.cell_inputs
        return panels, math.ceil(inputs / self.scale_inputs), lines * _LINE + 4 * width

    def bytes_for(self, inputs: int, outputs: int) -> int:
        return math.prod(self.shape(inputs, outputs))


_FORMATS = {
    "f32": Format("f32", 0, 4),
    "f16": Format("f16", 1, 2),
    "bf16": Format("bf16", 2, 2),
    "int8": Format("int8-pairs", 3, 2, 2, 64),
}


class Arena:
    """There are no huge pages to gain, so each matrix has its own memory."""

    def __init__(self, size: int) -> None:
        pass


class Matrix:
    def __init__(self, format: Format, inputs: int, outputs: int, arena: object = None) -> None:
        self.format, self.inputs, self.outputs = format, inputs, outputs
        data, width = np.zeros(format.shape(inputs, outputs), np.uint8), _LINE // format.cell_bytes
        self._as_parameter_ = _words(format.kind, inputs, outputs, _address(data))
        end = -4 * width if format.scale_inputs else None
        # The cells, and any scales: each [panel, group, line, output, byte].
        self.parts = [data[..., :end].reshape(*data.shape[:2], -1, width, format.cell_bytes)]
        if format.scale_inputs:
            self.parts.append(data[..., end:].reshape(*data.shape[:2], 1, width, 4))

    def precede(self, following: "Matrix") -> None:
        """WebAssembly cannot prefetch."""

    def select(self, outputs: Sequence[int]) -> "Matrix":
        chosen = Matrix(self.format, self.inputs, len(outputs))
        width = _LINE // self.format.cell_bytes
        panels, places = np.divmod(outputs, width)
        new_panels, new_places = np.divmod(range(len(outputs)), width)
        for source, target in zip(self.parts, chosen.parts, strict=True):
            target[new_panels, :, :, new_places] = source[panels, :, :, places]
        return chosen


class KeyValues:
    def __init__(self, heads: int, d_head: int, capacity: int) -> None:
        self.length, self.shape = 0, (heads, d_head, capacity)
        key_floats = d_head * math.ceil(capacity / _PANEL) * _PANEL
        value_floats = capacity * math.ceil(d_head / _PANEL) * _PANEL
        self.data = np.zeros((heads, key_floats + value_floats), np.float32)
        self._keys = self.data[:, :key_floats].reshape(heads, -1, d_head, _PANEL)
        self._values = self.data[:, key_floats:].reshape(heads, -1, capacity, _PANEL)

    def claim(self, position: int, count: int) -> None:
        if position > self.length or position + count > self.shape[2]:
            raise ValueError("the cache lacks earlier positions, or is full")
        self.length = position + count

    def copy(self, source: "KeyValues", length: int, same: int = 0) -> None:
        self.claim(same, length - same)
        panels = slice(same // _PANEL, math.ceil(length / _PANEL))
        self._keys[:, panels] = source._keys[:, panels]  # noqa: SLF001
        self._values[:, :, same:length] = source._values[:, :, same:length]  # noqa: SLF001

    def keys(self) -> Floats:
        heads, d_head, _ = self.shape
        return self._keys.transpose(1, 3, 0, 2).reshape(-1, heads, d_head)[: self.length].copy()

    def values(self) -> Floats:
        heads, d_head, capacity = self.shape
        padded = self._values.transpose(2, 0, 1, 3).reshape(capacity, heads, -1)
        return padded[: self.length, :, :d_head].copy()


class Cpu:
    def __init__(self, instruction_set: str, threads: int) -> None:
        pass

    def format(self, name: str) -> Format:
        return _FORMATS[name]

    def pack(self, source: Floats, transposed: bool, matrix: Matrix, first: int) -> None:
        _call("pack", _Rows(source), transposed, matrix, first)

    def linear(self, x: Floats, matrix: Matrix, bias: Floats | None) -> Floats:
        if x.shape[-1] != matrix.inputs:
            raise ValueError("the rows' length is not the matrix's number of inputs")
        return _by_row("linear", x, matrix, bias, columns=matrix.outputs)

    def matmul(self, a: Floats, b: Floats, transposed: bool) -> Floats:
        matrix = Matrix(_FORMATS["f32"], *(b.mT if transposed else b).shape[1:])
        products = []
        for left, right in zip(a, b, strict=True):
            self.pack(right, transposed, matrix, 0)
            products.append(self.linear(left, matrix, None))
        return np.stack(products)

    def append_cache(self, keys: Floats, values: Floats, stretches: Stretches) -> None:
        for held, position, count in stretches:
            held.claim(position, count)
        rows = (_Rows(x.reshape(len(x), -1)) for x in (keys, values))
        _call("append_cache", *rows, _spans(stretches), len(stretches))

    def attend(
        self,
        queries: Floats,
        stretches: Stretches,
        scale: float,
        window: int,
        soft_cap: float,
        causal: bool,
        bias: Floats | None,
    ) -> Floats:
        rule = float(scale), window, float(soft_cap), causal, bias
        rows = queries.reshape(len(queries), -1)
        mixtures = _by_row("attend", rows, _spans(stretches), len(stretches), *rule)
        return mixtures.reshape(queries.shape)

    def layer_norm(self, x: Floats, gain: Floats, bias: Floats, epsilon: float) -> Floats:
        return _by_row("layer_norm", x, gain, bias, float(epsilon))

    def rms_norm(self, x: Floats, gain: Floats, epsilon: float) -> Floats:
        return _by_row("rms_norm", x, gain, float(epsilon))

    def rotate(self, x: Floats, cos_sin: Floats) -> Floats:
        return _by_row("rotate", x.reshape(len(x), -1), x.shape[-1], cos_sin).reshape(x.shape)

    def activate(self, x: Floats, activation: Activation) -> Floats:
        return _by_row("activate", x, activation)

    def soft_cap(self, x: Floats, cap: float) -> Floats:
        return _by_row("soft_cap", x, float(cap))

    def softmax(self, x: Floats) -> Floats:
        return _by_row("softmax", x)

    def mean(self, x: Floats) -> Floats:
        return _by_row("mean", x, columns=1)

    def root_mean_square(self, x: Floats, epsilon: float) -> Floats:
        return _by_row("root_mean_square", x, float(epsilon), columns=1)

    def log_sum_exp(self, x: Floats) -> Floats:
        return _by_row("log_sum_exp", x, columns=1)

    def top_indices(self, values: Floats, count: int) -> list[int]:
        indices = _words(*[0] * count)
        if count:
            _call("top_indices", _Rows(values), count, indices)
        return list(indices)

    def quantile(self, x: Floats, level: float, are_logits: bool = False) -> int:
        return quantile(self.softmax(x) if are_logits else x, level)


class _Rows:
    """An array along its last axis, as an argument. It keeps any dense copy alive meanwhile."""

    def __init__(self, x: Floats) -> None:
        self._dense = dense = np.ascontiguousarray(x, np.float32)
        self._as_parameter_ = _words(_address(dense), math.prod(x.shape[:-1]), x.shape[-1])


def _by_row(kernel: str, x: Floats, *more: Any, columns: int | None = None) -> Floats:
    out = np.empty((*x.shape[:-1], columns or x.shape[-1]), np.float32)
    _call(kernel, *(_Rows(a) if isinstance(a, np.ndarray) else a for a in (x, out, *more)))
    return out


def _spans(stretches: Stretches) -> Any:
    words, row = list[int](), 0
    for held, position, count in stretches:
        words += [*held.shape, _address(held.data), row, position, count, held.length]
        row += count
    return _words(*words)


def _words(*values: int) -> Any:
    return (ctypes.c_size_t * len(values))(*values)


def _address(x: NDArray[Any]) -> int:
    return x.ctypes.data


def _call(kernel: str, *arguments: Any) -> None:
    _function(kernel)(*(ctypes.c_float(a) if isinstance(a, float) else a for a in arguments))


@cache
def _function(kernel: str) -> Any:
    function = ctypes.CDLL(str(Path(__file__).with_name("kernels.wasm")))[f"gf_{kernel}"]
    function.restype = None
    return function
