"""Boxes joined by lines, as SVG that needs no library to draw and fetches nothing."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple
from unicodedata import east_asian_width

import numpy as np

from ..io.writing import replacing
from ..support.errors import InputError
from .figures import BLUE, ORANGE
from .layout import lay_out
from .text import sanitized

INK, GREY = "#1c2330", "#5b6577"
CHARACTER = 7.3  # pixels, in the boxes' type
LINE = 15
_LEFT, _GAP, _ROW, _SWING = 78, 8, 48, 30  # pixels
_BOWS = (0, 25, -25, 50, -50, 80, -80, 120, -120, 170, -170)  # pixels, in order of preference


class Node(NamedTuple):
    """Lanes run from left to right, and depths upwards. `strength`, from -1 to 1, sets its colour."""

    lane: int
    depth: int
    lines: list[str]
    strength: float
    hint: str = ""


class Line(NamedTuple):
    source: int  # among the nodes
    target: int
    strength: float
    hint: str = ""


class _Box(NamedTuple):
    x: float  # of its centre
    y: float
    width: float
    height: float


class Graph:
    def __init__(
        self,
        title: str,
        notes: Sequence[str],
        nodes: Sequence[Node],
        lines: Sequence[Line],
        labels: Mapping[int, str],  # of depths
    ) -> None:
        self._title, self._notes, self._nodes, self._lines = title, notes, nodes, lines
        lanes, depths, places = lay_out([node[:2] for node in nodes])
        heights = [_ROW * (len(depths) - row - 0.5) for row in range(len(depths))]
        self._labels = {y: labels.get(depth, "") for depth, y in zip(depths, heights, strict=True)}
        self._width, columns = float(_LEFT), []
        for lane, abreast in lanes:
            widths = [_width_of(node.lines) for node in nodes if node.lane == lane]
            # Boxes above one another stand to the left and right in turn, so that lines pass between.
            pitch, swing = max(widths) + _GAP, _SWING if len(widths) > 3 else 0
            columns.append((self._width + abreast * pitch / 2 + swing, pitch, swing))
            self._width += abreast * pitch + 2 * swing
        self._boxes = []
        for node, (column, row, offset) in zip(nodes, places, strict=True):
            centre, pitch, swing = columns[column]
            x, height = centre + offset * pitch + (-1) ** row * swing, LINE * len(node.lines) + 8
            self._boxes.append(_Box(x, heights[row], _width_of(node.lines), height))

    def svg(self) -> str:
        note_widths = (6.3 * len(note) + 24 for note in self._notes)
        width = max(self._width, 9 * len(self._title) + 24, *note_widths)
        top = 40 + 17 * len(self._notes)
        grey = f'fill="{GREY}"'
        notes = (_text(12, 44 + 17 * i, note, grey) for i, note in enumerate(self._notes))
        labels = (_text(8, y + 4, text, grey) for y, text in self._labels.items())
        lines = map(self._line, sorted(self._lines, key=lambda line: abs(line.strength)))
        return (
            '<svg xmlns="http://www.w3.org/2000/svg" '
            f'viewBox="0 0 {width:.0f} {_ROW * len(self._labels) + top}" '
            f'width="{width:.0f}" style="max-width:100%" font-family="system-ui,sans-serif" '
            f'font-size="12" fill="{INK}" role="img"><rect width="100%" height="100%" fill="#fff"/>'
            + _text(12, 24, self._title, 'font-size="15" font-weight="600"')
            + f'{"".join(notes)}<g transform="translate(0 {top})">'
            + "".join([*labels, *lines, *map(_box, self._nodes, self._boxes)])
            + "</g></svg>"
        )

    def _line(self, line: Line) -> str:
        a, b = self._boxes[line.source], self._boxes[line.target]
        (x0, y0), *controls = self._route(a, b)
        path = f"M{x0:.0f} {y0:.0f}C" + " ".join(f"{x:.0f} {y:.0f}" for x, y in controls)
        size = abs(line.strength)
        return (
            f'<path d="{path}" fill="none" stroke="{_colour(line.strength)}" '
            f'stroke-width="{0.6 + 4 * size:.1f}" '
            f'stroke-opacity="{0.22 + 0.55 * size:.2f}"><title>{_safe(line.hint)}</title></path>'
        )

    def _route(self, a: _Box, b: _Box) -> np.ndarray:
        """A cubic curve that bows past other boxes, as a line behind a box seems to end in it."""
        start, end = a.y - a.height / 2, b.y + b.height / 2
        middle = (start + end) / 2
        routes = np.array(
            [
                [(a.x, start), (a.x + bow, middle), (b.x + bow, middle), (b.x, end)]
                for bow in _BOWS
                if not bow or 0 < min(a.x, b.x) + 0.75 * bow < self._width
            ]
        )
        t = np.linspace(0, 1, 60)[:, None]
        points = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]) @ routes
        others = [box for box in self._boxes if box not in (a, b)]
        centres = np.reshape([(box.x, box.y) for box in others], (-1, 2))
        reaches = np.reshape([(box.width / 2 + 2, box.height / 2) for box in others], (-1, 2))
        is_inside = (np.abs(points[:, :, None] - centres) < reaches).all(-1)  # [route, point, box]
        return np.asarray(routes[is_inside.any(1).sum(1).argmin()])


class Drawn(ABC):
    """A result that draws itself as a graph."""

    def svg(self) -> str:
        return self.graph().svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the graph as .svg."""
        if Path(path).suffix.lower() != ".svg":
            raise InputError(f"A graph's file name must end in .svg, unlike {path}.")
        with replacing(path) as partial:
            partial.write_text(self.svg(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="overflow:auto">{self.svg()}</div>'
        )

    @abstractmethod
    def graph(self) -> Graph: ...


def _width_of(lines: list[str]) -> float:
    """The width in pixels of a box that holds these lines."""
    wide = [sum(2 if east_asian_width(c) == "W" else 1 for c in line) for line in lines]
    return CHARACTER * max(wide) + 12


def _box(node: Node, box: _Box) -> str:
    left, top = box.x - box.width / 2, box.y - box.height / 2
    colour = _colour(node.strength)
    place = f'x="{left:.0f}" y="{top:.0f}" width="{box.width:.0f}" height="{box.height:.0f}" rx="5"'
    style = 'text-anchor="middle" font-family="ui-monospace,monospace"'
    texts = (_text(box.x, top + LINE * i + 1, line, style) for i, line in enumerate(node.lines, 1))
    return (
        f'<g><title>{_safe(node.hint)}</title><rect {place} fill="#fff"/><rect {place} fill="{colour}" '
        f'fill-opacity="{0.05 + 0.4 * abs(node.strength):.2f}" stroke="{colour}"/>'
        f"{''.join(texts)}</g>"
    )


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{_safe(text)}</text>'


def _safe(text: str) -> str:
    return escape(sanitized(text))


def _colour(strength: float) -> str:
    return BLUE if strength >= 0 else ORANGE
