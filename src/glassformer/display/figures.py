"""Matplotlib figures of results. They need the `plot` extra."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..core.weights import Floats
from ..io.writing import replacing
from ..support.errors import InputError
from ..support.extras import require
from .tabular import Tabular

if TYPE_CHECKING:
    import matplotlib.axes
    from matplotlib.figure import Figure

Axes: TypeAlias = "matplotlib.axes.Axes"

BLUE, ORANGE = "#2563eb", "#d9660b"  # told apart with any kind of colour blindness
_MOST_TICKS = 40
_STYLE: Any = {
    "font.size": 13,
    "text.parse_math": False,  # a token may be a dollar sign
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlepad": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Drawing(ABC):
    def plot(self) -> "Figure":
        """A matplotlib figure."""
        with _styled():
            from matplotlib.figure import Figure

            figure = Figure(figsize=(10, 5.6), layout="constrained")
            self._draw(figure.add_subplot())
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the figure as .svg, .png or .pdf."""
        checked_figure_path(path)
        figure = self.plot()
        with _styled(), replacing(path) as partial:
            figure.savefig(partial, dpi=160)

    @abstractmethod
    def _draw(self, axes: Axes) -> None: ...


class Result(Tabular, Drawing):
    """The base of lens results, which convert to arrays, frames and figures."""

    values: Floats

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)


def checked_figure_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InputError(f"A figure's file name must end in .svg, .png or .pdf, unlike {path}.")
    require("matplotlib", "plot", "A figure")


def label_axis(axis: Any, name: str, labels: Sequence[str]) -> None:
    """Every label if there is room, and else evenly spaced ones."""
    step = -(-len(labels) // _MOST_TICKS)
    is_slanted = axis.axis_name == "x" and max(map(len, labels)) > 3
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    size = 12 if len(labels) <= 20 else 9
    axis.set_ticks(range(0, len(labels), step), labels[::step], fontsize=size, **slant)
    axis.set_tick_params(length=0)
    axis.set_label_text(name)


@contextmanager
def _styled() -> Iterator[None]:
    mpl = require("matplotlib", "plot", "A figure")
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the figure shows that by itself
        yield
