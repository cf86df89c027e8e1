"""A circuit as a table, and as a graph with the embedding at the bottom and the logits at the top."""

import math
from collections import defaultdict
from collections.abc import Sequence

from ...display.graph import Box, Graph, Line, width_of
from ...display.table import Table
from ...display.tabular import columns_of
from .computation_graph import Edge

_MOST_DRAWN = 150  # edges
_LEFT, _COLUMN, _ROW = 20, 76, 40  # pixels


def largest_edges(title: str, edges: Sequence[Edge]) -> Table:
    columns = columns_of(edges[:10], ("score", "source", "target")) if edges else {}
    return Table.of(f"{title} The largest estimates:" if edges else title, columns, score="+.3f")


def circuit_graph(title: str, edges: Sequence[Edge]) -> Graph:
    # Edges that were chosen by hand have no scores, and are drawn alike.
    drawn = [
        edge._replace(score=1.0) if math.isnan(edge.score) else edge for edge in edges[:_MOST_DRAWN]
    ]
    ends = [(edge.source, " ".join(edge.target.split()[:2])) for edge in drawn]
    weights = defaultdict[str, float](float)  # what each part sends on
    for edge, (source, target) in zip(drawn, ends, strict=True):
        weights[source] += edge.score
        weights[target] += edge.score if target == "logits" else 0
    levels = defaultdict[tuple[float, bool], list[str]](list)
    for name in sorted(weights, key=lambda name: (len(name), name)):
        levels[_level(name)].append(name)
    width = _LEFT + _COLUMN * max([9, *(len(names) + 1 for names in levels.values())])
    cut = f"The {len(drawn)} largest are drawn. " if len(drawn) < len(edges) else ""
    notes = [
        f"{cut}9.6 is head 6 of block 9.",
        "Lines are estimates: blue helps the metric, and orange holds it back.",
    ]
    result = Graph(title, notes, width, _ROW * len(levels))
    peak = max(map(abs, weights.values()), default=0) or 1
    numbers: dict[str, int] = {}
    for row, level in enumerate(sorted(levels, reverse=True)):
        names, y = levels[level], _ROW * (row + 0.5)
        for column, name in enumerate(names, 1):
            share = (column + 0.3 * (row % 2)) / (len(names) + 1)
            if name.startswith("mlp"):
                share = 0.04  # at the side, so that lines between heads do not run behind it
            text = [name.removeprefix("head ")]
            numbers[name] = len(result.boxes)
            x = _LEFT + (width - _LEFT) * share
            result.boxes.append(Box(x, y, width_of(text), text, weights[name] / peak, name))
    for edge, (source, target) in zip(drawn, ends, strict=True):
        strength = edge.score / (abs(drawn[0].score) or 1)
        hint = f"{edge.source} to {edge.target}: {edge.score:+.3f}"
        result.lines.append(Line(numbers[source], numbers[target], strength, hint))
    return result


def _level(name: str) -> tuple[float, bool]:
    if " " not in name:
        return (-1 if name == "embed" else float("inf")), False
    kind, number = name.split()
    return int(number.partition(".")[0]), kind == "mlp"
