"""What a family's file provides, as types that mypy holds it to."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar, cast

from ..core.config import Config, Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Embedding, Norm, Tensors, Unembedding
from .layers import Attention, Mlp


class Block(Protocol):
    @property
    def ln1(self) -> Norm | None: ...
    @property
    def attn(self) -> Attention: ...
    @property
    def mlp(self) -> Mlp: ...


class Weights(Protocol):
    @property
    def embed(self) -> Embedding: ...
    @property
    def blocks(self) -> Sequence[Block]: ...
    @property
    def unembed(self) -> Unembedding: ...


C = TypeVar("C", bound=Config)
W = TypeVar("W", bound=Weights)


class Family(Protocol[C, W]):
    """An encoder-decoder's steps are its decoder's, and its file also has `encode(w, run)`.

    A file may have an `INT8_WARNING`, which is shown when it is loaded at that precision.
    """

    @property
    def START_AND_END_IDS(self) -> tuple[int | None, int | None]:  # noqa: N802 (a constant)
        """For a config that names none."""

    def read_config(self, settings: Settings) -> C: ...

    def read_weights(self, config: C, tensors: Tensors) -> W: ...

    def embed(self, w: W, run: Run) -> Array: ...

    def block(self, x: Array, w: Any, run: Run) -> Array: ...

    def unembed(self, x: Array, w: Any, run: Run) -> Array: ...


def checked(family: Family[C, W]) -> Family[Config, Weights]:
    """Has mypy check a family against the protocol, then erases its own types."""
    return family  # type: ignore[return-value]


def relative(
    family: Family[C, W],
    read_config: Callable[[Settings], C],
    start_and_end_ids: tuple[int | None, int | None],
) -> Family[Config, Weights]:
    """A family whose only difference from another is in how its config is read."""
    own = {"read_config": read_config, "START_AND_END_IDS": start_and_end_ids}
    return cast("Family[Config, Weights]", SimpleNamespace(**vars(family) | own))
