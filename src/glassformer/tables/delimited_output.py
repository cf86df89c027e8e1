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

_MOST_REMEMBERED = 50_000
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")


def write(
    stream: TextIO, layout: Layout, rows: Iterable[ScoredRow], style: Style, exact: bool
) -> None:
    speller = _Speller(style.separator or ",", style.decimal, exact)
    stream.write(speller.joined(layout.columns, 0) + "\n")
    own_picks, added_picks = layout.picks[: layout.own], layout.picks[layout.own :]
    every = list(range(layout.own))
    between = speller.separator if own_picks else ""
    # In a long table, one list of values goes to every participant, and floats are slow to spell.
    spelled: dict[int, tuple[object, str]] = {}
    for row, added in rows:
        known = spelled.get(id(added))
        if known is None:
            if len(spelled) > _MOST_REMEMBERED:
                spelled.clear()
            cells = [*row.cells, *added]
            new = speller.joined([cells[pick] for pick in added_picks], layout.own)
            known = spelled[id(added)] = added, new
        own = row.cells
        if own_picks != every or len(own) != len(every):
            cells = [*row.cells, *added]
            own = [cells[pick] for pick in own_picks]
        stream.write(f"{speller.joined(own, 0)}{between}{known[1]}\n")
    if speller.guarded:
        names = listing([f"{layout.columns[i][:60]!r}" for i in sorted(speller.guarded)], "and")
        warn(
            f"Cells of {names} that a spreadsheet would run as formulas were written with an "
            "apostrophe before them, so they will not match your own in a join. --exact-csv writes "
            "them as they are."
        )


class _Speller:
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
        line = self.separator.join(map(self._spell, cells, columns))
        if self._exact or not self._splits_to_formula.search(line):
            return line
        return self.separator.join(map(self._spell, cells, columns, [True] * len(cells)))

    def _are_plain(self, cells: Sequence[Any]) -> bool:
        """Whether all are text that stands as it is, as in most rows."""
        try:
            text = "".join(cells)
        except TypeError:
            return False
        return not (self._needs_care.search(text) or "NA" in cells or self.separator == " ")

    def _spell(self, cell: object, column: int, quote: bool = False) -> str:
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
