"""Names for a tree's weights, which are TransformerLens's where it has one."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

import numpy as np

from ..support.checks import listing
from ..support.errors import MissingNameError
from .trees import branches
from .weights import Embedding, Floats, LazyTensor, Leaf, Norm, Unembedding, Vector

_TABLES = {"embed": "W_E", "pos_embed": "W_pos", "logit_bias": "b_U"}


class Named(NamedTuple):
    """A stored tensor, or the part of it that `view` takes."""

    stored: LazyTensor
    view: Callable[[Floats], Floats] = np.asarray


def named_weights(tree: object, path: str = "") -> dict[str, Named]:
    """A weight is named for its place in the tree, unless its layer names its own."""
    if isinstance(tree, Unembedding):
        return {"W_U": Named(tree.weight, np.transpose)}
    if isinstance(tree, Embedding | Vector):
        return {_TABLES.get(path, path): Named(tree.weight)}
    if isinstance(tree, Leaf):
        parts = {"w" if isinstance(tree, Norm) else "W": tree.weight, "b": tree.bias}
        return {f"{path}.{name}": Named(stored) for name, stored in parts.items() if stored}
    named: dict[str, Named] = {}
    if hasattr(tree, "named_weights"):
        named = {f"{path}.{name}": weight for name, weight in tree.named_weights().items()}
    taken = {id(weight.stored) for weight in named.values()}
    for name, branch in branches(tree).items():
        if not (isinstance(branch, Leaf) and id(branch.weight) in taken):
            named |= named_weights(branch, f"{path}.{name}".lstrip("."))
    return named


def split_outputs(fused: Leaf, shares: Mapping[str, int], d_head: int = 0) -> dict[str, Named]:
    """W_name and b_name for each share of a fused map's outputs; with `d_head`, head by head."""

    def view(start: int, stop: int, whole: Floats) -> Floats:
        part = whole[..., start:stop]
        return np.moveaxis(part.reshape(*part.shape[:-1], -1, d_head), -2, 0) if d_head else part

    named, start = {}, 0
    for name, share in shares.items():
        stop = start + share * fused.weight.shape[-1] // sum(shares.values())
        named[f"W_{name}"] = Named(fused.weight, partial(view, start, stop))
        if fused.bias:
            named[f"b_{name}"] = Named(fused.bias, partial(view, start, stop))
        start = stop
    return named


class NamedWeights(Mapping[str, Floats]):
    """Names and axes are TransformerLens's. Each lookup reads float32 values from disk, read-only."""

    def __init__(self, weights: Mapping[str, Named]) -> None:
        self._weights = weights

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            near = get_close_matches(str(name)[:100], self._weights, n=3, cutoff=0.3) or ["W_E"]
            raise MissingNameError(
                f"There is no weight {name!r}. Did you mean {listing([repr(n) for n in near])}? "
                "list(model.weights) has them all."
            )
        stored, view = self._weights[name]
        whole = stored.read()
        part = view(whole)
        part = part if part.size == whole.size else part.copy()
        part.flags.writeable = False  # a change would not reach the model
        return part

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<{len(self)} weights: {', '.join(list(self)[:6])}, ...>"
