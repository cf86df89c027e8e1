"""Writes CSV and TSV. The csv module cannot quote the text "NA" and leave a missing value bare."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from ..support.checks import listing
from ..support.errors import warn
from .formulas import is_formula
from .layout import Layout, ScoredRow
from .table import Style, as_text, is_nan

_MAX_CACHED = 50_000
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")


def write(
    stream: TextIO, layout: Layout, rows: Iterable[ScoredRow], style: Style, exact: bool
) -> None:
    formatter = _CellFormatter(style.separator or ",", style.decimal, exact)
    stream.write(formatter.joined(layout.columns, 0) + "\n")
    own_picks, added_picks = layout.picks[: layout.own], layout.picks[layout.own :]
    every = list(range(layout.own))
    between = formatter.separator if own_picks else ""
    # In a long table, one list of values goes to every participant, and floats are slow to format.
    cache: dict[int, tuple[object, str]] = {}
    for row, added in rows:
        cached = cache.get(id(added))
        if cached is None:
            if len(cache) > _MAX_CACHED:
                cache.clear()
            cells = [*row.cells, *added]
            new = formatter.joined([cells[pick] for pick in added_picks], layout.own)
            cached = cache[id(added)] = added, new
        own = row.cells
        if own_picks != every or len(own) != len(every):
            cells = [*row.cells, *added]
            own = [cells[pick] for pick in own_picks]
        stream.write(f"{formatter.joined(own, 0)}{between}{cached[1]}\n")
    if formatter.guarded:
        names = listing([f"{layout.columns[i][:60]!r}" for i in sorted(formatter.guarded)], "and")
        warn(
            f"Cells of {names} that a spreadsheet would run as formulas were written with an "
            "apostrophe before them, so they will not match your own in a join. --exact-csv writes "
            "them as they are."
        )


class _CellFormatter:
    def __init__(self, separator: str, decimal: str, exact: bool) -> None:
        self.separator, self._decimal, self._exact = separator, decimal, exact
        self.guarded: set[int] = set()  # the columns in which a cell got an apostrophe
        self._needs_quotes = re.compile(rf'["\r\n{re.escape(separator)}]')
        self._needs_care = re.compile(rf'[-+=@"\t\r\n{re.escape(separator)}]')
        # A spreadsheet that expects another separator would split there, and might find a formula.
        others = ";\t" if separator == "," else ",;\t".replace(separator, "")
        self._splits_to_formula = re.compile(rf"[{others}]\s*[-+=@]")

    def joined(self, cells: Sequence[Any], first_column: int) -> str:
        if self._are_plain(cells):
            return self.separator.join(cells)
        columns = range(first_column, first_column + len(cells))
        line = self.separator.join(map(self._format, cells, columns))
        if self._exact or not self._splits_to_formula.search(line):
            return line
        return self.separator.join(map(self._format, cells, columns, [True] * len(cells)))

    def _are_plain(self, cells: Sequence[Any]) -> bool:
        """Whether all are text that needs no quoting or escaping, as in most rows."""
        try:
            text = "".join(cells)
        except TypeError:
            return False
        return not (self._needs_care.search(text) or "NA" in cells or self.separator == " ")

    def _format(self, cell: object, column: int, quote: bool = False) -> str:
        if is_nan(cell):
            return "NA"
        text = as_text(cell)
        if isinstance(cell, float):
            text = text.replace("inf", "Inf") if math.isinf(cell) else text
            text = text.replace(".", self._decimal)
        elif not self._exact and is_formula(text):
            text = f"'{text}"
            self.guarded.add(column)
        if self.separator == " " and not _NUMBER.fullmatch(text):  # as R's read.table needs it
            return '"{}"'.format(text.replace('"', '\\"'))
        if quote or text == "NA" or self._needs_quotes.search(text):
            return '"{}"'.format(text.replace('"', '""'))
        return text
