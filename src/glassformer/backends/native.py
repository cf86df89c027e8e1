"""The ops on SIMD kernels and a thread pool. Those that only move data are NumPy's."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..core.checks import listing
from ..core.errors import InputError
from ..core.ops import Activation, Array, Memory, Span
from ..core.weights import Floats, Head, Leaf, Linear, Norm, Stored, matrix_shapes
from . import _kernels
from .numpy import NumpyOps

INSTRUCTION_SET_VARIABLE = "GLASSFORMER_ISA"

_ACTIVATIONS = dict(_kernels.Activation.__members__)
_HEAD_ROWS_PER_READ = 1024  # few enough to be still in the processor's cache when they are packed


def instruction_set() -> str:
    """The best that this processor has, unless the environment names another."""
    available = _kernels.instruction_sets()
    name = os.environ.get(INSTRUCTION_SET_VARIABLE) or available[0]
    if name not in available:
        raise InputError(
            f"{INSTRUCTION_SET_VARIABLE} is {name!r}, but this processor runs only "
            f"{listing(available, 'and')}."
        )
    return name


@cache  # Models share a pool: two pools would spin on each other's cores.
def _cpu(instruction_set: str, threads: int) -> _kernels.Cpu:
    return _kernels.Cpu(instruction_set, threads)


@dataclass(frozen=True)
class PackedHead:
    """An output head, and for int8 the mean and deviation that were taken out of its columns.

    A few channels dominate GPT-2's final vector, and plain rounding of their columns changes the
    top token a tenth of the time. Standardized columns round well, and the shift is exact:
    x . row = (x * deviation) . (row - mean) / deviation + x . mean
    """

    matrix: _kernels.Matrix
    deviation: Floats | None = None
    mean: _kernels.Matrix | None = None


class NativeOps(NumpyOps):
    name = "native"

    def __init__(self, precision: str, threads: int) -> None:
        self.precision, self.threads = precision, threads
        self.instruction_set = instruction_set()
        self.cpu = _cpu(self.instruction_set, threads)
        self.fused_attention = self._attend
        self.weight_bytes = 0  # what a pass must read
        self._format = _kernels.Precision[precision]
        self._arena: _kernels.Arena | None = None
        self._matrices: list[_kernels.Matrix] = []

    def reserve(self, stored: Iterable[Leaf]) -> None:
        self.weight_bytes = sum(
            _kernels.Matrix.bytes_for(self._format, *shape) for shape in matrix_shapes(stored)
        )
        self._arena = _kernels.Arena(self.weight_bytes)

    def _matrix(self, weight: Stored) -> _kernels.Matrix:
        return self._pack(weight.read(), self._new_matrix(*weight.shape))

    def _head(self, weight: Stored) -> PackedHead:
        vocab, width = weight.shape
        starts = range(0, vocab, _HEAD_ROWS_PER_READ)
        head = PackedHead(self._new_matrix(width, vocab))
        if self.precision == "int8":
            mean, deviation = _column_statistics(weight, starts)
            head = replace(head, deviation=deviation, mean=self._pack(mean[:, None]))
        for start in starts:
            rows = weight.read(start, start + starts.step)
            if head.deviation is not None:
                rows -= mean
                rows /= deviation
            self.cpu.pack(rows, True, head.matrix, start)
        return head

    def _new_matrix(self, inputs: int, outputs: int) -> _kernels.Matrix:
        """Weights are prepared in the order of their use, so the pool can fetch each one early."""
        matrix = _kernels.Matrix(self._format, inputs, outputs, self._arena)
        if self._matrices:
            self._matrices[-1].precede(matrix)
            matrix.precede(self._matrices[0])
        self._matrices.append(matrix)
        return matrix

    def _pack(self, values: Floats, matrix: _kernels.Matrix | None = None) -> _kernels.Matrix:
        """Pack [inputs, outputs] values into `matrix`, or into a new float32 one."""
        matrix = matrix or _kernels.Matrix(_kernels.Precision.f32, *values.shape)
        transposed = values.strides[0] == values.itemsize
        self.cpu.pack(_rows(values.T if transposed else values), transposed, matrix, 0)
        return matrix

    def linear(self, x: Array, w: Linear) -> Array:
        return self.cpu.linear(_rows(x), w.weight, w.bias)

    def unembed(self, x: Array, w: Head) -> Array:
        head, x = w.weight, _rows(x)
        if head.deviation is None:
            return self.cpu.linear(x, head.matrix, None)
        logits = self.cpu.linear(x * head.deviation, head.matrix, None)
        logits += self.cpu.linear(x, head.mean, None)
        return logits

    def select(self, w: Head, ids: Sequence[int]) -> Head:
        return Head(replace(w.weight, matrix=w.weight.matrix.select(ids)))

    def matmul(self, a: Array, b: Array) -> Array:
        pairs = zip(a, b, strict=True)
        return np.stack([self.cpu.linear(_rows(x), self._pack(y), None) for x, y in pairs])

    def layer_norm(self, x: Array, w: Norm) -> Array:
        return self.cpu.layer_norm(_rows(x), w.gain, w.bias, w.epsilon)

    def activate(self, x: Array, activation: Activation) -> Array:
        return self.cpu.activate(_rows(x), _ACTIVATIONS[activation])

    def softmax(self, x: Array) -> Array:
        return self.cpu.softmax(_rows(x.reshape(-1, x.shape[-1]))).reshape(x.shape)

    def mean(self, x: Array) -> Array:
        return self.cpu.mean(_rows(x))

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return self.cpu.root_mean_square(_rows(x), epsilon)

    def log_sum_exp(self, x: Array) -> Array:
        return self.cpu.log_sum_exp(_rows(x))

    def new_memory(self, heads: int, d_head: int, capacity: int) -> Memory:
        return _kernels.KeyValues(heads, d_head, capacity)

    def copy_memory(self, target: Memory, source: Memory, length: int) -> None:
        target.copy(source, length)

    def remember(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        rows = len(keys)
        self.cpu.remember(_rows(keys.reshape(rows, -1)), _rows(values.reshape(rows, -1)), spans)

    def recall(self, memory: Memory) -> tuple[Array, Array]:
        keys, values = memory.keys(), memory.values()
        shape = (len(keys), memory.heads, -1)
        return keys.reshape(shape), values.reshape(shape)

    def _attend(self, queries: Array, spans: Sequence[Span], scale: float) -> Array:
        mixed = self.cpu.attend(_rows(queries.reshape(len(queries), -1)), spans, scale)
        return mixed.reshape(queries.shape)


def _rows(x: Floats) -> Floats:
    """The kernels take any distance between rows, but none within one."""
    return x if x.strides[1] == 4 else np.ascontiguousarray(x)


def _column_statistics(weight: Stored, starts: range) -> tuple[Floats, Floats]:
    total, squares = np.zeros((2, weight.shape[1]))
    for start in starts:
        rows = weight.read(start, start + starts.step)
        total += rows.sum(0)
        squares += np.einsum("ij,ij->j", rows, rows)
    mean = total / weight.shape[0]
    deviation = np.sqrt(np.maximum(squares / weight.shape[0] - mean**2, 1e-12))
    return mean.astype(np.float32), deviation.astype(np.float32)
