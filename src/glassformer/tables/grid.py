"""Finds the table in a grid of cells, below any title and among empty rows and columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from ..support.errors import InputError, warn
from .table import Row, Table, as_text, folded, is_blank

TOP_ROWS = 100  # the header is among these
_MOST_TITLE_ROWS = 30


def filled(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row.cells)


def has_any(row: Row, names: Collection[str]) -> bool:
    return any(folded(cell) in names for cell in row.cells)


def find_header(top: Sequence[Row], names: Collection[str]) -> Row | None:
    """The row with one of the names, if all above it look like a title; else the first wide one."""
    rows = [row for row in top if filled(row)]
    named = [row for row in rows if has_any(row, names)]
    if len(named) > 1 and named[:2] == rows[:2] and len(named[1].cells) > 1:
        first, second = named[:2]  # a title may name the column too
        if filled(first) < 2 <= filled(second) or second.line > first.line + 1:
            named = named[1:]
    if named:
        header, above = named[0], [row for row in top if row.line < named[0].line]
        is_only = all(row.cells == header.cells for row in named)  # and so not a value in the data
        is_set_apart = bool(above) and not filled(above[-1])
        if len(above) <= _MOST_TITLE_ROWS and all(
            filled(row) < 2
            or is_set_apart
            or (is_only and (filled(row) < filled(header) or _is_prose(row)))
            for row in above
        ):
            return header
    widest = max(map(filled, rows), default=0)
    return next((row for row in rows if filled(row) >= min(widest, max(2, widest - 1))), None)


def _is_prose(row: Row) -> bool:
    return all(" " in as_text(cell) for cell in row.cells if not is_blank(cell))


def _padded(cells: list[Any], width: int) -> list[Any]:
    """As wide as the header, unless there is something beyond it."""
    if not all(map(is_blank, cells[width:])):
        return cells
    return cells[:width] + [None] * (width - len(cells))


def table_in(
    name: str,
    kind: str,
    grid: Callable[[], Iterable[Row]],
    names: Collection[str],
    has_header: bool,
) -> Table:
    top = list(islice(grid(), TOP_ROWS))
    header = find_header(top, names)
    if header is None:
        raise InputError(f"{name} is empty.")
    if not has_header:
        widest = max(len(row.cells) for row in top)
        header = Row(0, [str(number) for number in range(1, widest + 1)])
    width = len(header.cells)
    columns = [as_text(cell) for cell in header.cells]
    if titles := [row for row in top if row.line < header.line and filled(row)]:
        lines = "1 line" if len(titles) == 1 else f"{len(titles)} lines"
        warn(f"{name}: the header is on line {header.line}; {lines} above it left out as a title.")

    header_again = header.cells if has_header and width > 1 else None  # as in joined files

    def body() -> Iterator[Row]:
        for row in grid():
            line, cells = row
            if line <= header.line or cells == header_again:
                continue
            if len(cells) > width and kind != "xlsx" and not all(map(is_blank, cells[width:])):
                raise InputError(
                    f"{name}, line {line:,}, has {len(cells)} cells, and the "
                    f"{'header has' if has_header else 'first rows have'} {width}. Put quotes round "
                    "any text that holds the separator, and give every column a name. In R, save "
                    "with row.names = FALSE."
                )
            is_empty = not cells or (is_blank(cells[0]) and not filled(row))
            if not is_empty or (width == 1 and cells == [""] and kind != "xlsx"):  # that is, ""
                yield row if len(cells) == width else Row(line, _padded(cells, width))

    used = {i for i, column in enumerate(columns) if column.strip()}
    if len(used) < width or kind == "xlsx":  # a column with no name stays if it holds anything
        for row in body():
            used |= {i for i, cell in enumerate(row.cells) if not is_blank(cell)}
    kept = sorted(used)

    def narrowed() -> Iterator[Row]:
        for line, cells in body():
            yield Row(line, [cells[i] if i < len(cells) else None for i in kept])

    rows = body if kept == list(range(width)) else narrowed
    return Table(name, kind, [columns[i] if i < width else "" for i in kept], rows)
