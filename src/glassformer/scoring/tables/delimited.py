"""CSV and TSV."""

import csv
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, TextIO

from ...text.files import MOST_CHARACTERS, TextFile
from .dialects import find_dialect, split_rows
from .grid import table_in
from .table import Table, as_text

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_HARMLESS = re.compile(r"\s*([-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+]+|[=@]|)\s*")


def read(
    file: TextFile, names: Collection[str], separator: str | None, quotes: bool | None
) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    dialect = find_dialect(file, names, separator, quotes)
    kind = "tsv" if dialect.separator == "\t" else "csv"
    return table_in(file.name, kind, partial(split_rows, file, dialect), names)


def write(
    stream: TextIO,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    separator: str,
    exact: bool,
) -> None:
    spell: Callable[[Any], str] = _spelled if exact else lambda cell: _defused(_spelled(cell))
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    quoter = csv.writer(stream, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(map(spell, columns))
    for row in rows:
        cells = list(map(spell, row))
        # A spreadsheet set to semicolons would split there, and might find a formula after one.
        is_risky = not exact and any(re.search(r"[;\t]\s*[-+=@]", cell) for cell in cells)
        needs_quotes = is_risky or any("\r" in cell for cell in cells)
        (quoter if needs_quotes else writer).writerow(cells)


def _spelled(cell: object) -> str:
    if isinstance(cell, float) and not math.isfinite(cell):
        return "NA" if math.isnan(cell) else "Inf" if cell > 0 else "-Inf"
    return as_text(cell)


def _defused(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text
