"""The ops on SIMD kernels and a thread pool. Those that only move data are NumPy's."""

import copy
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from ..core.ops import Activation, Array, AttentionRule, LayerCache, Ops, Span
from ..core.trees import Tree, load_leaves
from ..core.weights import (
    Floats,
    InMemory,
    LazyTensor,
    Leaf,
    Linear,
    Loaded,
    Norm,
    Source,
    Unembedding,
)
from ..support.checks import listing
from ..support.errors import InputError
from ..support.progress import progress_bar
from . import _kernels, trust
from .packing import Packer, pack_floats

INSTRUCTION_SET_VARIABLE = "GLASSFORMER_ISA"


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


class NativeOps(Ops):
    name = "native"
    activations = _kernels.Activation.__members__

    def __init__(self, precision: str, threads: int) -> None:
        self.precision, self.threads = precision, threads
        self.instruction_set = instruction_set()
        self.cpu = _cpu(self.instruction_set, threads)
        self.fused_attention = self._attend
        self.weight_bytes = 0  # what a pass must read
        self._transposed = WeakKeyDictionary[LazyTensor, _kernels.Matrix]()

    def prepare(self, weights: Tree, source: Source | None = None, quiet: bool = False) -> Tree:
        packer = Packer(self.cpu, self.precision, weights, source)
        has_bar = packer.is_slow and not quiet
        bar = progress_bar("Loading", packer.bytes, "B", scale=True) if has_bar else None

        def load(leaf: Leaf) -> Loaded:
            loaded = packer.pack(leaf) or self._load(leaf)
            if bar is not None:
                bar.update(packer.bytes_for(leaf))
            return loaded

        with nullcontext() if bar is None else bar:
            prepared = load_leaves(load, weights)
            packer.save()
        self.weight_bytes = packer.bytes
        return prepared

    def linear(self, x: Array, w: Linear) -> Array:
        return self.cpu.linear(x, w.loaded.weight, w.loaded.bias)

    def unembed(self, x: Array, w: Unembedding) -> Array:
        packed = w.loaded.weight
        if packed.deviation is None:
            return self.cpu.linear(x, packed.matrix, None)
        logits = self.cpu.linear(x * packed.deviation, packed.matrix, None)
        logits += self.cpu.linear(x, packed.mean, None)
        return logits

    def matrix(self, w: Linear) -> Array:
        return w.weight.read()

    def transposed(self, g: Array, w: Linear | Unembedding) -> Array:
        """Each matrix is packed a second time, when first needed, and never in int8."""
        matrix = self._transposed.get(w.weight)
        if matrix is None:
            values = w.weight.read().T if isinstance(w, Linear) else w.weight.read()
            is_exact = self.precision == "f32" or isinstance(w.weight, InMemory)
            rounded = "f16" if self.precision == "int8" else self.precision
            kind = self.cpu.format(w.weight.saved_as if is_exact else rounded)
            matrix = pack_floats(self.cpu, values, _kernels.Matrix(kind, *values.shape))
            self._transposed[w.weight] = matrix
        return self.cpu.linear(g, matrix, None)

    def bytes_to_transpose(self) -> int:
        return 0 if self._transposed else self.weight_bytes * (2 if self.precision == "int8" else 1)

    def select(self, w: Unembedding, ids: Sequence[int]) -> Unembedding:
        packed = w.loaded.weight
        return replace(w, loaded=Loaded(replace(packed, matrix=packed.matrix.select(ids))))

    def matmul(self, a: Array, b: Array) -> Array:
        transposed = b.strides[1] == b.itemsize
        return self.cpu.matmul(a, b.mT if transposed else b, transposed)

    def layer_norm(self, x: Array, w: Norm) -> Array:
        return self.cpu.layer_norm(x, w.loaded.weight, w.loaded.bias, w.epsilon)

    def rms_norm(self, x: Array, w: Norm) -> Array:
        return self.cpu.rms_norm(x, w.loaded.weight, w.epsilon)

    def rotate(self, x: Array, cos_sin: Array) -> Array:
        return self.cpu.rotate(x, cos_sin)

    def activate(self, x: Array, activation: Activation) -> Array:
        return self.cpu.activate(x, self.activations[activation])

    def soft_cap(self, x: Array, cap: float) -> Array:
        return self.cpu.soft_cap(x, cap)

    def softmax(self, x: Array) -> Array:
        return self.cpu.softmax(x, False)

    def probabilities(self, logits: Floats) -> Array:
        return self.cpu.softmax(logits, True)

    def mean(self, x: Array) -> Array:
        return self.cpu.mean(x)

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return self.cpu.root_mean_square(x, epsilon)

    def log_sum_exp(self, x: Array) -> Array:
        return self.cpu.log_sum_exp(x)

    def top_indices(self, values: Floats, count: int) -> list[int]:
        return self.cpu.top_indices(values, min(count, len(values)))

    def new_cache(self, heads: int, d_head: int, capacity: int) -> LayerCache:
        return _kernels.KeyValues(heads, d_head, capacity)

    def copy_cache(
        self, target: LayerCache, source: LayerCache, length: int, same: int = 0
    ) -> None:
        target.copy(source, length, same)

    def append_cache(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        self.cpu.append_cache(keys, values, spans)

    def read_cache(self, cache: LayerCache) -> tuple[Array, Array]:
        return cache.keys(), cache.values()

    def with_cpu(self, cpu: Any) -> "NativeOps":
        """A copy that calls a stand-in for the kernels."""
        ops = copy.copy(self)
        ops.cpu, ops.fused_attention = cpu, ops._attend  # noqa: SLF001
        return ops

    def _attend(
        self, queries: Array, spans: Sequence[Span], rule: AttentionRule, bias: Array = None
    ) -> Array:
        window, cap = rule.window or 0, rule.soft_cap or 0.0
        return self.cpu.attend(queries, spans, rule.scale, window, cap, rule.causal, bias)


trust.watch(__name__)
