"""The ops on SIMD kernels and a thread pool. Those that only move data are NumPy's."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..core.checks import listing
from ..core.errors import InputError
from ..core.ops import Activation, Array, Memory, Span
from ..core.weights import Head, Linear, Norm, Source, map_leaves
from . import _kernels
from .numpy import NumpyOps
from .packing import Packer, pack_floats

INSTRUCTION_SET_VARIABLE = "GLASSFORMER_ISA"

_ACTIVATIONS = dict(_kernels.Activation.__members__)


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


class NativeOps(NumpyOps):
    name = "native"

    def __init__(self, precision: str, threads: int) -> None:
        self.precision, self.threads = precision, threads
        self.instruction_set = instruction_set()
        self.cpu = _cpu(self.instruction_set, threads)
        self.fused_attention = self.cpu.attend
        self.weight_bytes = 0  # what a pass must read

    def prepare(self, stored: Any, source: Source | None = None) -> Any:
        packer = Packer(self.cpu, self.precision, stored, source)
        prepared = map_leaves(lambda leaf: packer.pack(leaf) or self._prepare_leaf(leaf), stored)
        packer.save()
        self.weight_bytes = packer.bytes
        return prepared

    def linear(self, x: Array, w: Linear) -> Array:
        return self.cpu.linear(x, w.weight, w.bias)

    def unembed(self, x: Array, w: Head) -> Array:
        head = w.weight
        if head.deviation is None:
            return self.cpu.linear(x, head.matrix, None)
        logits = self.cpu.linear(x * head.deviation, head.matrix, None)
        logits += self.cpu.linear(x, head.mean, None)
        return logits

    def select(self, w: Head, ids: Sequence[int]) -> Head:
        return Head(replace(w.weight, matrix=w.weight.matrix.select(ids)))

    def matmul(self, a: Array, b: Array) -> Array:
        pairs = zip(a, b, strict=True)
        return np.stack([self.cpu.linear(x, pack_floats(self.cpu, y), None) for x, y in pairs])

    def layer_norm(self, x: Array, w: Norm) -> Array:
        return self.cpu.layer_norm(x, w.gain, w.bias, w.epsilon)

    def rms_norm(self, x: Array, w: Norm) -> Array:
        return self.cpu.rms_norm(x, w.gain, w.epsilon)

    def rotate(self, x: Array, turns: Array) -> Array:
        return self.cpu.rotate(x, turns)

    def activate(self, x: Array, activation: Activation) -> Array:
        return self.cpu.activate(x, _ACTIVATIONS[activation])

    def softmax(self, x: Array) -> Array:
        return self.cpu.softmax(x.reshape(-1, x.shape[-1])).reshape(x.shape)

    def mean(self, x: Array) -> Array:
        return self.cpu.mean(x)

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return self.cpu.root_mean_square(x, epsilon)

    def log_sum_exp(self, x: Array) -> Array:
        return self.cpu.log_sum_exp(x)

    def new_memory(self, heads: int, d_head: int, capacity: int) -> Memory:
        return _kernels.KeyValues(heads, d_head, capacity)

    def copy_memory(self, target: Memory, source: Memory, length: int) -> None:
        target.copy(source, length)

    def remember(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        self.cpu.remember(keys, values, spans)

    def recall(self, memory: Memory) -> tuple[Array, Array]:
        keys, values = memory.keys(), memory.values()
        shape = (len(keys), memory.heads, -1)
        return keys.reshape(shape), values.reshape(shape)
