"""A set of edges, with how much of the model's behaviour they carry."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...support.frames import Tabular
from ..display.graph import Box, Drawn, Graph, Line, width_of

_MOST_DRAWN = 150  # edges
_LEFT, _COLUMN, _ROW = 20, 76, 40  # pixels


class Edge(NamedTuple):
    source: str  # "embed", "head 9.9" or "mlp 3"
    target: str  # "head 9.9 q", "mlp 3" or "logits"
    score: float  # an estimate


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(Drawn, Tabular):
    """`metric` is measured, by a run in which every other edge carries its corrupt value."""

    edges: list[Edge]
    metric: float
    faithfulness: float  # the same, from 0 for the corrupt runs to 1 for the clean ones

    def __len__(self) -> int:
        return len(self.edges)

    def __repr__(self) -> str:
        lines = [f"{e.score:+8.3f}  {e.source} to {e.target}" for e in self.edges[:10]]
        return "\n".join([f"{self._title} The largest estimates:", *lines])

    def graph(self) -> Graph:
        drawn = self.edges[:_MOST_DRAWN]
        ends = [(edge.source, " ".join(edge.target.split()[:2])) for edge in drawn]
        weights = defaultdict[str, float](float)  # what each part sends on
        for edge, (source, target) in zip(drawn, ends, strict=True):
            weights[source] += edge.score
            weights[target] += edge.score if target == "logits" else 0
        levels = defaultdict[tuple[float, bool], list[str]](list)
        for name in sorted(weights, key=lambda name: (len(name), name)):
            levels[_level(name)].append(name)
        width = _LEFT + _COLUMN * max([9, *(len(names) + 1 for names in levels.values())])
        cut = f"The {len(drawn)} largest are drawn. " if len(drawn) < len(self) else ""
        notes = [
            f"{cut}9.6 is head 6 of block 9.",
            "Lines are estimates: blue helps the metric, and orange holds it back.",
        ]
        result = Graph(self._title, notes, width, _ROW * len(levels))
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

    @property
    def _title(self) -> str:
        return f"{len(self):,} edges, with a measured faithfulness of {self.faithfulness:.2f}."

    def _columns(self) -> dict[str, Any]:
        return {name: [getattr(edge, name) for edge in self.edges] for name in Edge._fields}


def _level(name: str) -> tuple[float, bool]:
    if " " not in name:
        return (-1 if name == "embed" else float("inf")), False
    kind, number = name.split()
    return int(number.partition(".")[0]), kind == "mlp"
