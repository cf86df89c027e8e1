"""A user's table, which can be read any number of times without being held in memory."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from ..support.checks import is_whole, listing
from ..support.errors import InputError, warn

Column: TypeAlias = str | int  # its name; in a file with no header, its number

DELIMITED = ("csv", "tsv")

ABSENT = object()  # the cell of a JSON object that lacks the key


class Unguarded(str):
    """A cell that was saved with an apostrophe before it, so that a spreadsheet would not run it."""


class Row(NamedTuple):
    line: int  # where it begins in the file
    cells: list[Any]  # a missing value is None or NaN


@dataclass(frozen=True)
class Style:
    """How a table was saved, for its output to follow."""

    separator: str | None = None
    decimal: str = "."
    types: Mapping[str, Any] = field(default_factory=dict)  # Parquet's, by column


@dataclass(frozen=True)
class Table:
    name: str
    kind: str  # a format, or "frame"
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    style: Style = field(default_factory=Style)
    warnings: set[str] = field(default_factory=set, init=False)

    @property
    def is_typed(self) -> bool:
        """Whether it tells the number 12 from the text "12"."""
        return self.kind not in ("text", *DELIMITED)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.line_name(line)}"

    def line_name(self, line: int) -> str:
        return f"{'row' if self.kind in ('frame', 'parquet') else 'line'} {line:,}"

    def column(self, name: Column) -> int:
        """By its exact name, or else regardless of case and surrounding space."""
        if not (isinstance(name, str) or is_whole(name)):
            raise InputError(f"A column is given by its name, not by {name!r:.60}.")
        found = [i for i, column in enumerate(self.columns) if column == name]
        if not found:
            found = [i for i, column in enumerate(self.columns) if folded(column) == folded(name)]
        if len(found) > 1:
            raise InputError(
                f"{self.name} has {len(found)} columns named {name!r}. Rename all but one."
            )
        if not found:
            advice = (
                self._header_advice() if str(name).isdecimal() or len(self.columns) == 1 else ""
            )
            if "," in str(name):
                advice += " In Python, give several columns as a list."
            raise InputError(f"{self.name} has no column {name!r}. {self._column_list()}.{advice}")
        return found[0]

    def text_column(
        self,
        name: Column | None,
        usual: Sequence[str],
        role: str = "text",
        flag: str = "--text-column",
    ) -> int:
        """The named column, or the only one with a usual name."""
        if name is not None:
            return self.column(name)
        found = [column for column in self.columns if folded(column) in usual]
        if self.columns == ["1"]:  # as the columns of a file with no header are named
            found = self.columns
        if len(found) != 1:
            raise InputError(
                f"Say which column of {self.name} holds the {role}, with {flag}. "
                f"{self._column_list()}.{self._header_advice()}"
            )
        return self.column(found[0])

    def label(self, row: Row, column: int) -> str:
        """A cell that identifies the row, such as an item's number. A missing one is empty."""
        cell = row.cells[column]
        if isinstance(cell, str):
            return cell.strip()
        return "" if is_nan(cell) else as_text(cell)

    def text(self, row: Row, column: int) -> str:
        """A cell that the model is to read. A missing one is empty."""
        cell = row.cells[column]
        if type(cell) is str and cell.isascii():
            return cell
        place = f"{self.place(row.line)}: {self.columns[column]!r}"
        if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], str):
            (cell,) = cell  # as LAMA has its sentences
        if self.kind == "xlsx" and not (cell is None or type(cell) in (str, int, float)):
            raise InputError(
                f"{place} holds {as_text(cell):.60}, a date, truth value or formatted number that the "
                "sheet may show otherwise. Format that column as text, and type the cell again."
            )
        if isinstance(cell, list | dict | bytes):
            raise InputError(f"{place} must be text, not {as_text(cell):.60}.")
        if is_nan(cell):
            if self.kind in DELIMITED:
                self._warn_once(
                    place, "is NA, which is read as missing, as in R. --keep-na reads it as text."
                )
            return ""
        if isinstance(cell, Unguarded):
            self._warn_once(
                place,
                "begins with the apostrophe that keeps a spreadsheet from running a cell, and is "
                "read without it. --exact-csv keeps it.",
            )
        try:
            return as_text(cell).encode().decode()
        except UnicodeEncodeError:
            raise InputError(
                f"{place} holds a lone surrogate, which is half of a character."
            ) from None

    def _warn_once(self, place: str, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            warn(f"{place} {message}")

    def _column_list(self) -> str:
        names = [f"{column[:60]!r}" for column in self.columns[:200]]
        return f"Its columns are {listing(names, 'and')}" if names else "It has no columns"

    def _header_advice(self) -> str:
        """For a table whose first row may be no header."""
        is_numbered = self.columns[:1] == ["1"] and "".join(self.columns).isdecimal()
        if self.kind not in (*DELIMITED, "xlsx") or is_numbered:
            return ""
        advice = " If it has no header, use --no-header, and give columns by number, from 1."
        if self.kind == "csv":
            advice += " If it is only a text a line, use --input-format text."
        if len(self.columns) == 1 and self.kind in DELIMITED and " " in self.columns[0]:
            advice += " If spaces separate its cells, use --separator space."
        return advice


class ConcatenatedTable(Table):
    """Concatenates tables. It has a `file` column, and then the union of their columns."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self._parts = parts
        spellings = {
            key: part.columns[i] for part in parts for key, i in _folded_keys(part).items()
        }
        self._keys, names = list(spellings), list(spellings.values())
        first = parts[0]
        columns = [*beside(names, ["file"]), *names]
        style = Style(first.style.separator, first.style.decimal)
        super().__init__(first.name, first.kind, columns, self._rows, style)

    def column(self, name: Column) -> int:
        """The column must be in every part."""
        if name == self.columns[0]:
            return 0
        for part in self._parts:
            part.column(name)
        return super().column(name)

    def text_column(
        self,
        name: Column | None,
        usual: Sequence[str],
        role: str = "text",
        flag: str = "--text-column",
    ) -> int:
        first = self._parts[0]
        return self.column(first.columns[first.text_column(name, usual, role, flag)])

    def place(self, line: int) -> str:
        own_line, index = divmod(line, len(self._parts))
        return self._parts[index].place(own_line)

    def _rows(self) -> Iterator[Row]:
        for index, part in enumerate(self._parts):
            places = _folded_keys(part)
            for line, cells in part.rows():
                own = [cells[places[key]] if key in places else ABSENT for key in self._keys]
                yield Row(line * len(self._parts) + index, [part.name, *own])


def column_keys(table: Table) -> dict[tuple[str, int], int]:
    """Where each column is, by its name and how many before it have that name."""
    columns = table.columns
    return {(name, columns[:i].count(name)): i for i, name in enumerate(columns)}


def _folded_keys(table: Table) -> dict[tuple[str, int], int]:
    return column_keys(replace(table, columns=list(map(folded, table.columns))))


def beside(own: Sequence[str], added: Iterable[str]) -> Iterator[str]:
    """The added names, prefixed where they would collide with the user's columns."""
    taken = set(map(folded, own))
    for name in added:
        while folded(name) in taken:
            name = f"glassformer_{name}"
        yield name


def folded(name: object) -> str:
    return " ".join(as_text(name).split()).casefold()


def as_text(cell: object) -> str:
    if cell is None or cell is ABSENT:
        return ""
    is_json = isinstance(cell, list | dict | bool)
    return json.dumps(cell, ensure_ascii=False, default=str) if is_json else str(cell)


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_nan(cell: object) -> bool:
    return isinstance(cell, float) and math.isnan(cell)
