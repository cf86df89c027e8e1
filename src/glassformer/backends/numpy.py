"""Every op as its formula: for reading, for checking the other backends, and for any machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.machine import usable_cores
from ..core.ops import Activation, Array, Memory, Span
from ..core.weights import Embedding, Floats, Head, Ints, Leaf, Linear, Norm, Source, map_leaves


def gelu(x: Array) -> Array:
    erf = np.frompyfunc(math.erf, 1, 1)  # NumPy has none of its own
    return 0.5 * x * (1 + erf(x / math.sqrt(2)).astype(np.float32))


def gelu_tanh(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def relu(x: Array) -> Array:
    return np.maximum(x, 0)


def silu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(x / 2))  # x / (1 + exp(-x)), without the overflow


_ACTIVATIONS = {"gelu": gelu, "gelu_tanh": gelu_tanh, "relu": relu, "silu": silu}


@dataclass
class KeyValues:
    keys: Floats  # [capacity, head, d_head]
    values: Floats
    length: int = 0


class NumpyOps:
    name = "numpy"
    precision = "f32"
    fused_attention: Callable[[Array, Sequence[Span], float], Array] | None = None

    def __init__(self) -> None:
        self.threads = usable_cores()  # NumPy's BLAS library chooses for itself

    def prepare(self, stored: Any, source: Source | None = None) -> Any:
        return map_leaves(self._prepare_leaf, stored)

    def _prepare_leaf(self, stored: Leaf) -> Leaf:
        match stored:
            case Linear(weight, bias):
                return Linear(weight.read(), None if bias is None else bias.read())
            case Norm(gain, bias, epsilon):
                return Norm(gain.read(), None if bias is None else bias.read(), epsilon)
            case Head(weight):
                return Head(weight.read())
            case Embedding(weight):  # a pass needs only a few rows, so a large table stays on disk
                return stored if math.prod(weight.shape) > 2**21 else Embedding(weight.read())

    def array(self, values: Floats) -> Array:
        return values

    def numpy(self, x: Array) -> Floats:
        return np.asarray(x)

    def copy(self, x: Array) -> Array:
        return x.copy()

    def concatenate(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts)

    def embed(self, ids: Ints, w: Embedding) -> Array:
        if isinstance(w.weight, np.ndarray):
            return w.weight[ids]
        return np.concatenate([w.weight.read(i, i + 1) for i in ids.tolist()])

    def linear(self, x: Array, w: Linear) -> Array:
        return x @ w.weight if w.bias is None else x @ w.weight + w.bias

    def unembed(self, x: Array, w: Head) -> Array:
        return x @ w.weight.T

    def select(self, w: Head, ids: Sequence[int]) -> Head:
        return Head(w.weight[list(ids)])

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def layer_norm(self, x: Array, w: Norm) -> Array:
        centred = x - self.mean(x)
        return centred / self.root_mean_square(centred, w.epsilon) * w.gain + w.bias

    def rms_norm(self, x: Array, w: Norm) -> Array:
        return x / self.root_mean_square(x, w.epsilon) * w.gain

    def rotate(self, x: Array, turns: Array) -> Array:
        pairs = turns.shape[1] // 2
        cos, sin = turns[:, None, :pairs], turns[:, None, pairs:]
        a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def activate(self, x: Array, activation: Activation) -> Array:
        return _ACTIVATIONS[activation](x)

    def softmax(self, x: Array) -> Array:
        weights = np.exp(x - x.max(-1, keepdims=True))  # the shift only prevents overflow
        return weights / weights.sum(-1, keepdims=True)

    def causal_mask(self, x: Array, fill: float) -> Array:
        queries, keys = x.shape[-2:]
        return np.where(np.tri(queries, keys, keys - queries, dtype=bool), x, np.float32(fill))

    def mean(self, x: Array) -> Array:
        return x.mean(-1, keepdims=True)

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return np.sqrt(self.mean(x * x) + epsilon)

    def log_sum_exp(self, x: Array) -> Array:
        peak = x.max(-1, keepdims=True)
        return peak + np.log(np.exp(x - peak).sum(-1, keepdims=True))

    def new_memory(self, heads: int, d_head: int, capacity: int) -> Memory:
        return KeyValues(*np.empty((2, capacity, heads, d_head), np.float32))

    def copy_memory(self, target: Memory, source: Memory, length: int) -> None:
        self.remember(source.keys[:length], source.values[:length], [(target, 0, length)])

    def remember(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        row = 0
        for memory, position, count in spans:
            memory.length = position + count
            memory.keys[position : memory.length] = keys[row : row + count]
            memory.values[position : memory.length] = values[row : row + count]
            row += count

    def recall(self, memory: Memory) -> tuple[Array, Array]:
        return memory.keys[: memory.length], memory.values[: memory.length]
