"""Works out how a delimited file was saved: its separator, and what its quotation marks mean."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from ...core.errors import InputError
from ...text.files import TextFile
from .grid import TOP_ROWS, find_header, has_any
from .table import Row

SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\ufffe"  # not a character, so a table of one column is never split


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_quotes: bool = True
    is_spaced: bool = False  # a space follows each separator


def is_table(file: TextFile, names: Collection[str]) -> bool:
    """Whether a file of no known kind has even columns of tabs, or a header with one of the names."""
    lines = list(islice((line.rstrip("\n") for line in file.lines() if line.strip()), 20))
    if (
        len(lines) > 1
        and len({line.count("\t") for line in lines}) == 1
        and "\t" in lines[0].strip()
    ):
        return True
    return any(
        has_any(Row(1, line.replace('"', "").split(separator)), names)
        for line, following in pairwise(lines[:6])
        for separator in SEPARATORS
        if separator in line and separator in following and f"{separator} " not in line
    )


def split_rows(file: TextFile, dialect: Dialect, *, strict: bool = True) -> Iterator[Row]:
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
            'text with quotation marks is written like "He said ""no"" twice". '
            "If they are all text, use --no-quotes."
        ) from None


class _QuotingError(InputError):
    pass


def find_dialect(
    file: TextFile, names: Collection[str], separator: str | None, quotes: bool | None
) -> Dialect:
    def header_with(separator: str) -> Row:
        top = list(islice(split_rows(file, Dialect(separator), strict=False), TOP_ROWS))
        return find_header(top, names) or Row(1, [])

    def merit(separator: str) -> tuple[bool, int]:
        return has_any(headers[separator], names), len(headers[separator].cells)

    headers = {s: header_with(s) for s in separator or SEPARATORS}
    separator = max(headers, key=merit)
    header = headers[separator]
    is_spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    quoted = Dialect(separator if len(header.cells) > 1 else _NO_SEPARATOR, is_spaced=is_spaced)
    has_quotes = _has_quotes(file, quoted, header) if quotes is None else quotes
    return replace(quoted, has_quotes=has_quotes)


def _has_quotes(file: TextFile, quoted: Dialect, header: Row) -> bool:
    """Some programs quote a TSV file's cells, and to others quotation marks are text."""
    is_csv = quoted.separator in ",;|"
    literal = replace(quoted, has_quotes=False)
    spanning, is_needed, swallows_cells = None, False, False
    try:
        for line, cells in split_rows(file, quoted):
            spanning = spanning or (line if any("\n" in cell for cell in cells) else None)
            swallows_cells |= any(quoted.separator in cell.partition("\n")[2] for cell in cells)
            is_needed = is_needed or any(re.search('["\n\t]', cell) for cell in cells)
    except _QuotingError:
        return is_csv  # where it is a fault to report
    if len(header.cells) < 2:
        return True
    is_even, fewest = True, len(header.cells) if is_csv else 2
    for line, cells in split_rows(file, literal):
        is_even &= line <= header.line or not cells or fewest <= len(cells) <= len(header.cells)
        is_needed |= any(c.startswith('"') and (line == header.line or "," in c) for c in cells)
    if spanning and is_even and swallows_cells:  # each line is a row too, if the marks are text
        raise InputError(
            f"{file.name}, line {spanning:,}: a quotation mark may be text, or may open a cell of "
            "several lines. Say which: --no-quotes for text, --quotes for a cell."
        )
    return is_csv or is_needed
