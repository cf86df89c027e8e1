"""The operations that a forward pass may use. A backend supplies them, and knows no model."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from .weights import Embedding, Floats, Head, Ints, Linear, Norm, Source

# A backend's own float32 array. Model code uses only ops, arithmetic, reshapes and slices on it.
Array: TypeAlias = Any

# A backend's own store for one layer's keys and values of one sequence.
Memory: TypeAlias = Any

# Consecutive rows of a batch that continue one sequence: its memory, first position and row count.
Span: TypeAlias = tuple[Memory, int, int]

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "silu"]


class Ops(Protocol):
    """Every op returns a fresh array. Only `remember` and `copy_memory` write in place."""

    name: str
    precision: str
    threads: int

    # Attention's steps in one call, if the backend has such a shortcut:
    # (queries [row, head, d_head], spans, scale) -> [row, head, d_head]
    fused_attention: Callable[[Array, Sequence[Span], float], Array] | None

    def prepare(self, stored: Any, source: Source | None = None) -> Any:
        """Read a tree of weights into the form that this backend computes with."""

    def array(self, values: Floats) -> Array: ...

    def numpy(self, x: Array) -> Floats: ...

    def copy(self, x: Array) -> Array: ...

    def concatenate(self, parts: Sequence[Array]) -> Array:
        """Join along the first axis."""

    def embed(self, ids: Ints, w: Embedding) -> Array:
        """[row] -> [row, d_model]"""

    def linear(self, x: Array, w: Linear) -> Array:
        """[row, inputs] -> [row, outputs]"""

    def unembed(self, x: Array, w: Head) -> Array:
        """[row, d_model] -> [row, vocab]"""

    def select(self, w: Head, ids: Sequence[int]) -> Head:
        """A head that gives these tokens' logits alone."""

    def matmul(self, a: Array, b: Array) -> Array:
        """[head, m, k], [head, k, n] -> [head, m, n]"""

    def layer_norm(self, x: Array, w: Norm) -> Array: ...

    def rms_norm(self, x: Array, w: Norm) -> Array: ...

    def rotate(self, x: Array, turns: Array) -> Array:
        """Turn each head's pairs (i, i + n) in [row, head, d_head] by a row's n cosines and sines."""

    def activate(self, x: Array, activation: Activation) -> Array: ...

    def softmax(self, x: Array) -> Array:
        """Over the last axis."""

    def causal_mask(self, x: Array, fill: float) -> Array:
        """Fill each query's future in [head, query, key]. The queries are the last of the keys."""

    def mean(self, x: Array) -> Array:
        """[row, n] -> [row, 1]"""

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        """[row, n] -> [row, 1], with epsilon added under the root."""

    def log_sum_exp(self, x: Array) -> Array:
        """[row, n] -> [row, 1]"""

    def new_memory(self, heads: int, d_head: int, capacity: int) -> Memory: ...

    def copy_memory(self, target: Memory, source: Memory, length: int) -> None:
        """Start `target` from the first positions of `source`."""

    def remember(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        """Store [row, head, d_head] keys and values. Each span then ends its memory."""

    def recall(self, memory: Memory) -> tuple[Array, Array]:
        """All of a memory's keys and values, each [pos, head, d_head]."""
