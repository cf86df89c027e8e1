"""Each op with its vector-Jacobian product (VJP). The native or NumPy backend computes the op.

Here the weights are packed constants; in learning.py they get gradients too.
In a VJP, g is the gradient of the output.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from ...core.ops import Activation, Array, LayerCache, Ops, Span
from ...core.weights import Embedding, Floats, Ints, Linear, Loaded, Norm, Unembedding
from .steps import steps_for
from .tape import Node, Tracked, backward, record, record_jointly, value_of

_SMALL_PRODUCT = 2**18  # multiplications per head; below this, packing costs more than it saves


@dataclass
class Rows:
    """A sequence's cache: its rows of a batch's keys and values, each [row, head, d_head]."""

    keys: Array = None
    values: Array = None
    start: int = 0
    stop: int = 0


class TapedOps(Ops):
    """An op that is not here is differentiated through its formula."""

    recording = nullcontext  # the tape is always on

    def __init__(self, ops: Ops) -> None:
        self._ops, self._steps = ops, steps_for(ops)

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
        return self._norm(x, w, centres=True)

    def rms_norm(self, x: Tracked, w: Norm) -> Tracked:
        return self._norm(x, w, centres=False)

    def _norm(self, x: Tracked, w: Norm, centres: bool) -> Tracked:
        value, steps, gain, bias = x.value, self._steps, w.loaded.weight, w.loaded.bias
        plain = Norm(w.weight, w.bias, w.epsilon, loaded=Loaded(value_of(gain), value_of(bias)))

        def vjp(g: Floats) -> Iterator[Floats]:
            by_x, by_gain = steps.norm_backward(value, g, value_of(gain), w.epsilon, centres)
            yield by_x
            if isinstance(gain, Tracked):
                yield from map(steps.sum_rows, (by_gain, g) if centres else (by_gain,))

        y = (self._ops.layer_norm if centres else self._ops.rms_norm)(value, plain)
        return record_jointly(y, (x, gain, bias), vjp)

    def rotate(self, x: Tracked, cos_sin: Tracked) -> Tracked:
        back = cos_sin.value.copy()
        back[:, back.shape[1] // 2 :] *= -1
        turned = self._ops.rotate(x.value, cos_sin.value)
        return record(turned, (x, lambda g: self._ops.rotate(g, back)))

    def activate(self, x: Tracked, activation: Activation) -> Tracked:
        value = x.value
        y = self._ops.activate(value, activation)
        return record(y, (x, lambda g: self._steps.activate_backward(value, g, activation)))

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
        return Rows()

    def append_cache(self, keys: Tracked, values: Tracked, spans: Sequence[Span]) -> None:
        row = 0
        for cache, position, count in spans:
            k, v, start = keys, values, row
            if position:
                new = self.read_cache(Rows(keys, values, row, row + count))
                pairs = zip(self.read_cache(cache), new, strict=True)
                k, v = (self.concatenate([old[:position], own]) for old, own in pairs)
                start = 0
            cache.keys, cache.values = k, v
            cache.start, cache.stop = start, start + position + count
            row += count

    def read_cache(self, cache: LayerCache) -> tuple[Array, Array]:
        if cache.stop - cache.start == len(cache.keys):
            return cache.keys, cache.values
        return cache.keys[cache.start : cache.stop], cache.values[cache.start : cache.stop]
