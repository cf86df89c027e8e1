"""The operations that a forward pass may use. A backend supplies them, and knows no model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from .trees import Tree
from .weights import Embedding, Floats, Ints, Linear, Norm, Source, Unembedding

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
    window: int | None = None  # a query sees only this many keys, its own included
    soft_cap: float | None = None  # scores become soft_cap * tanh(score / soft_cap)
    causal: bool = True  # a query sees no later key. If not, it sees every key


# Attention's steps in one call: queries [row, head, d_head] -> mixtures of the same shape. The last
# argument is None, or a `RelativeBias` as [offset, head]. It gives None for a kind that it lacks.
FusedAttention: TypeAlias = Callable[[Array, Sequence[Span], AttentionRule, Array], Array | None]


class Ops(Protocol):
    """Every op returns a fresh array. Only `append_cache` and `copy_cache` write in place.

    An op on rows works along the last axis of an array of any shape.
    """

    name: str
    precision: str
    threads: int
    device: str  # "cpu", or the name of a GPU

    fused_attention: FusedAttention | None  # if the backend has such a shortcut

    def prepare(self, weights: Tree, source: Source | None = None) -> Tree:
        """Read a tree of weights into the form that this backend computes with."""

    def array(self, values: Floats) -> Array: ...

    def adopt(self, values: object) -> Array:
        """A user's number, array or tensor as this backend's array, keeping any gradient."""

    def free_memory(self) -> float:
        """Bytes, where this backend keeps its arrays."""

    def numpy(self, x: Array) -> Floats: ...

    def copy(self, x: Array) -> Array: ...

    def concatenate(self, parts: Sequence[Array]) -> Array:
        """Join along the first axis."""

    def embed(self, ids: Ints, w: Embedding) -> Array:
        """[row] -> [row, d_model]"""

    def linear(self, x: Array, w: Linear) -> Array:
        """[..., inputs] -> [..., outputs]"""

    def matrix(self, w: Linear) -> Array:
        """Its weight, [inputs, outputs], for the rare step that takes it apart."""

    def unembed(self, x: Array, w: Unembedding) -> Array:
        """[..., d_model] -> [..., vocab]"""

    def select(self, w: Unembedding, ids: Sequence[int]) -> Unembedding:
        """An unembedding that gives these tokens' logits alone."""

    def matmul(self, a: Array, b: Array) -> Array:
        """[head, m, k], [head, k, n] -> [head, m, n]"""

    def layer_norm(self, x: Array, w: Norm) -> Array: ...

    def rms_norm(self, x: Array, w: Norm) -> Array: ...

    def rotate(self, x: Array, cos_sin: Array) -> Array:
        """RoPE: rotate pairs (i, i + n) of [row, head, d_head] by a row's n cosines and sines."""

    def activate(self, x: Array, activation: Activation) -> Array: ...

    def soft_cap(self, x: Array, cap: float) -> Array:
        """cap * tanh(x / cap)"""

    def softmax(self, x: Array) -> Array:
        """A row that is all minus infinity gives zeros."""

    def log_softmax(self, x: Array) -> Array: ...

    def causal_mask(self, x: Array, fill: float, window: int | None = None) -> Array:
        """Fill what each query may not see in [head, query, key]. The queries are the last keys."""

    def mean(self, x: Array) -> Array:
        """[..., n] -> [..., 1]"""

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        """[..., n] -> [..., 1], with epsilon added under the root."""

    def log_sum_exp(self, x: Array) -> Array:
        """[..., n] -> [..., 1]"""

    def top_indices(self, values: Floats, count: int) -> list[int]:
        """Where a NumPy vector's few largest are: largest first, and the lower index among equals."""

    def inverse_cdf(self, x: Floats, level: float, are_logits: bool = False) -> int:
        """Where the running sum of a NumPy vector, or of its softmax, passes that share of all."""

    def new_cache(self, heads: int, d_head: int, capacity: int) -> LayerCache: ...

    def copy_cache(
        self, target: LayerCache, source: LayerCache, length: int, same: int = 0
    ) -> None:
        """Start `target` from the first positions of `source`. It already has the first `same`."""

    def append_cache(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        """Store [row, head, d_head] keys and values. Each span then ends its cache."""

    def read_cache(self, cache: LayerCache) -> tuple[Array, Array]:
        """All of a cache's keys and values, each [pos, head, d_head]."""


class DifferentiableOps(Ops, Protocol):
    """Ops that record a pass, so that gradients can be taken through it."""

    def recording(self) -> AbstractContextManager[Any]: ...

    def watch(self, x: Array) -> Array:
        """The same value, as one that `gradients` can be asked about."""

    def is_differentiable(self, x: object) -> bool:
        """Whether it is one number that depends on a watched value."""

    def gradients(self, outputs: Sequence[Array], watched: Sequence[Array]) -> list[Floats]: ...
