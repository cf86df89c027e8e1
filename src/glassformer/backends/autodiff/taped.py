"""Each op with its vector-Jacobian product (VJP). The native or NumPy backend computes the op.

Only activations get gradients; weights are constants. In a VJP, g is the gradient of the output.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...core.ops import Activation, Array, LayerCache, Ops, Span
from ...core.weights import Embedding, Floats, Ints, Linear, Norm, Unembedding
from .tape import Node, Tracked, backward, record

_SMALL_PRODUCT = 2**18  # multiplications per head; below this, packing costs more than it saves


class TapedOps(Ops):
    """An op that is not here is differentiated through its formula."""

    recording = nullcontext  # the tape is always on

    def __init__(self, ops: Ops) -> None:
        self._ops = ops

    def watch(self, x: Tracked) -> Tracked:
        return Tracked(x.value, Node([(x.node, np.asarray)] if x.node else []))

    def is_differentiable(self, x: object) -> bool:
        return isinstance(x, Tracked) and x.value.size == 1 and x.node is not None

    def gradients(self, outputs: Sequence[Tracked], watched: Sequence[Tracked]) -> list[Floats]:
        return backward(outputs, watched)

    def array(self, values: Floats) -> Tracked:
        return Tracked(values.astype(np.float32, copy=False))

    def adopt(self, values: object) -> Tracked:
        return values if isinstance(values, Tracked) else Tracked(self._ops.adopt(values))

    def numpy(self, x: Tracked) -> Floats:
        return x.value.copy()

    def concatenate(self, parts: Sequence[Tracked]) -> Tracked:
        if len(parts) == 1:
            return parts[0]
        bounds = pairwise(np.cumsum([0, *map(len, parts)]))
        vjps = [itemgetter(slice(start, stop)) for start, stop in bounds]
        return record(np.concatenate([x.value for x in parts]), *zip(parts, vjps, strict=True))

    def embed(self, ids: Ints | list[int], w: Embedding) -> Tracked:
        return Tracked(self._ops.embed(ids, w))

    def matrix(self, w: Linear) -> Tracked:
        return Tracked(self._ops.matrix(w))

    def linear(self, x: Tracked, w: Linear) -> Tracked:
        return record(self._ops.linear(x.value, w), (x, lambda g: self._ops.transposed(g, w)))

    def unembed(self, x: Tracked, w: Unembedding) -> Tracked:
        shape = x.shape

        def vjp(g: Floats) -> Floats:  # most metrics read only the last row
            grad = np.zeros(shape, np.float32)
            is_read = g.any(-1)
            if is_read.any():
                grad[is_read] = self._ops.transposed(g[is_read], w)
            return grad

        return record(self._ops.unembed(x.value, w), (x, vjp))

    def matmul(self, a: Tracked, b: Tracked) -> Tracked:
        left, right = a.value, b.value
        is_small = left[0].size * right.shape[-1] < _SMALL_PRODUCT
        product: Any = np.matmul if is_small else self._ops.matmul
        by_left, by_right = (lambda g: product(g, right.mT)), (lambda g: product(left.mT, g))
        return record(self._ops.matmul(left, right), (a, by_left), (b, by_right))

    def layer_norm(self, x: Tracked, w: Norm) -> Tracked:
        value = x.value

        def vjp(g: Floats) -> Floats:
            grad = self._rms_vjp(g * w.loaded.weight, value - self._ops.mean(value), w)
            return np.asarray(grad - self._ops.mean(grad))

        return record(self._ops.layer_norm(value, w), (x, vjp))

    def rms_norm(self, x: Tracked, w: Norm) -> Tracked:
        value = x.value
        y = self._ops.rms_norm(value, w)
        return record(y, (x, lambda g: self._rms_vjp(g * w.loaded.weight, value, w)))

    def _rms_vjp(self, g: Floats, x: Floats, w: Norm) -> Floats:
        """The VJP of x / rms(x), which removes the part of g that lies along x."""
        scale = self._ops.root_mean_square(x, w.epsilon)
        return np.asarray((g - x * (self._ops.mean(g * x) / scale**2)) / scale)

    def rotate(self, x: Tracked, cos_sin: Tracked) -> Tracked:
        back = cos_sin.value.copy()
        back[:, back.shape[1] // 2 :] *= -1
        turned = self._ops.rotate(x.value, cos_sin.value)
        return record(turned, (x, lambda g: self._ops.rotate(g, back)))

    def activate(self, x: Tracked, activation: Activation) -> Tracked:
        value = x.value
        y = self._ops.activate(value, activation)
        return record(y, (x, lambda g: g * _derivative(activation, value, y)))

    def soft_cap(self, x: Tracked, cap: float) -> Tracked:
        y = self._ops.soft_cap(x.value, cap)
        return record(y, (x, lambda g: g * (1 - (y / cap) ** 2)))

    def softmax(self, x: Tracked) -> Tracked:
        y = self._ops.softmax(x.value)
        return record(y, (x, lambda g: y * (g - (g * y).sum(-1, keepdims=True))))

    def log_sum_exp(self, x: Tracked) -> Tracked:
        value = x.value
        return record(self._ops.log_sum_exp(value), (x, lambda g: g * self._ops.softmax(value)))

    def mean(self, x: Tracked) -> Tracked:
        shape = x.shape
        return record(self._ops.mean(x.value), (x, lambda g: np.broadcast_to(g / shape[-1], shape)))

    def root_mean_square(self, x: Tracked, epsilon: float) -> Tracked:
        value = x.value
        y = self._ops.root_mean_square(value, epsilon)
        return record(y, (x, lambda g: value * (g / y / value.shape[-1])))

    def new_cache(self, heads: int, d_head: int, capacity: int) -> LayerCache:
        return SimpleNamespace()  # of keys and values, each [pos, head, d_head]

    def append_cache(self, keys: Tracked, values: Tracked, spans: Sequence[Span]) -> None:
        row = 0
        for cache, position, count in spans:
            k, v = (x if len(spans) == 1 else x[row : row + count] for x in (keys, values))
            cache.keys = self.concatenate([cache.keys[:position], k]) if position else k
            cache.values = self.concatenate([cache.values[:position], v]) if position else v
            row += count

    def read_cache(self, cache: LayerCache) -> tuple[Array, Array]:
        return cache.keys, cache.values


def _derivative(activation: Activation, x: Floats, y: Floats) -> Any:
    """Each but ReLU is y = x * gate(x), so its derivative is gate + x * gate'."""
    if activation == "relu":
        return x > 0
    gate = np.divide(y, x, np.full_like(y, 0.5), where=np.abs(x) > 1e-20)
    if activation == "gelu":  # the gate is the normal CDF
        return gate + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    if activation == "silu":  # the gate is the logistic function
        return gate + y * (1 - gate)
    # tanh GELU: the gate is the logistic function of 2 * sqrt(2 / pi) * (x + 0.044715 * x**3).
    return gate + y * (1 - gate) * (2 * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x * x))
