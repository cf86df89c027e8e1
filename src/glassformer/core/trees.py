"""Walks a family's tree of weights."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import TypeVar, cast

from .weights import LazyTensor, Leaf, Linear, Loaded, Unembedding

Tree = TypeVar("Tree")


def branches(tree: object) -> dict[str, object]:
    if isinstance(tree, tuple):
        return {str(index): branch for index, branch in enumerate(tree)}
    return {f.name: getattr(tree, f.name) for f in fields(tree)} if is_dataclass(tree) else {}


def leaves(tree: object) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        for branch in branches(tree).values():
            yield from leaves(branch)


def stored_tensors(tree: object) -> Iterator[LazyTensor]:
    for leaf in leaves(tree):
        yield from filter(None, (leaf.weight, leaf.bias))


def factors(tensor: LazyTensor) -> tuple[LazyTensor, ...]:
    """The tensor itself, or those whose product it is."""
    return getattr(tensor, "factors", (tensor,))


def matrix_shapes(tree: object) -> Iterator[tuple[int, int]]:
    """The inputs and outputs of each weight that a pass multiplies by."""
    for leaf in leaves(tree):
        if isinstance(leaf, Linear):
            yield leaf.weight.shape[0], leaf.weight.shape[1]
        elif isinstance(leaf, Unembedding):
            yield leaf.weight.shape[1], leaf.weight.shape[0]


def flops_per_token(tree: object) -> int:
    """Two FLOPs for each matrix weight. The products inside attention are not counted."""
    return 2 * sum(inputs * outputs for inputs, outputs in matrix_shapes(tree))


def map_leaves(change: Callable[[Leaf], Leaf], tree: Tree) -> Tree:
    if isinstance(tree, Leaf):
        return cast("Tree", change(tree))
    if not any(leaves(tree)):
        return tree
    done = {name: map_leaves(change, branch) for name, branch in branches(tree).items()}
    return cast("Tree", tuple(done.values()) if isinstance(tree, tuple) else type(tree)(**done))


def load_leaves(load: Callable[[Leaf], Loaded], tree: Tree) -> Tree:
    """The same tree, with each leaf's `loaded` filled in."""
    return map_leaves(lambda leaf: replace(leaf, loaded=load(leaf)), tree)
