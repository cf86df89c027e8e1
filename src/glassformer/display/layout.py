"""Where a graph's nodes stand, by lane and depth. Each picture scales this to its own pixels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    lanes: list[tuple[int, int]]  # each lane's number, with the most nodes that stand abreast in it
    depths: list[int]
    places: list[tuple[int, int, float]]  # a node's index in those two, and its offset in the lane


def lay_out(cells: Sequence[tuple[int, int]], more_lanes: Iterable[int] = ()) -> Layout:
    """`cells` has each node's lane and depth. Nodes that share both stand side by side."""
    piles, seen = Counter(cells), Counter[tuple[int, int]]()
    abreast = dict.fromkeys(sorted({*more_lanes, *(lane for lane, _ in cells)}), 1)
    depths, places = sorted({depth for _, depth in cells}), []
    for lane, depth in cells:
        abreast[lane] = max(abreast[lane], piles[lane, depth])
        offset = seen[lane, depth] - (piles[lane, depth] - 1) / 2
        places.append((list(abreast).index(lane), depths.index(depth), offset))
        seen[lane, depth] += 1
    return Layout(list(abreast.items()), depths, places)
