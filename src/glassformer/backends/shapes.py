"""Ops that give zeros of the right shape, for a dry run of a forward pass. No weight is read."""

import numpy as np

from ..core.ops import Array, Ops
from ..core.weights import Embedding, Ints, Leaf, Linear, Loaded, Unembedding


class ShapeOps(Ops):
    def _load(self, leaf: Leaf) -> Loaded:
        parts = leaf.weight, leaf.bias or leaf.weight
        return Loaded(*(np.broadcast_to(np.float32(0), part.shape) for part in parts))

    def embed(self, ids: Ints | list[int], w: Embedding) -> Array:
        return np.zeros((len(ids), w.weight.shape[1]), np.float32)

    def linear(self, x: Array, w: Linear) -> Array:
        return np.zeros((*x.shape[:-1], w.weight.shape[1]), np.float32)

    def unembed(self, x: Array, w: Unembedding) -> Array:
        return np.zeros((*x.shape[:-1], w.weight.shape[0]), np.float32)

    def activate(self, x: Array, activation: str) -> Array:
        return x
