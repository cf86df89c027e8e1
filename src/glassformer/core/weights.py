"""The kinds of weight that a model is made of.

A family describes its weights as a tree of frozen dataclasses with these at the leaves. As read,
the tree holds `Stored` tensors and no numbers. A backend prepares the same tree in its own form.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


class Stored(Protocol):
    """A tensor in a checkpoint. Every read gives a fresh, aligned float32 array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        """A range of rows, or all of them."""


@dataclass(frozen=True)
class Joined:
    """Tensors that are each stored [outputs, inputs] or [outputs], as one with the outputs last.

    With `heads`, the stored outputs are grouped by head, and are regrouped as all of the queries,
    then the keys, then the values.
    """

    parts: tuple[Stored, ...]
    heads: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[1:], sum(part.shape[0] for part in self.parts))

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        whole: Floats = self.arrange(np.concatenate([part.read() for part in self.parts]))
        return whole[start:stop]

    def arrange(self, stacked: Any) -> Any:
        """From the parts laid end to end, in any backend's arrays."""
        if self.heads:
            stacked = stacked.reshape(self.heads, 3, -1).swapaxes(0, 1).reshape(stacked.shape)
        return stacked.swapaxes(0, -1)


@dataclass(frozen=True)
class Source:
    """Where a tree of weights came from, for anything that keeps results made from them."""

    files: tuple[str, ...]  # real paths
    stamp: str  # changes whenever those files, or the way that they are read, may have


class Tensors(Protocol):
    """A checkpoint's tensors, by the names that it gives them."""

    def __contains__(self, name: str) -> bool: ...

    def get(self, name: str, *shape: int) -> Stored:
        """The tensor, if it is there and has this shape."""


@dataclass(frozen=True)
class Linear:
    weight: Any  # [inputs, outputs]
    bias: Any  # [outputs], or None


@dataclass(frozen=True)
class Norm:
    gain: Any  # [d_model]
    bias: Any  # [d_model], or None
    epsilon: float


@dataclass(frozen=True)
class Embedding:
    weight: Any  # [entries, d_model]


@dataclass(frozen=True)
class Head:
    weight: Any  # [vocab, d_model]


@dataclass(frozen=True)
class Rotary:
    """Not learned: how far each pair of a head's numbers turns for each position, in radians."""

    frequencies: tuple[float, ...]

    def turns(self, positions: Ints) -> Floats:
        """[row] -> [row, 2 * pairs]: the cosines, then the sines."""
        angles = np.outer(positions.astype(np.float32), np.array(self.frequencies, np.float32))
        return np.hstack([f(angles, dtype=np.float64) for f in (np.cos, np.sin)], dtype=np.float32)


Leaf = Linear | Norm | Embedding | Head


def leaves(tree: object) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        for branch in _branches(tree).values():
            yield from leaves(branch)


def matrix_shapes(stored: Iterable[Leaf]) -> Iterator[tuple[int, int]]:
    """The inputs and outputs of each weight that a pass multiplies by."""
    for leaf in stored:
        if isinstance(leaf, Linear):
            yield leaf.weight.shape
        elif isinstance(leaf, Head):
            yield leaf.weight.shape[::-1]


def flops_per_token(stored: object) -> int:
    """A multiplication and an addition for each such weight. Attention's own are left out."""
    return 2 * sum(inputs * outputs for inputs, outputs in matrix_shapes(leaves(stored)))


def map_leaves(function: Callable[[Leaf], Leaf], tree: Any) -> Any:
    if isinstance(tree, Leaf):
        return function(tree)
    if not any(leaves(tree)):
        return tree
    mapped = {name: map_leaves(function, branch) for name, branch in _branches(tree).items()}
    return tuple(mapped.values()) if isinstance(tree, tuple) else replace(tree, **mapped)


def _branches(tree: object) -> dict[str, Any]:
    if isinstance(tree, tuple):
        return {str(index): branch for index, branch in enumerate(tree)}
    return {f.name: getattr(tree, f.name) for f in fields(tree)} if is_dataclass(tree) else {}
