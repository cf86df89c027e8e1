"""The taped ops with gradients for the weights too, which are then plain arrays, and never packed."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ...core.ops import Array, AttentionRule, Ops, Span
from ...core.trees import Tree, load_leaves
from ...core.weights import (
    Embedding,
    Floats,
    FusedTensor,
    Ints,
    LazyTensor,
    Leaf,
    Linear,
    LiveTensor,
    Loaded,
    Source,
    Unembedding,
)
from .steps import AdamStep, NativeSteps
from .tape import Fresh, Parameter, Scattered, Tracked, record, record_jointly, value_of
from .taped import TapedOps


class LearningOps(TapedOps):
    resting = nullcontext  # a tape that nobody plays back costs nothing more

    def __init__(self, ops: Ops, dropout: float = 0.0, seed: int = 0) -> None:
        super().__init__(ops)
        self.name, self.threads, self.dropout = ops.name, ops.threads, dropout
        self.plain = ops  # for a pass that needs no gradients
        self._reserves: list[object] = []
        self._random = np.random.default_rng(seed)
        if isinstance(self._steps, NativeSteps):
            self.fused_attention = self._attend

    def __deepcopy__(self, memo: object) -> "LearningOps":
        return self  # copies of a model share the kernels

    def prepare(self, weights: Tree, source: Source | None = None) -> Tree:
        def load(leaf: Leaf) -> Loaded:
            return Loaded(self._tensor(leaf.weight), leaf.bias and self._tensor(leaf.bias))

        return load_leaves(load, weights)

    def _tensor(self, stored: LazyTensor) -> Array:
        if isinstance(stored, FusedTensor):
            return stored.arrange(self.concatenate([self._tensor(part) for part in stored.parts]))
        return stored.tensor if isinstance(stored, LiveTensor) else Tracked(stored.read())

    def parameter(self, values: Floats) -> Parameter:
        room = 2 * values.nbytes  # for gradients and activations
        self._reserves.append(self._steps.reserve(room))
        return Parameter(np.ascontiguousarray(values, np.float32).reshape(values.shape), self)

    def embed(self, ids: Ints | list[int], w: Embedding) -> Tracked:
        table, tokens = w.loaded.weight, np.asarray(ids)

        def vjp(g: Floats) -> Scattered:
            order = tokens.argsort(kind="stable")
            used, starts = np.unique(tokens[order], return_index=True)
            return Scattered(
                used, np.add.reduceat(g[order], starts), table.shape, table.value.strides
            )

        return record(table.value.take(tokens, 0), (table, vjp))

    def matrix(self, w: Linear) -> Array:
        return w.loaded.weight

    def linear(self, x: Tracked, w: Linear) -> Tracked:
        return self._product(x, w.loaded.weight, w.loaded.bias)

    def unembed(self, x: Tracked, w: Unembedding) -> Tracked:
        return self._product(x, w.loaded.weight, None, is_transposed=True)

    def _product(
        self, x: Tracked, weight: Tracked, bias: Array, is_transposed: bool = False
    ) -> Tracked:
        product, shape = self._steps.product, x.shape
        rows = x.value.reshape(-1, shape[-1])
        matrix = weight.value.T if is_transposed else weight.value

        def by_weight(g: Floats) -> Fresh:
            """In the layout in which the checkpoint has it, as the optimizer will want."""
            g = g.reshape(len(rows), -1)
            grad = product(rows.T, g) if matrix.flags.c_contiguous else product(g.T, rows).T
            return Fresh(grad.T if is_transposed else grad)

        return record(
            product(rows, matrix, value_of(bias)).reshape(*shape[:-1], -1),
            (x, lambda g: Fresh(product(g.reshape(len(rows), -1), matrix.T).reshape(shape))),
            (weight, by_weight),
            (bias, self._steps.sum_rows),
        )

    def _attend(
        self, queries: Tracked, spans: Sequence[Span], rule: AttentionRule, bias: Array = None
    ) -> Tracked | None:
        """For a batch of whole sequences. The forward step is that of any other pass."""
        ops, steps, (first, _, _) = self._ops, self._steps, spans[0]
        assert isinstance(steps, NativeSteps)
        assert ops.fused_attention
        if bias is not None or len(first.keys) != len(queries) or any(s[1] for s in spans):
            return None
        q, k, v = queries.value, first.keys.value, first.values.value
        own = [(ops.new_cache(k.shape[1], k.shape[2], count), 0, count) for _, _, count in spans]
        ops.append_cache(k, v, own)
        starts = [*(cache.start for cache, _, _ in spans), len(q)]
        return record_jointly(
            ops.fused_attention(q, own, rule, None),
            (queries, first.keys, first.values),
            lambda g: steps.attend_backward(q, k, v, g, starts, rule),
        )

    def cross_entropy(self, logits: Tracked, targets: Ints) -> Tracked:
        """The sum over the rows of -log softmax(logits)[target]."""
        values, right = logits.value, (np.arange(len(targets)), targets)

        def vjp(g: Floats) -> Floats:
            grad: Floats = self._ops.softmax(values)
            grad[right] -= 1
            grad *= g
            return grad

        losses = self._ops.log_sum_exp(values)[:, 0] - values[right]
        return record(np.float32(losses.sum(dtype=np.float64)), (logits, vjp))

    def dropping(self, rate: float, seed: int) -> "LearningOps":
        return LearningOps(self._ops, rate, seed)

    def drop(self, x: Tracked, *_: object) -> Array:
        is_kept = self._random.random(x.shape, np.float32) >= self.dropout
        return x * (is_kept / np.float32(1 - self.dropout))

    def gradient_norm(self, parameters: Sequence[Any]) -> float:
        grads = [np.atleast_1d(parameter.grad) for parameter in parameters]
        by_row = [self._ops.root_mean_square(g, 0).ravel() * math.sqrt(g.shape[-1]) for g in grads]
        return math.sqrt(np.square(np.concatenate(by_row), dtype=np.float64).sum())

    def moment(self, values: Floats) -> Array:
        return values

    def adamw(
        self, parameters: Sequence[Any], moments: Sequence[Any], number: int, step: AdamStep
    ) -> None:
        """`step` is as in the paper. The moments start at zero, which this step corrects for."""
        root = math.sqrt(1 - step.beta2**number)
        rate = step.rate * root / (1 - step.beta1**number)
        step = step._replace(rate=rate, epsilon=step.epsilon * root)
        for parameter, (means, squares) in zip(parameters, moments, strict=True):
            self._steps.adamw(parameter.value, means, squares, parameter.grad, step)
