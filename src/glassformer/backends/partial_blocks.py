"""Ops for a block of which only a part is needed. The block's own code runs as it always does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.ops import Array, Ops, Span
from ..core.weights import Linear


class KeysCachedOps:
    """For rows whose keys and values are in the cache already."""

    def __init__(self, ops: Ops) -> None:
        self._ops = ops

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def append_cache(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        pass


class KeysOnlyOps(KeysCachedOps):
    """For rows whose output nobody reads. Once the keys are cached, it skips the costly ops."""

    def append_cache(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        self._ops.append_cache(keys, values, spans)
        self.linear = self._zeros
        self.activate = self.fused_attention = lambda x, *_: x

    def _zeros(self, x: Array, w: Linear) -> Array:
        return x[..., :1] * self._ops.array(np.zeros(w.weight.shape[1], np.float32))
