"""The operations that a forward pass may use, each as its formula. They know no model.

These formulas are the `numpy` backend. The other backends override them with faster ways.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from ..support.foreign import as_numpy
from ..support.machine import available_memory, usable_cores
from ..support.ranking import top_indices
from .trees import Tree, load_leaves
from .weights import Embedding, Floats, Ints, Leaf, Linear, Loaded, Norm, Source, Unembedding

# A backend's own float32 array. Model code uses only ops, arithmetic, reshapes and slices on it.
Array: TypeAlias = Any

# A backend's own store for one layer's keys and values of one sequence.
LayerCache: TypeAlias = Any

# Consecutive rows of a batch that continue one sequence: its cache, first position and row count.
Span: TypeAlias = tuple[LayerCache, int, int]

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "silu"]


@dataclass(frozen=True)
class AttentionRule:
    """How a query's dot product with a key becomes a score."""

    scale: float
    window: int | None = None  # a query sees only keys that are fewer than this many away
    soft_cap: float | None = None  # scores become soft_cap * tanh(score / soft_cap)
    causal: bool = True  # a query sees no later key. If not, it sees both ways

    def without(self, lacks: Callable[[str], bool]) -> "AttentionRule":
        rule = replace(self, scale=1.0) if lacks("scaling") else self
        return replace(rule, causal=False, window=None) if lacks("mask") else rule


# Attention's steps in one call: queries [row, head, d_head] -> mixtures of the same shape. The last
# argument is None, or a `RelativeBias` as [offset, head]. It gives None for a kind that it lacks.
FusedAttention: TypeAlias = Callable[[Array, Sequence[Span], AttentionRule, Array], Array | None]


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


def no_bias(leaf: Leaf) -> Floats | None:
    """A layer norm always adds one, so a norm that has none gets zeros."""
    return np.zeros(leaf.weight.shape, np.float32) if isinstance(leaf, Norm) else None


@dataclass
class KeyValues:
    keys: Floats  # [capacity, head, d_head]
    values: Floats
    length: int = 0


class Ops:
    """Every op returns a fresh array. Only `append_cache` and `copy_cache` write in place.

    An op on rows works along the last axis of an array of any shape. A reduction keeps that axis.
    """

    name = "numpy"
    precision = "f32"
    threads = usable_cores()  # NumPy's BLAS library chooses for itself
    device = "cpu"  # or the name of a GPU
    fused_attention: FusedAttention | None = None  # a backend may have this shortcut

    def prepare(self, weights: Tree, source: Source | None = None) -> Tree:
        """Read a tree of weights into the form that this backend computes with."""
        return load_leaves(self._load, weights)

    def _load(self, leaf: Leaf) -> Loaded:
        if isinstance(leaf, Embedding) and math.prod(leaf.weight.shape) > 2**21:
            return Loaded()  # a pass needs only a few rows, so a large table stays on disk
        return Loaded(leaf.weight.read(), leaf.bias.read() if leaf.bias else no_bias(leaf))

    def array(self, values: Floats) -> Array:
        return values

    def adopt(self, values: object) -> Array:
        """A user's number, array or tensor as this backend's array, keeping any gradient."""
        return as_numpy(values).astype(np.float32, copy=False)

    def free_memory(self) -> float:
        return available_memory()

    def numpy(self, x: Array) -> Floats:
        return np.asarray(x)

    def copy(self, x: Array) -> Array:
        return x.copy()

    def concatenate(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts)

    def embed(self, ids: Ints | list[int], w: Embedding) -> Array:
        """[row] -> [row, d_model]"""
        if w.loaded.weight is not None:
            return w.loaded.weight.take(ids, 0)
        rows = {i: w.weight.read(i, i + 1) for i in set(map(int, ids))}
        return rows[ids[0]] if len(ids) == 1 else np.concatenate([rows[i] for i in ids])

    def linear(self, x: Array, w: Linear) -> Array:
        """[..., inputs] -> [..., outputs]"""
        weight, bias = w.loaded.weight, w.loaded.bias
        return x @ weight if bias is None else x @ weight + bias

    def unembed(self, x: Array, w: Unembedding) -> Array:
        """[..., d_model] -> [..., vocab]"""
        return x @ w.loaded.weight.T

    def matrix(self, w: Linear) -> Array:
        """Its weight, [inputs, outputs], for the rare step that takes it apart."""
        return w.loaded.weight

    def transposed(self, g: Array, w: Linear | Unembedding) -> Array:
        """The product the other way, [..., outputs] -> [..., inputs], which a backward pass needs."""
        return g @ (w.loaded.weight.T if isinstance(w, Linear) else w.loaded.weight)

    def bytes_to_transpose(self) -> int:
        """The memory that `transposed` has yet to take."""
        return 0

    def select(self, w: Unembedding, ids: Sequence[int]) -> Unembedding:
        """An unembedding that gives these tokens' logits alone."""
        return replace(w, loaded=Loaded(w.loaded.weight[list(ids)], w.loaded.bias))

    def matmul(self, a: Array, b: Array) -> Array:
        """[head, m, k], [head, k, n] -> [head, m, n]"""
        return a @ b

    def layer_norm(self, x: Array, w: Norm) -> Array:
        centred = x - self.mean(x)
        return centred / self.root_mean_square(centred, w.epsilon) * w.loaded.weight + w.loaded.bias

    def rms_norm(self, x: Array, w: Norm) -> Array:
        return x / self.root_mean_square(x, w.epsilon) * w.loaded.weight

    def rotate(self, x: Array, cos_sin: Array) -> Array:
        """RoPE: rotate pairs (i, i + n) of [row, head, d_head] by a row's n cosines and sines."""
        pairs = cos_sin.shape[1] // 2
        cos, sin = cos_sin[:, None, :pairs], cos_sin[:, None, pairs:]
        a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def activate(self, x: Array, activation: Activation) -> Array:
        return _ACTIVATIONS[activation](x)

    def soft_cap(self, x: Array, cap: float) -> Array:
        return cap * np.tanh(x / cap)

    def softmax(self, x: Array) -> Array:
        """A row that is all minus infinity gives zeros."""
        peak = x.max(-1, keepdims=True, initial=np.finfo(np.float32).min)
        weights = np.exp(x - peak)  # the shift only prevents overflow
        return weights / np.maximum(weights.sum(-1, keepdims=True), 1)  # under 1 only if all are 0

    def probabilities(self, logits: Floats) -> Floats:
        """Softmax over a vocabulary, whose long tail needs more care in its sum than attention."""
        return self.numpy(self.softmax(self.array(logits)))

    def log_softmax(self, x: Array) -> Array:
        return x - self.log_sum_exp(x)

    def causal_mask(self, x: Array, fill: float, window: int | None = None) -> Array:
        """Fill what each query may not see in [head, query, key]. The queries are the last keys."""
        queries, keys = x.shape[-2:]
        is_visible = np.tri(queries, keys, keys - queries, dtype=bool)
        if window:
            is_visible &= ~np.tri(queries, keys, keys - queries - window, dtype=bool)
        return np.where(is_visible, x, np.float32(fill))

    def mean(self, x: Array) -> Array:
        return x.mean(-1, keepdims=True)

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return np.sqrt(self.mean(x * x) + epsilon)

    @np.errstate(invalid="ignore")  # callers report logits that are not finite
    def log_sum_exp(self, x: Array) -> Array:
        peak = x.max(-1, keepdims=True)
        return peak + np.log(np.exp(x - peak).sum(-1, keepdims=True))

    def top_indices(self, values: Floats, count: int) -> list[int]:
        return top_indices(values, count)

    def new_cache(self, heads: int, d_head: int, capacity: int) -> LayerCache:
        return KeyValues(*np.empty((2, capacity, heads, d_head), np.float32))

    def copy_cache(
        self, target: LayerCache, source: LayerCache, length: int, same: int = 0
    ) -> None:
        """Start `target` from the first positions of `source`. It already has the first `same`."""
        keys, values = source.keys[same:length], source.values[same:length]
        self.append_cache(keys, values, [(target, same, length - same)])

    def append_cache(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        """Store [row, head, d_head] keys and values. Each span then ends its cache."""
        row = 0
        for cache, position, count in spans:
            cache.length = position + count
            cache.keys[position : cache.length] = keys[row : row + count]
            cache.values[position : cache.length] = values[row : row + count]
            row += count

    def read_cache(self, cache: LayerCache) -> tuple[Array, Array]:
        """All of a cache's keys and values, each [pos, head, d_head]."""
        return cache.keys[: cache.length], cache.values[: cache.length]
