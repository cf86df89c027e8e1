"""A labelled table of numbers, shown as a heat map."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.weights import Floats
from ..support import checks
from ..support.lazy import lazy
from . import notebook
from .figures import BLUE, ORANGE, Axes, Result, label_axis
from .table import Table

_MOST_SHOWN = 64  # rows or columns, as text or HTML


class Cell(NamedTuple):
    row: int
    column: int
    value: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Grid(Result):
    """`values` is [row, column], or [row] when there is one column."""

    values: Floats
    title: str
    quantity: str  # what the values are
    row_axis: str
    rows: list[str]
    column_axis: str
    columns: list[str]
    centre: float | None = None  # the value that means no effect; None for values from 0 to 1
    _NOTABLE = 0.15  # the strength above which a cell of a figure carries its text

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def top(self, count: int = 5) -> list[Cell]:
        """The cells furthest from `centre`, or else the largest."""
        table = self._matrix
        order = np.argsort(-np.abs(table - (self.centre or 0)), axis=None, kind="stable")
        places = (divmod(int(i), table.shape[1]) for i in order[: checks.whole("count", count, 0)])
        return [Cell(row, column, float(table[row, column])) for row, column in places]

    def _columns(self) -> dict[str, Any]:
        rows, columns = np.indices(self._matrix.shape).reshape(2, -1)
        named = _axis(self.row_axis, self.rows, rows)
        if self.column_axis:
            named |= _axis(self.column_axis, self.columns, columns)
        return named | {"value": self.values.ravel()}

    @property
    def _matrix(self) -> Floats:
        return self.values.reshape(len(self.rows), len(self.columns))

    @lazy
    def _spread(self) -> float:
        if self.centre is None:
            return 1.0
        distances = np.abs(self.values - self.centre)
        return float(distances[np.isfinite(distances)].max(initial=0)) or 1.0

    def _text(self, row: int, column: int) -> str:
        is_faint = self.centre == 0 and self._spread < 0.01  # then two decimals would show nothing
        return format(self._matrix[row, column], ".1e" if is_faint else ".2f")

    def _table(self) -> Table:
        strengths = (self._matrix[:_MOST_SHOWN, :_MOST_SHOWN] - (self.centre or 0)) / self._spread
        rows = [[notebook.Shaded(label, 0)] for label in self.rows[:_MOST_SHOWN]]
        for (row, column), strength in np.ndenumerate(strengths):
            hint = f"{self._matrix[row, column]:.4f}"
            rows[row].append(notebook.Shaded(self._text(row, column), float(strength), hint))
        cut = f" (the first {_MOST_SHOWN})" if strengths.size < self.values.size else ""
        corner = " \\ ".join(filter(None, [self.row_axis, self.column_axis]))
        return Table(
            f"{self.title}: {self.quantity}{cut}", [corner, *self.columns[:_MOST_SHOWN]], rows
        )

    def _draw(self, axes: Axes) -> None:
        from matplotlib.colors import LinearSegmentedColormap

        centre, spread = self.centre or 0, self._spread
        is_signed = self.centre is not None
        scale = [ORANGE, "#f7f8fa", BLUE] if is_signed else ["#f7f8fa", BLUE]
        colours = LinearSegmentedColormap.from_list("", scale)
        limits = (centre - spread if is_signed else centre, centre + spread)
        image = axes.imshow(
            self._matrix, colours, aspect="auto", interpolation="nearest", clim=limits
        )
        axes.figure.colorbar(image, label=self.quantity, pad=0.02).ax.set_frame_on(False)
        axes.set(title=self.title, frame_on=False)
        label_axis(axes.xaxis, self.column_axis, self.columns)
        label_axis(axes.yaxis, self.row_axis, self.rows)
        if len(self.columns) <= 20 and len(self.rows) <= 26:
            for (row, column), value in np.ndenumerate(self._matrix):
                strength = abs(float(value) - centre) / spread
                if strength > self._NOTABLE:
                    text = self._text(row, column)
                    colour = "white" if strength > 0.65 else "#1c2330"
                    size = min(11, 800 / len(self.columns) / max(len(text), 1))
                    axes.text(column, row, text, ha="center", va="center", color=colour, size=size)


def _axis(name: str, labels: list[str], places: np.ndarray) -> dict[str, Any]:
    """A frame's columns for one axis. Tokens repeat, so they come with their positions."""
    name, own = name.replace(" ", "_"), [labels[place] for place in places]
    if name in ("layer", "head", "neuron", "feature"):
        return {name: list(map(int, own))}
    if name in ("query", "key"):
        return {name: places, f"{name}_token": own}
    if name in ("position", "token"):
        return {"position": places, "token": own}
    return {name: own}


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(count)]
