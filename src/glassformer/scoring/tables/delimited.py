"""CSV and TSV."""

import csv
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TextIO

from ...core.errors import InputError
from ...text.files import MOST_CHARACTERS, TextFile
from .grid import TOP_ROWS, filled, find_header, has_any, table_in
from .table import Row, Table, as_text

SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\ufffe"  # not a character, so a table of one column is never split
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_HARMLESS = re.compile(r"\s*([-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+]+|[=@]|)\s*")


@dataclass(frozen=True)
class _Dialect:
    separator: str
    has_quotes: bool = True
    is_spaced: bool = False  # a space follows each separator


def read(file: TextFile, names: Collection[str], separator: str | None) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    dialect = _dialect(file, names, separator)
    kind = "tsv" if dialect.separator == "\t" else "csv"
    return table_in(file.name, kind, partial(_rows, file, dialect), names)


def is_table(file: TextFile, names: Collection[str]) -> bool:
    """Whether a file of no known kind opens with a row of short names, one of which is sought."""
    first = next((line for line in file.lines() if line.strip()), "")
    separator = next((s for s in "\t;,|" if s in first), None)
    cells = first.strip("\n").replace('"', "").split(separator) if separator else []
    return has_any(Row(1, cells), names) and (separator == "\t" or " " not in first)


def _rows(file: TextFile, dialect: _Dialect, *, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        file.lines(),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE,
        skipinitialspace=dialect.is_spaced,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _QuotingError(
            f"{file.name}, line {line:,}: a quoted cell is not closed properly ({error}). In CSV, a "
            'text with quotation marks is written like "He said ""no"" twice".'
        ) from None


class _QuotingError(InputError):
    pass


def _dialect(file: TextFile, names: Collection[str], separator: str | None) -> _Dialect:
    def header_with(separator: str) -> Row:
        top = list(islice(_rows(file, _Dialect(separator), strict=False), TOP_ROWS))
        return find_header(top, names) or Row(1, [])

    def merit(separator: str) -> tuple[bool, int]:
        return has_any(headers[separator], names), len(headers[separator].cells)

    headers = {s: header_with(s) for s in separator or SEPARATORS}
    separator = max(headers, key=merit)
    header = headers[separator]
    if len(header.cells) < 2:
        dialect = _Dialect(_NO_SEPARATOR)
        return (
            dialect
            if _spanning_rows(file, dialect) is not None
            else replace(dialect, has_quotes=False)
        )
    is_spaced = all(cell.startswith(" ") for cell in header.cells[1:])
    dialect = _Dialect(separator, is_spaced=is_spaced)
    if separator != "\t":
        return dialect

    # Some programs quote the cells of a TSV file, and others take quotation marks for text.
    literal, spanning = replace(dialect, has_quotes=False), _spanning_rows(file, dialect)
    if spanning is None:
        return literal
    body = (row for row in _rows(file, literal) if row.line > header.line and filled(row))
    return literal if spanning and all(len(r.cells) == len(header.cells) for r in body) else dialect


def _spanning_rows(file: TextFile, dialect: _Dialect) -> int | None:
    """How many rows take several lines, or None if the file cannot be read with quotes."""
    with suppress(_QuotingError):
        return sum(any("\n" in cell for cell in row.cells) for row in _rows(file, dialect))
    return None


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
        needs_quotes = any(
            "\r" in c or (not exact and re.search(r"[;\t]\s*[-+=@]", c)) for c in cells
        )
        (quoter if needs_quotes else writer).writerow(cells)


def _spelled(cell: object) -> str:
    if isinstance(cell, float) and not math.isfinite(cell):
        return "NA" if math.isnan(cell) else "Inf" if cell > 0 else "-Inf"
    return as_text(cell)


def _defused(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text
