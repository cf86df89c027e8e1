"""A model's taps and weights, found from its family's code, so callers need not know the family."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from ...backends.shapes import ShapeOps
from ...core.cache import KVCache
from ...core.config import Config
from ...core.ops import Array
from ...core.run import Attachment, Run, Segment
from ...core.spellings import canonical
from ...core.taps import Tap, describe
from ...models.family import Family, Weights
from ...models.naming import Named, named_weights
from ...support.errors import CheckpointError
from ...support.lazy import lazy

_POSITIONS = 5  # in the dry run


class _DryRun(Run):
    """A run that records every tap's shape."""

    shapes: dict[str, tuple[int, ...]]

    def _moved(self, layer: int, scope: str, segments: Sequence[Segment]) -> Run:
        run = cast("_DryRun", super()._moved(layer, scope, segments))
        run.shapes = self.shapes
        return run

    def at(self, name: str) -> Run:
        return self._moved(self._layer, f"{self._scope}{name}.", self.segments)

    def watches(self, *names: str) -> bool:
        return True

    def tap(self, name: str, x: Array, after_edit: object = None) -> Array:
        whole = self._scope + name
        if whole in self.shapes:
            raise CheckpointError(f"The forward pass names two values {whole}.")
        if (plain := canonical(whole.replace("hook_", ""))) != whole:
            raise CheckpointError(f"The tap {whole} must be called {plain}.")
        if x.shape[:1] != (_POSITIONS,) and x.shape[1:] != (_POSITIONS, _POSITIONS):
            raise CheckpointError(f"The tap {whole} must be [pos, ...] or [head, query, key].")
        self.shapes[whole] = x.shape
        return super().tap(name, x)


class Anatomy:
    """`blocks[n]` has that layer's attention rule, activation and other facts."""

    def __init__(
        self,
        family: Family[Config, Weights],
        config: Config,
        weights: Weights,
        attachments: Mapping[str, Attachment],
    ) -> None:
        self._family, self._config = family, config
        self._weights, self._attachments = weights, attachments
        self.blocks = weights.blocks
        self.is_tied = weights.unembed.weight is weights.embed.weight

    @lazy
    def taps(self) -> Mapping[str, Tap]:
        """Whatever the forward pass names, in its order, found by running it on shapes alone."""
        ops, family = ShapeOps(), self._family
        weights = ops.prepare(self._weights)
        segment = Segment([0] * _POSITIONS, 0, KVCache(_POSITIONS))
        run = _DryRun(ops, [segment], self._attachments)
        run.shapes = {}
        with np.errstate(all="ignore"):
            x = family.embed(weights, run)
            for layer, block in enumerate(weights.blocks):
                x = family.block(x, block, run.in_block(layer))
            family.unembed(x, weights, run)
        return {
            name: describe(name, shape, self._config, _POSITIONS)
            for name, shape in run.shapes.items()
        }

    @lazy
    def depths(self) -> Mapping[str, int]:
        """How many blocks must run to reach each tap. The read-out counts as one more."""
        depths, outside = {}, 0
        for name, tap in self.taps.items():
            if tap.layer is not None:
                outside = self._config.n_layers + 1
            depths[name] = outside if tap.layer is None else tap.layer + 1
        return depths

    @lazy
    def weights(self) -> Mapping[str, Named]:
        return named_weights(self._weights)

    @property
    def logit_cap(self) -> float | None:
        return getattr(self._weights, "logit_cap", None)

    def centres(self, norm: str) -> bool:
        """Whether a norm, such as "ln_final", subtracts the mean. An RMS norm does not."""
        return f"{norm}.mean" in self.taps

    def is_parallel(self, layer: int) -> bool:
        """Whether the block's attention and MLP read the same input."""
        return f"blocks.{layer}.resid_mid" not in self.taps
