"""A circuit as a table, and as a graph with the embedding at the bottom and the logits at the top."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence

from ...display.graph import Graph, Line, Node
from ...display.table import Table
from ...display.tabular import columns_of
from .computation_graph import Edge

_MOST_DRAWN = 150  # edges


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
    cut = f"The {len(drawn)} largest are drawn. " if len(drawn) < len(edges) else ""
    notes = [
        f"{cut}9.6 is head 6 of block 9.",
        "Lines are estimates: blue helps the metric, and orange holds it back.",
    ]
    peak = max(map(abs, weights.values()), default=0) or 1
    names = sorted(weights, key=lambda name: (len(name), name))
    nodes = [Node(*_cell(n), [n.removeprefix("head ")], weights[n] / peak, n) for n in names]
    lines = []
    for edge, (source, target) in zip(drawn, ends, strict=True):
        strength = edge.score / (abs(drawn[0].score) or 1)
        hint = f"{edge.source} to {edge.target}: {edge.score:+.3f}"
        lines.append(Line(names.index(source), names.index(target), strength, hint))
    return Graph(title, notes, nodes, lines, {})


def _cell(name: str) -> tuple[int, int]:
    """MLPs have a lane at the side, so that lines between heads do not run behind them."""
    if " " not in name:
        return 1, -1 if name == "embed" else sys.maxsize
    kind, number = name.split()
    return int(kind == "head"), 2 * int(number.partition(".")[0]) + (kind == "mlp")
