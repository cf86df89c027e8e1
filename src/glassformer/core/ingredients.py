"""A forward pass with an ingredient taken away, in any family and with no change to its code."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .ops import Array, Ops
from .run import Attachment, Run, Segment

# Ingredients, each with the layer that lacks it, or with None for the whole model.
Lacking: TypeAlias = frozenset[tuple[str, int | None]]


class RunWithout(Run):
    """The norms and attention ask `lacks`. The rest is taken away here, just before its tap."""

    def __init__(
        self,
        ops: Ops,
        segments: Sequence[Segment],
        attachments: Mapping[str, Attachment],
        lacking: Lacking,
        is_parallel: bool,
    ) -> None:
        super().__init__(ops, segments, attachments)
        self._lacking, self._is_parallel = lacking, is_parallel
        self._latest: dict[str, Array] = {}  # the MLP's values before its activation

    def lacks(self, ingredient: str) -> bool:
        return (ingredient, None) in self._lacking or (ingredient, self.layer) in self._lacking

    def tap(self, name: str, x: Array, after_edit: Callable[[Array], Array] | None = None) -> Array:
        if self._is_absent(name):
            x = self.ops.array(np.zeros(x.shape, np.float32))
        elif name == "post" and self.lacks("activation"):
            x = self._latest["pre"] * self._latest.get("pre_linear", 1.0)
        x = super().tap(name, x, after_edit)
        if name in ("pre", "pre_linear"):
            self._latest[name] = x
        return _InPlaceOfStream(x) if self._replaces_stream(name) else x

    def _is_absent(self, name: str) -> bool:
        if name == "pos_embed":
            return self.lacks("positions")
        return name in ("post", "mlp_out") and self.lacks("mlp")

    def _replaces_stream(self, name: str) -> bool:
        """An MLP that is absent leaves the stream alone, and one beside attention adds to its write."""
        if name == "mlp_out":
            return self.lacks("residual") and not (self._is_parallel or self.lacks("mlp"))
        return name in ("attn_out", "cross_attn_out") and self.lacks("residual")


class _InPlaceOfStream:
    """A sublayer's write, such that `stream + write` is the write alone."""

    __array_ufunc__ = None  # so that NumPy leaves the addition to this class

    def __init__(self, write: Array) -> None:
        self._write = write

    def __radd__(self, stream: Array) -> Array:
        return self._write
