"""The loop over a model's layers. Every pass of every family goes through it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..core.ops import Array
from ..core.run import Run

W = TypeVar("W")


def run_blocks(
    x: Array, blocks: Sequence[W], block: Callable[[Array, W, Run], Array], run: Run
) -> Array:
    """Each block reads the residual stream that the one before it left: [pos, d_model].

    `run.blocks` leaves out the layers that a caller already has, or will not read. To drop
    or reorder layers, change the list that it is given, as in `run.blocks(blocks[:6])`.
    """
    for weights, in_block in run.blocks(blocks):
        x = block(x, weights, in_block)
    return x
