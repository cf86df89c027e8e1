"""The kinds of weight that a model is made of.

A family describes its weights as a tree of frozen dataclasses with these at the leaves. As read,
a leaf points to tensors in the checkpoint. A backend then fills in its `loaded`.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..support.foreign import as_numpy
from ..support.lazy import lazy

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


class LazyTensor(Protocol):
    """A tensor in a checkpoint. Every read gives a fresh, aligned float32 array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def saved_as(self) -> str:
        """Either "f16" or "bf16" if the checkpoint has it in 16 bits, and else "f32"."""

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        """A range of rows, or all of them."""


@dataclass(frozen=True)
class FusedTensor:
    """Tensors that are each stored [outputs, inputs] or [outputs], as one with the outputs last."""

    parts: tuple[LazyTensor, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[1:], sum(part.shape[0] for part in self.parts))

    @property
    def saved_as(self) -> str:
        kinds = {part.saved_as for part in self.parts}
        return kinds.pop() if len(kinds) == 1 else "f32"

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        whole: Floats = self.arrange(np.concatenate([part.read() for part in self.parts]))
        return whole[start:stop]

    def arrange(self, stacked: Any) -> Any:
        """Rearranges the concatenated parts. It works on any backend's arrays."""
        return stacked.swapaxes(0, -1)


@dataclass(frozen=True, eq=False)
class InMemory:
    """An array in the place of a checkpoint's tensor. Nobody else may change it."""

    values: Floats
    saved_as: str = "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        return np.array(self.values[start:stop], order="C")


@dataclass(frozen=True, eq=False)
class LiveTensor:
    """A tensor of torch's or of the tape's. If it is a parameter, gradients reach it."""

    tensor: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def saved_as(self) -> str:
        return {"torch.float16": "f16", "torch.bfloat16": "bf16"}.get(str(self.tensor.dtype), "f32")

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        return np.array(as_numpy(self.tensor[start:stop]), order="C")


@dataclass(frozen=True)
class Source:
    """Where a tree of weights came from, for anything that keeps results made from them."""

    files: tuple[str, ...]  # real paths
    stamp: str  # changes whenever those files, or the way that they are read, may have


class Tensors(Protocol):
    """A checkpoint's tensors, by the names that it gives them."""

    def __contains__(self, name: str) -> bool: ...

    def get(self, name: str, *shape: int) -> LazyTensor:
        """The tensor, if it is there and has this shape."""


@dataclass(frozen=True, slots=True)
class Loaded:
    """A leaf's numbers, in whatever form its backend computes with."""

    weight: Any = None
    bias: Any = None


@dataclass(frozen=True)
class Leaf:
    weight: LazyTensor
    bias: LazyTensor | None = None
    loaded: Loaded = field(default=Loaded(), kw_only=True)


@dataclass(frozen=True)
class Linear(Leaf):
    """The weight is [inputs, outputs]."""

    def without_bias(self) -> "Linear":
        return Linear(self.weight, loaded=Loaded(self.loaded.weight))


@dataclass(frozen=True)
class Norm(Leaf):
    """The weight is the gain."""

    epsilon: float = 0.0


class Vector(Leaf):
    """The weight has one axis, and is added as it is."""


class Embedding(Leaf):
    """The weight is [entries, d_model]."""


class Unembedding(Leaf):
    """The weight is [vocab, d_model]."""


@dataclass(frozen=True)
class Rotary:
    """RoPE's fixed frequencies: the angle per position for each pair of a head's dimensions."""

    frequencies: tuple[float, ...]
    length: float = 1.0  # YaRN's attention factor, which scales the cosines and sines

    def table(self, positions: Ints) -> Floats:
        """[row] -> [row, 2 * pairs]: the cosines, then the sines."""
        angles = np.outer(positions.astype(np.float32), np.array(self.frequencies, np.float32))
        table = np.hstack([f(angles, dtype=np.float64) for f in (np.cos, np.sin)])
        return np.asarray(table * self.length, np.float32)


@dataclass(frozen=True, eq=False)
class RelativeBias:
    """A learned number for each head, which is added to a score by the key's offset from the query."""

    table: Embedding  # [bucket, head]
    buckets: Ints  # for each offset from -n to n. The first and last hold for any further off


@dataclass(frozen=True)
class Alibi:
    """A fixed bias on each score: minus the head's slope, times the key's distance from the query."""

    slopes: tuple[float, ...]
    reach: int

    @lazy
    def table(self) -> Floats:
        """[offset, head], for each offset from -reach to reach."""
        distances = abs(np.arange(-self.reach, self.reach + 1))
        return np.outer(-distances, self.slopes).astype(np.float32)
