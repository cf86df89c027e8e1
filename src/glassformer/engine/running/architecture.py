"""A model's taps and weights, found from its family's code, so callers need not know the family."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ...backends.shapes import ShapeOps
from ...core.cache import KVCache
from ...core.config import Config
from ...core.edits import Edit, Without
from ...core.ingredients import Lacking
from ...core.naming import Named, named_weights
from ...core.ops import Array, Ops
from ...core.placement import indices
from ...core.run import Attachment, Run, Segment
from ...core.spellings import canonical
from ...core.taps import Tap, describe
from ...models import stack
from ...models.family import Family, Weights
from ...support.errors import CheckpointError, GlassformerError, InputError
from ...support.lazy import lazy

_POSITIONS, _SOURCE = 5, 7  # in the dry run. They differ, so that no tap can mix them up


def whole_pass(family: Family[Config, Weights], w: Weights, run: Run) -> Array:
    """For the dry run and for a recording, which compute nothing and so need skip nothing."""
    x = stack.run_blocks(family.embed(w, run), w.blocks, family.block, run)
    return family.unembed(x, w, run)


class _DryRun(Run):
    """A run that records every tap's shape."""

    shapes: dict[str, tuple[int, ...]]

    def at(self, name: str) -> Run:
        return self._moved(self.layer, f"{self._scope}{name}.", self.segments)

    def watches(self, *names: str) -> bool:
        return True

    def tap(self, name: str, x: Array, after_edit: object = None) -> Array:
        whole = self._scope + name
        if whole in self.shapes:
            raise CheckpointError(f"The forward pass names two values {whole}.")
        if (plain := canonical(whole.replace("hook_", ""))) != whole:
            raise CheckpointError(f"The tap {whole} must be called {plain}.")
        tap = Tap(whole, (), "")
        rows, keys = (_SOURCE if own else _POSITIONS for own in (tap.in_source, tap.keys_in_source))
        if x.shape[:1] != (rows,) and x.shape[1:] != (rows, keys):
            raise CheckpointError(f"The tap {whole} must be [pos, ...] or [head, query, key].")
        self.shapes[whole] = x.shape
        return super().tap(name, x)


class Architecture:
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
        self.blocks, self._checked_loop = weights.blocks, object()
        if config.without:
            self.blocks = [_without(block, config.without) for block in weights.blocks]
        # Whether a position's values are the same whatever follows it. See `TokenSequence`.
        self.is_causal = all(block.attn.rule.causal for block in self.blocks)
        self.is_tied = weights.unembed.weight is weights.embed.weight

    def check_loop(self) -> None:
        """Passes stop and resume at any layer, so an edited loop must give the same in pieces."""
        if stack.run_blocks is self._checked_loop:
            return
        layers, order, ops = range(self._config.n_layers), list[int](), Ops()

        def block(x: Array, weights: object, run: Run) -> Array:
            order.append(run.layer)
            return np.sin(x + run.layer)

        in_pieces = x = np.ones((1, self._config.d_model), np.float32)
        whole = stack.run_blocks(x.copy(), self.blocks, block, Run(ops, (), {}))
        is_in_order = order == [layer for layer in layers if layer in order]
        for layer in layers:
            run = Run(ops, (), {}, set(layers) - {layer})
            in_pieces = stack.run_blocks(in_pieces, self.blocks, block, run)
        if not (is_in_order and np.array_equal(whole, in_pieces)):
            raise GlassformerError(
                "run_blocks must call block at most once for each layer that run.blocks gives, "
                "whatever the others are. To drop or reorder layers, edit the list, as in "
                "run.blocks(blocks[:6]). It may be no longer than the config says."
            )
        self._checked_loop = stack.run_blocks

    @lazy
    def taps(self) -> Mapping[str, Tap]:
        """Whatever the forward pass names, in its order, found by running it on shapes alone."""
        self.check_loop()
        ops, family = ShapeOps(), self._family
        weights = ops.prepare(self._weights)
        source = KVCache(_SOURCE)
        shapes: dict[str, tuple[int, ...]] = {}

        def dry_run(length: int) -> Run:
            segment = Segment([0] * length, 0, KVCache(length), source=source)
            run = _DryRun(ops, [segment], self._attachments)
            run.shapes = shapes
            return run

        with np.errstate(all="ignore"):
            if self._config.kind == "encoder-decoder":
                cast("Any", family).encode(weights, dry_run(_SOURCE))
            whole_pass(family, weights, dry_run(_POSITIONS))
        return {
            name: describe(name, shape, self._config, _POSITIONS, _SOURCE)
            for name, shape in shapes.items()
        }

    @lazy
    def depths(self) -> Mapping[str, int]:
        """How many blocks must run to reach each tap. The read-out counts as one more."""
        depths, outside = {}, 0
        for name, tap in self.taps.items():
            if tap.in_source:  # the encoder runs with the embedding
                depths[name] = 0
                continue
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

    def lacking(self, edits: Iterable[Edit]) -> Lacking:
        """What these edits take away. One that would change nothing is refused."""
        found = set[tuple[str, int | None]]()
        count = max(self._config.n_layers, getattr(self._config, "n_encoder_layers", 0))
        for edit in edits:
            if not isinstance(edit, Without):
                continue
            rules = [block.attn.rule for block in self._weights.blocks]
            has = {
                "mask": any(r.causal for r in rules),
                "scaling": any(r.scale != 1 for r in rules),
            }
            if not has.get(edit.name, True):
                raise InputError(f"This {self._config.family} has no {edit.name} to take away.")
            if edit.layers is None:
                found.add((edit.name, None))
            elif edit.name == "positions" and "pos_embed" in self.taps:
                raise InputError(
                    "This model adds its positions before the first layer. Name no layers."
                )
            else:
                found |= {(edit.name, int(n)) for n in indices("layers", edit.layers, count, count)}
        return frozenset(found)

    def centres(self, norm: str) -> bool:
        """Whether a norm, such as "ln_final", subtracts the mean. An RMS norm does not."""
        return f"{norm}.mean" in self.taps and "norm" not in self._config.without

    @property
    def is_post_norm(self) -> bool:
        """Whether the norms act on the residual stream itself, after each sublayer has added to it."""
        order = list(self.taps)
        return order.index("blocks.0.mlp_out") < order.index("blocks.0.ln2.out")

    def is_parallel(self, layer: int) -> bool:
        """Whether the block's attention and MLP read the same input."""
        return f"blocks.{layer}.resid_mid" not in self.taps


def _without(block: Any, ingredients: Container[str]) -> Any:
    """For those who ask a block for its attention's rule. The pass itself asks `Run.lacks`."""
    rule = block.attn.rule.without(ingredients.__contains__)
    return replace(block, attn=replace(block.attn, rule=rule))
