"""Reads CSV and TSV, as spreadsheets and R save them."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import mode
from typing import Any

from ..io.text_files import MOST_CHARACTERS, TextFile
from ..support.errors import InputError
from .dialects import NO_SEPARATOR, Dialect, find_dialect, records, which_are_quoted
from .formulas import unguarded
from .grid import TOP_ROWS, table_in
from .options import ReadingOptions
from .table import Row, Style, Table

_ROWS_FOR_DECIMALS = 10_000
_NUMBER = re.compile(r"[-+]?\d+([.,' \xa0]\d{3})*?((?P<mark>[.,])\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_MISSING = re.compile(r"\W*|#.*|n[/.]?a[n.]?|null|none", re.IGNORECASE)  # as in -, #NV and n/a


def read(
    file: TextFile, names: Collection[str], separator: str | None, options: ReadingOptions
) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    has_header, keep_na = options.get("header", True), options.get("keep_na")
    dialect, header = find_dialect(file, names, separator, options.get("quotes"), has_header)
    has_row_names = has_header and _has_row_names(file, dialect, header)

    def grid() -> Iterator[Row]:
        new_row = partial(tuple.__new__, Row)  # Row(...) itself would be a tenth of a row's time
        for line, texts, written in records(file, dialect):
            cells: list[Any] = texts
            if "NA" in texts and not keep_na and not (has_header and line == header.line):
                marked = zip(texts, which_are_quoted(written, texts, dialect), strict=True)
                cells = [math.nan if c == "NA" and not is_quoted else c for c, is_quoted in marked]
            if "'" in written and not options.get("exact_csv"):
                cells = [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]
            if has_row_names and texts == header.cells:
                cells = ["", *cells]
            yield new_row((line, cells))

    kind = "tsv" if dialect.separator in "\t " else "csv"
    table = table_in(file.name, kind, grid, names, has_header)
    found = None if dialect.separator == NO_SEPARATOR else dialect.separator
    return replace(table, style=Style(found, _decimal_mark(table, dialect.separator)))


def _has_row_names(file: TextFile, dialect: Dialect, header: Row) -> bool:
    """R's write.table puts a name before each row, and nothing above those in the header."""
    top = list(islice(records(file, dialect), TOP_ROWS))
    body = [(cells, written) for line, cells, written in top if line > header.line and any(cells)]
    if not body or any(len(cells) != len(header.cells) + 1 for cells, _ in body):
        return False
    if len({cells[0] for cells, _ in body}) < len(body):
        return False
    fills_last = any(cells[-1] for cells, _ in body)  # or else each row may end in a separator
    flags = [which_are_quoted(written, cells, dialect) for cells, written in body]
    is_header_quoted = any(w.startswith('"') for line, _, w in top if line == header.line)
    if not (is_header_quoted and all(row[0] for row in flags)):
        return fills_last and dialect.separator == "\t"  # a comma too many may be in a text
    if fills_last or any(not all(row[:-1]) for row in flags):
        return True
    raise InputError(
        f"{file.name} has one more cell in each row than in its header. The first may be R's row "
        "names, or the last may be spare. Save it with row.names = FALSE, or name every column."
    )


def _decimal_mark(table: Table, separator: str) -> str:
    """A comma, if some column of numbers has decimal commas and none has decimal points."""
    if separator in (",", NO_SEPARATOR):
        return "."
    rows = [row.cells for row in islice(table.rows(), _ROWS_FOR_DECIMALS)]
    marks = {_mark_of(column, separator) for column in zip(*rows, strict=True)}
    return "," if "," in marks and "." not in marks else "."


def _mark_of(column: Iterable[object], separator: str) -> str | None:
    """The decimal mark of most of a column's numbers. A few odd cells do not change it."""
    cells = {cell.strip() for cell in column if isinstance(cell, str)}
    cells = {cell for cell in cells if not _MISSING.fullmatch(cell)}
    numbers = [found for cell in cells if (found := _NUMBER.fullmatch(cell))]
    marked = [number for number in numbers if number["mark"]]
    if not marked or 2 * len(numbers) < len(cells):
        return None
    clear = [number["mark"] for number in marked if not _THOUSANDS.fullmatch(number[0])]
    if not clear and separator != ";" and marked[0]["mark"] == ",":
        return None  # 1,250 is more likely a thousand and more
    return mode(clear or sorted(number["mark"] for number in marked))
