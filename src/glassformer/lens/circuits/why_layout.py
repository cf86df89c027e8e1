"""Where an explanation's parts stand: in a lane for each position, at a depth for each sublayer.

The notebook's graph and the explorer's page each scale this to their own pixels.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .components import Component


class Layout(NamedTuple):
    lanes: list[tuple[int, int]]  # each position, with the most parts that stand side by side in it
    depths: list[int]  # twice the block's number for its heads, and one more for its MLP
    places: list[
        tuple[int, int, float]
    ]  # each part's lane, depth, and offset from the lane's middle


def lay_out(parts: Sequence[Component], positions: Iterable[int]) -> Layout:
    """There are lanes for these positions, and for those where a part stands or reads."""
    piles = defaultdict[tuple[int, int], list[int]](list)
    for number, part in enumerate(parts):
        piles[part.pos, 2 * part.layer + (part.kind != "head")].append(number)
    ends = (end for part in parts for end in (part.pos, part.source) if end is not None)
    widths = dict.fromkeys(sorted({*positions, *ends}), 1)
    depths, places = sorted({depth for _, depth in piles}), {}
    for (pos, depth), pile in piles.items():
        widths[pos] = max(widths[pos], len(pile))
        for rank, number in enumerate(pile):
            places[number] = (
                list(widths).index(pos),
                depths.index(depth),
                rank - (len(pile) - 1) / 2,
            )
    return Layout(list(widths.items()), depths, [places[number] for number in sorted(places)])
