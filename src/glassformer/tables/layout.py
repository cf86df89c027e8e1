"""The columns of a scored table: which of the user's come back, and the new ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .table import Row, beside

ScoredRow: TypeAlias = tuple[Row, Sequence[Any]]  # an input row, and what is added to it


@dataclass(frozen=True)
class Layout:
    columns: list[str]
    picks: list[int]  # where each is, among a row's cells followed by its added values
    own: int  # how many of the first are the user's

    @staticmethod
    def of(own: Sequence[str], added: Sequence[str]) -> "Layout":
        """All of the user's columns, and all the new ones."""
        columns = [*own, *beside(own, added)]
        return Layout(columns, list(range(len(columns))), len(own))

    def cells(self, rows: Iterable[ScoredRow]) -> Iterator[list[Any]]:
        for row, added in rows:
            cells = [*row.cells, *added]
            yield [cells[pick] for pick in self.picks]
