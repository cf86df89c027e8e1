"""A small table to be read, as plain text or in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import notebook
from .notebook import Shaded
from .text import sanitized


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Shaded]]  # text is set to the left, and a `Shaded` to the right

    @staticmethod
    def of(title: str, columns: Mapping[str, Iterable[Any]], **formats: str) -> "Table":
        """`formats` has one for each column of numbers. The first of those is tinted by its values."""
        cells: list[list[str | Shaded]] = []
        for name, column in columns.items():
            values = list(column)
            if name not in formats:
                cells.append([sanitized(str(value)) for value in values])
                continue
            peak = max((abs(value) for value in values if value == value), default=0)
            scale = 1 / peak if peak and name == next(iter(formats)) else 0
            cells.append([Shaded(format(value, formats[name]), value * scale) for value in values])
        return Table(title, list(columns), list(zip(*cells, strict=True)))

    def text(self) -> str:
        lines = [""] * (1 + len(self.rows))
        for name, *cells in zip(self.header, *self.rows, strict=True):
            texts = [name, *(cell.text if isinstance(cell, Shaded) else cell for cell in cells)]
            width, is_right = max(map(len, texts)), any(isinstance(c, Shaded) for c in cells)
            for number, text in enumerate(texts):
                gap = "" if not lines[number] else " " if is_right else "  "
                lines[number] += gap + (text.rjust(width) if is_right else text.ljust(width))
        return "\n".join([self.title, *map(str.rstrip, lines)]).strip("\n")

    def html(self) -> str:
        return notebook.table(*self)
