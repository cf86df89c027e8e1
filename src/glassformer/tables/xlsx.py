"""Excel workbooks, on openpyxl."""

import math
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from ..support.checks import listing
from ..support.errors import InputError, warn
from ..support.extras import require
from .grid import table_in
from .table import ABSENT, Row, Style, Table, as_text

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_576, 16_384, 32_767  # Excel's limits
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # in XML


# Numbers that a sheet shows in another form, such as 50% for 0.5, and which are therefore no text.
_FORMATTED = {kind: type("Formatted", (kind,), {}) for kind in (int, float)}


def check_installed() -> Any:
    return require("openpyxl", "xlsx", "An xlsx file")


def read(
    path: Path, name: str, names: Collection[str], sheet: str | None, has_header: bool
) -> Table:
    with _workbook(path, name) as book:
        titles = [page.title for page in book.worksheets if page.sheet_state == "visible"]
    if sheet is not None and sheet not in titles:
        choices = listing([repr(title) for title in titles], "and")
        raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are {choices}.")
    if sheet is None and len(titles) > 1:
        warn(f"{name} has {len(titles)} sheets. Only {titles[0]!r} is read; --sheet picks another.")

    def grid() -> Iterator[Row]:
        with _workbook(path, name) as book:
            page = book[sheet or titles[0]]
            page.reset_dimensions()  # some programs record wrong ones
            for line, cells in enumerate(page.iter_rows(), 1):
                yield Row(line, list(map(_value, cells)))

    return table_in(name, "xlsx", grid, names, has_header)


@contextmanager
def _workbook(path: Path, name: str) -> Iterator[Any]:
    """Its sheets are parsed as they are read, so a failure in the block is the file's too."""
    openpyxl = check_installed()
    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield book
    except Exception as error:  # a damaged archive can raise anything
        raise InputError(
            f"{name} cannot be read as an xlsx workbook ({error}). Save it again, or as CSV."
        ) from None


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return f"{value:0{len(cell.number_format)}}"  # an id that is shown as 007
    if type(value) in _FORMATTED and cell.number_format not in ("General", "@", "0"):
        return _FORMATTED[type(value)](value)
    if isinstance(value, str):
        return re.sub("_x000D_\n?|\r\n?", "\n", value)
    return value


def check(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if len(columns) > _MOST_COLUMNS:
        raise InputError(f"An xlsx sheet holds only {_MOST_COLUMNS:,} columns. Write CSV.")
    for line, row in enumerate(chain([columns], rows), 1):
        if line > _MOST_ROWS:
            raise InputError(f"An xlsx sheet holds only {_MOST_ROWS:,} rows. Write CSV.")
        for column, value in zip(columns, row, strict=False):
            if isinstance(value, str | list | dict) and len(_escaped(value)) > _MOST_CHARACTERS:
                raise InputError(
                    f"A cell of {column!r:.60} has {len(_escaped(value)):,} characters, and xlsx holds "
                    f"{_MOST_CHARACTERS:,}. Write CSV."
                )


def _escaped(value: object) -> str:
    return _FORBIDDEN.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(value))


def write(
    path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]], style: Style, untyped: int
) -> None:
    """For rows that have passed `check`. In the first `untyped` columns, "12" is stored as a number."""
    openpyxl = check_installed()
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("scores")
    page.freeze_panes = "A2"

    def stored(value: Any, may_be_number: bool) -> Any:
        if value is ABSENT or (isinstance(value, float) and not math.isfinite(value)):
            return None
        would_lose_digits = isinstance(value, int) and abs(value) > 1e15
        if not isinstance(value, str | list | dict) and not would_lose_digits:
            return value
        text = _escaped(value)
        if may_be_number and (number := as_number(text, style.decimal)) is not None:
            return number
        cell = openpyxl.cell.WriteOnlyCell(page, text)
        cell.data_type = "s"  # never a formula
        return cell

    try:
        for line, row in enumerate(chain([columns], rows), 1):
            page.append([stored(value, line > 1 and i < untyped) for i, value in enumerate(row)])
    except BaseException:
        page.close()
        raise
    book.save(path)


def as_number(text: str, decimal: str) -> float | None:
    """Only if the number would be spelled the same again, so that an id such as 007 stays text."""
    spelling = rf"0|-?[1-9]\d*|-?(0|[1-9]\d*)[{decimal}]\d*[1-9]"
    if len(text) >= 16 or not re.fullmatch(spelling, text, re.ASCII):
        return None
    return float(text.replace(decimal, ".")) if decimal in text else int(text)
