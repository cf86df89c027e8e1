"""A user's table, which can be read any number of times without being held in memory."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core.checks import listing
from ...core.errors import InputError


class _Absent:
    """The cell of a JSON object that lacks the key."""


ABSENT = _Absent()


class Row(NamedTuple):
    line: int  # where it begins in the file
    cells: list[Any]


@dataclass(frozen=True)
class Table:
    name: str
    kind: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]

    def column(self, name: str) -> int:
        """By its exact name, or else regardless of case and surrounding space."""
        found = [i for i, column in enumerate(self.columns) if column == name]
        if not found:
            found = [i for i, column in enumerate(self.columns) if folded(column) == folded(name)]
        if len(found) > 1:
            raise InputError(
                f"{self.name} has {len(found)} columns named {name!r}. Rename all but one."
            )
        if not found:
            raise InputError(f"{self.name} has no column {name!r}. {self._choices()}.")
        return found[0]

    def text_column(self, name: str | None, usual: Sequence[str]) -> int:
        """The named column, or the only one with a usual name."""
        if name is not None:
            return self.column(name)
        found = [i for i, column in enumerate(self.columns) if folded(column) in usual]
        if len(found) != 1:
            headless = " If the file is a text a line with no header, use --input-format text."
            raise InputError(
                f"Say which column of {self.name} holds the text, with --text-column. "
                f"{self._choices()}.{headless if self.kind in ('csv', 'tsv') else ''}"
            )
        return found[0]

    def text(self, row: Row, column: int) -> str:
        cell = row.cells[column]
        place = f"{self.name}, line {row.line:,}: {self.columns[column]!r}"
        if isinstance(cell, list | dict):
            raise InputError(f"{place} must be text, not {as_text(cell):.60}.")
        try:
            return as_text(cell).encode().decode()
        except UnicodeEncodeError:
            raise InputError(
                f"{place} holds a lone surrogate, which is half of a character."
            ) from None

    def _choices(self) -> str:
        names = [f"{column[:60]!r}" for column in self.columns[:200]]
        return f"Its columns are {listing(names, 'and')}" if names else "It has no columns"


def folded(name: object) -> str:
    return " ".join(as_text(name).split()).casefold()


def as_text(cell: object) -> str:
    if cell is None or cell is ABSENT:
        return ""
    is_json = isinstance(cell, list | dict | bool)
    return json.dumps(cell, ensure_ascii=False) if is_json else str(cell)


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
