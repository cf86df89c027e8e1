"""Writes CSV and TSV. The csv module cannot quote the text "NA" and leave a missing value bare."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TextIO

from ...core.checks import listing
from ...core.errors import warn
from .formulas import is_formula
from .table import as_text, is_nan

_SHORT = 64  # characters, in a cell whose spelling is worth keeping
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")


def write(
    stream: TextIO,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    separator: str,
    decimal: str,
    exact: bool,
) -> None:
    speller = _Speller(separator, decimal, exact)
    # A word's values are repeated for each participant, and a float is slow to spell.
    remembered = lru_cache(1 << 17, typed=True)(speller.spell)
    # A spreadsheet that expects another separator would split there, and might find a formula.
    others = ";\t" if separator == "," else ",;\t".replace(separator, "")
    splits_to_formula = re.compile(rf"[{others}]\s*[-+=@]")
    guarded: set[int] = set()
    for row in chain([columns], rows):
        cells = [
            remembered(cell)
            if type(cell) in (float, int) or (type(cell) is str and len(cell) <= _SHORT)
            else speller.spell(cell)
            for cell in row
        ]
        line = separator.join(cells)
        if not exact and "'" in line:
            guarded.update(i for i, cell in enumerate(row) if speller.needs_guard(cell))
        if not exact and splits_to_formula.search(line):
            line = separator.join(speller.spell(cell, quote=True) for cell in row)
        stream.write(f"{line}\n" if line else '""\n')
    if guarded:
        names = listing([f"{columns[i][:60]!r}" for i in sorted(guarded)], "and")
        warn(
            f"Cells of {names} that a spreadsheet would run as formulas were written with an "
            "apostrophe before them, so they will not match your own in a join. --exact-csv writes "
            "them as they are."
        )


class _Speller:
    def __init__(self, separator: str, decimal: str, exact: bool) -> None:
        self._separator, self._decimal, self._exact = separator, decimal, exact
        self._special = re.compile(rf'["\r\n{re.escape(separator)}]')

    def needs_guard(self, cell: object) -> bool:
        return not self._exact and not isinstance(cell, float | int) and is_formula(as_text(cell))

    def spell(self, cell: object, quote: bool = False) -> str:
        if is_nan(cell):
            return "NA"
        text = as_text(cell)
        if isinstance(cell, float):
            text = text.replace("inf", "Inf") if math.isinf(cell) else text
            text = text.replace(".", self._decimal)
        elif self.needs_guard(cell):
            text = f"'{text}"
        if self._separator == " " and not _NUMBER.fullmatch(text):  # as R's read.table needs it
            return '"{}"'.format(text.replace('"', '\\"'))
        if quote or text == "NA" or self._special.search(text):
            return '"{}"'.format(text.replace('"', '""'))
        return text
