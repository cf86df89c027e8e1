"""Turns a checkpoint's matrices into the native kernels' panels, at any precision."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.trees import leaves, matrix_shapes
from ..core.weights import Floats, LazyTensor, Leaf, Linear, Loaded, Source, Unembedding
from . import _kernels
from .packed_cache import CacheFile

_ROWS_PER_READ = 1024  # few enough to be still in the processor's cache when they are packed


@dataclass(frozen=True)
class PackedUnembedding:
    """An unembedding, and for int8 the mean and deviation that were taken out of its columns.

    A few channels dominate GPT-2's final vector, and plain rounding of their columns changes the
    top token a tenth of the time. Standardized columns round well, and the shift is exact:
    x . row = (x * deviation) . (row - mean) / deviation + x . mean
    """

    matrix: _kernels.Matrix
    deviation: Floats | None = None
    mean: _kernels.Matrix | None = None


class Packer:
    """Lays one model's matrices in an arena, in the order of their use.

    If the cache on disk has that arena already, it is mapped instead, and nothing is read or packed.
    """

    def __init__(
        self, cpu: _kernels.Cpu, precision: str, weights: object, source: Source | None
    ) -> None:
        self._cpu, self._precision = cpu, precision
        self._f32 = cpu.format("f32")
        self._standardizes = precision == "int8"
        self.bytes = sum(map(self.bytes_for, leaves(weights)))
        formats = {self._format_of(leaf.weight).name for leaf in leaves(weights)}
        if source:
            source = replace(source, stamp=f"{source.stamp} {sorted(formats)}")
        self._file = CacheFile.find(source, cpu.format(precision).name, self.bytes)
        cached = self._file.read() if self._file else None
        self._is_packed = cached is not None
        self._arena = _kernels.Arena(self.bytes) if cached is None else _kernels.Arena.over(cached)
        self._matrices: list[_kernels.Matrix] = []

    @property
    def is_slow(self) -> bool:
        """Whether it will take long enough to be worth a progress bar."""
        return not self._is_packed and self.bytes > 1_000_000_000

    def pack(self, leaf: Leaf) -> Loaded | None:
        """The packed form of a leaf that holds a matrix."""
        if isinstance(leaf, Linear):
            matrix = self._next_matrix(leaf.weight, *leaf.weight.shape)
            if not self._is_packed:
                pack_floats(self._cpu, leaf.weight.read(), matrix)
            return Loaded(matrix, leaf.bias.read() if leaf.bias else None)
        return Loaded(self._unembedding(leaf.weight)) if isinstance(leaf, Unembedding) else None

    def save(self) -> None:
        if self._file and not self._is_packed:
            self._file.write(self._arena.used())

    def _format_of(self, weight: LazyTensor) -> _kernels.Format:
        """At f32, weights that were saved in 16 bits stay in those, which changes no result."""
        return self._cpu.format(weight.saved_as if self._precision == "f32" else self._precision)

    def bytes_for(self, leaf: Leaf) -> int:
        size = sum(self._format_of(leaf.weight).bytes_for(*shape) for shape in matrix_shapes(leaf))
        if isinstance(leaf, Unembedding) and self._standardizes:
            width = leaf.weight.shape[1]
            size += self._f32.bytes_for(width, 1) + self._f32.bytes_for(1, width)
        return size

    def _next_matrix(self, weight: LazyTensor, inputs: int, outputs: int) -> _kernels.Matrix:
        """Links each matrix to the next one, so that the thread pool can prefetch it."""
        matrix = _kernels.Matrix(self._format_of(weight), inputs, outputs, self._arena)
        if self._matrices:
            self._matrices[-1].precede(matrix)
            matrix.precede(self._matrices[0])
        self._matrices.append(matrix)
        return matrix

    def _unembedding(self, weight: LazyTensor) -> PackedUnembedding:
        vocab, width = weight.shape
        matrix = self._next_matrix(weight, width, vocab)
        starts = range(0, 0 if self._is_packed else vocab, _ROWS_PER_READ)
        if not self._standardizes:
            for start in starts:
                self._cpu.pack(weight.read(start, start + starts.step), True, matrix, start)
            return PackedUnembedding(matrix)

        means = _kernels.Matrix(self._f32, width, 1, self._arena)
        deviations = _kernels.Matrix(self._f32, 1, width, self._arena)  # in the arena, to be cached
        if not self._is_packed:
            mean, deviation = _column_statistics(weight, starts)
            pack_floats(self._cpu, mean[:, None], means)
            pack_floats(self._cpu, deviation[None], deviations)
            for start in starts:
                rows = weight.read(start, start + starts.step)
                rows -= mean
                rows /= deviation
                self._cpu.pack(rows, True, matrix, start)
        deviation = self._cpu.linear(np.ones((1, 1), np.float32), deviations, None)
        return PackedUnembedding(matrix, deviation, means)


def pack_floats(cpu: _kernels.Cpu, values: Floats, matrix: _kernels.Matrix) -> _kernels.Matrix:
    """Pack [inputs, outputs] values into `matrix`."""
    transposed = values.strides[0] == values.itemsize
    cpu.pack(values.T if transposed else values, transposed, matrix, 0)
    return matrix


def _column_statistics(weight: LazyTensor, starts: range) -> tuple[Floats, Floats]:
    total, squares = np.zeros((2, weight.shape[1]))
    for start in starts:
        rows = weight.read(start, start + starts.step)
        total += rows.sum(0)
        squares += np.einsum("ij,ij->j", rows, rows)
    mean = total / weight.shape[0]
    deviation = np.sqrt(np.maximum(squares / weight.shape[0] - mean**2, 1e-12))
    return mean.astype(np.float32), deviation.astype(np.float32)
