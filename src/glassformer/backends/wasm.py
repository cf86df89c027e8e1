"""`_kernels` in a browser: what native/bindings.cpp offers, on the kernels as WebAssembly.

A site's copy of the package has this file under that name. NumPy owns the memory. Only
native/wasm/exports.cpp knows its layouts, and it checks every size.
"""

import ctypes
import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.weights import Floats

_FORMATS = ("f32", "f16", "bf16", "int16")  # in the order of exports.cpp

Activation = IntEnum("Activation", ["gelu", "gelu_tanh", "relu", "silu"], start=0)
CacheSpans = Sequence[tuple["KeyValues", int, int]]


def instruction_sets() -> list[str]:
    return ["wasm_simd128"]


class Format:
    def __init__(self, name: str) -> None:
        self.kind = _FORMATS.index(name)
        self.name = _function("format_name", ctypes.c_char_p)(_words(self.kind)).decode()

    def bytes_for(self, inputs: int, outputs: int) -> int:
        return int(
            _function("matrix_bytes", ctypes.c_size_t)(_words(self.kind, inputs, outputs, 0))
        )


class Arena:
    """There are no huge pages to gain, so each matrix has its own memory, or is packed already."""

    def __init__(self, size: int, packed: NDArray[np.uint8] | None = None) -> None:
        self.packed = packed

    @staticmethod
    def over(packed: NDArray[np.uint8]) -> "Arena":
        return Arena(len(packed), packed)


class Matrix:
    def __init__(
        self, format: Format, inputs: int, outputs: int, arena: Arena | None = None
    ) -> None:
        self.format, self.inputs, self.outputs = format, inputs, outputs
        size = format.bytes_for(inputs, outputs)
        packed = arena.packed if arena else None
        self._data = np.zeros(size, np.uint8) if packed is None else packed.reshape(size)
        self._as_parameter_ = _words(format.kind, inputs, outputs, self._data.ctypes.data)

    def precede(self, following: "Matrix") -> None:
        """WebAssembly cannot prefetch."""

    def select(self, outputs: Sequence[int]) -> "Matrix":
        chosen = Matrix(self.format, self.inputs, len(outputs))
        _call("select", self, _words(*outputs), chosen)
        return chosen


class KeyValues:
    def __init__(self, heads: int, d_head: int, capacity: int) -> None:
        floats = _function("cache_floats", ctypes.c_size_t)(_words(heads, d_head, capacity, 0))
        self.length, self._data = 0, np.zeros(floats, np.float32)
        self._as_parameter_ = self.view = _words(heads, d_head, capacity, self._data.ctypes.data)

    def copy(self, source: "KeyValues", length: int, same: int = 0) -> None:
        _call("copy_cache", source, source.length, self, self.length, length, same)
        self.length = length

    def keys(self) -> Floats:
        return self._unpacked(are_keys=True)

    def values(self) -> Floats:
        return self._unpacked(are_keys=False)

    def _unpacked(self, are_keys: bool) -> Floats:
        heads, d_head, *_ = self.view
        out = np.empty((self.length, heads * d_head), np.float32)
        _call("unpack_cache", self, are_keys, _Rows(out))
        return out.reshape(self.length, heads, d_head)


class Cpu:
    def __init__(self, instruction_set: str, threads: int) -> None:
        pass

    def format(self, name: str) -> Format:
        return Format(name)

    def pack(self, source: Floats, transposed: bool, matrix: Matrix, first: int) -> None:
        _call("pack", _Rows(source), transposed, matrix, first)

    def linear(self, x: Floats, matrix: Matrix, bias: Floats | None) -> Floats:
        return _by_row("linear", x, matrix, bias, columns=matrix.outputs)

    def matmul(self, a: Floats, b: Floats, transposed: bool) -> Floats:
        matrix = Matrix(Format("f32"), *(b.mT if transposed else b).shape[1:])
        products = []
        for left, right in zip(a, b, strict=True):
            self.pack(right, transposed, matrix, 0)
            products.append(self.linear(left, matrix, None))
        return np.stack(products)

    def append_cache(self, keys: Floats, values: Floats, cache_spans: CacheSpans) -> None:
        rows = (_Rows(x.reshape(len(x), -1)) for x in (keys, values))
        _call("append_cache", *rows, _spans(cache_spans), len(cache_spans))
        for held, position, count in cache_spans:
            held.length = position + count

    def attend(
        self,
        queries: Floats,
        cache_spans: CacheSpans,
        scale: float,
        window: int,
        soft_cap: float,
        causal: bool,
        bias: Floats | None,
    ) -> Floats:
        rule = float(scale), window, float(soft_cap), causal, bias
        rows = queries.reshape(len(queries), -1)
        mixtures = _by_row("attend", rows, _spans(cache_spans), len(cache_spans), *rule)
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

    def softmax(self, x: Floats, compensates: bool) -> Floats:
        return _by_row("softmax", x, compensates)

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

    def training(self) -> "Training":
        return Training()


class Training:
    def product(
        self, a: Floats, a_transposed: bool, b: Floats, b_transposed: bool, bias: Floats | None
    ) -> Floats:
        out = np.empty((a.shape[a_transposed], b.shape[not b_transposed]), np.float32)
        offsets = None if bias is None else _Rows(bias)
        _call("product", _Rows(a), a_transposed, _Rows(b), b_transposed, offsets, _Rows(out))
        return out

    def reserve(self, size: int) -> None:
        """A browser's memory never goes back to the system."""

    def sum_rows(self, x: Floats) -> Floats:
        out = np.empty(x.shape[-1], np.float32)
        _call("sum_rows", _Rows(x), _Rows(out))
        return out

    def norm_backward(
        self, x: Floats, g: Floats, gain: Floats, epsilon: float, centres: bool
    ) -> tuple[Floats, Floats]:
        by_gain = np.empty(x.shape, np.float32)
        return _by_row("norm_backward", x, by_gain, g, gain, float(epsilon), centres), by_gain

    def activate_backward(self, x: Floats, g: Floats, activation: Activation) -> Floats:
        return _by_row("activate_backward", x, g, activation)

    def attend_backward(
        self,
        q: Floats,
        k: Floats,
        v: Floats,
        g: Floats,
        starts: Sequence[int],
        scale: float,
        window: int,
        soft_cap: float,
        causal: bool,
    ) -> list[Floats]:
        gradients = [np.empty(x.shape, np.float32) for x in (q, k, v)]
        rows = (_Rows(x.reshape(len(x), -1)) for x in (q, k, v, g, *gradients))
        rule = float(scale), window, float(soft_cap), causal
        _call("attend_backward", *rows, _words(*starts), len(starts) - 1, q.shape[-1], *rule)
        return gradients

    def adamw(
        self, weights: Floats, means: Floats, squares: Floats, g: Floats, step: Sequence[float]
    ) -> None:
        rows = (_Rows(x.reshape(-1)) for x in (weights, means, squares, g))
        _call("adamw", *rows, (ctypes.c_float * len(step))(*step))


class _Rows:
    """An array along its last axis, as an argument. It keeps any dense copy alive meanwhile."""

    def __init__(self, x: Floats) -> None:
        self._dense = dense = np.ascontiguousarray(x, np.float32)
        self._as_parameter_ = _words(dense.ctypes.data, math.prod(x.shape[:-1]), x.shape[-1])


def _by_row(kernel: str, x: Floats, *more: Any, columns: int | None = None) -> Floats:
    out = np.empty((*x.shape[:-1], columns or x.shape[-1]), np.float32)
    _call(kernel, *(_Rows(a) if isinstance(a, np.ndarray) else a for a in (x, out, *more)))
    return out


def _spans(cache_spans: CacheSpans) -> Any:
    words, row = list[int](), 0
    for held, position, count in cache_spans:
        words += [*held.view, row, position, count, held.length]
        row += count
    return _words(*words)


def _words(*values: int) -> Any:
    return (ctypes.c_size_t * len(values))(*values)


def _call(kernel: str, *arguments: Any) -> None:
    words = (ctypes.c_float(a) if isinstance(a, float) else a for a in arguments)
    if fault := _function(kernel, ctypes.c_char_p)(*words):
        raise ValueError(fault.decode())


@cache
def _library() -> ctypes.CDLL:
    relaxed, plain = (Path(__file__).with_name(f"{build}.wasm") for build in ("relaxed", "plain"))
    code = import_module("pyodide.ffi").to_js(relaxed.read_bytes())
    return ctypes.CDLL(str(relaxed if import_module("js").WebAssembly.validate(code) else plain))


@cache
def _function(name: str, result: Any) -> Any:
    function = _library()[f"gf_{name}"]
    function.restype = result
    return function
