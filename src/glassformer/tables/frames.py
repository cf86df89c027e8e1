"""Data frames of pandas, Polars and their like, through narwhals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

from ..support.errors import InputError
from .layout import Layout, ScoredRow
from .table import Row, Table, is_nan

Frame = TypeVar("Frame")


def read(frame: object) -> Table:
    """Its rows are numbered by position, from 0."""
    data = _wrapped(frame)

    def rows() -> Iterator[Row]:
        columns = [_cells(column) for column in data.iter_columns()]
        return (Row(i, list(cells)) for i, cells in enumerate(zip(*columns, strict=True)))

    return Table("The table", "frame", [str(name) for name in data.columns], rows)


def extended(frame: Frame, layout: Layout, scored: Iterable[ScoredRow]) -> Frame:
    """A frame of the same kind. Its own columns keep their types, and in pandas, its index."""
    data = _wrapped(frame)
    positions, added = [], []
    for row, values in scored:
        positions.append(row.line)
        added.append(values)
    names, new = [], []
    for name, pick in zip(layout.columns, layout.picks, strict=True):
        if pick < len(data.columns):
            names.append(data.columns[pick])
        else:
            names.append(name)
            new.append(_series(data, name, [values[pick - len(data.columns)] for values in added]))
    repeated = data[positions] if positions else data.head(0)
    result = repeated.with_columns(new)
    # Selected by index, because pandas allows a column's name to be a number.
    places = list(map(result.columns.index, names))
    return cast("Frame", result[:, places].to_native())


def _wrapped(frame: Any) -> Any:
    import narwhals.stable.v2 as nw

    try:
        return nw.from_native(frame, eager_only=True)
    except nw.exceptions.DuplicateError:
        raise InputError("The table has two columns of one name. Rename one.") from None
    except TypeError:
        raise InputError(
            f"Give a DataFrame of pandas or Polars, not a {type(frame).__name__}."
        ) from None


def _cells(column: Any) -> list[Any]:
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [math.nan if is_null else cell for cell, is_null in pairs]


def _series(data: Any, name: str, values: Sequence[Any]) -> Any:
    import narwhals.stable.v2 as nw

    cells = [None if is_nan(value) else value for value in values]
    dtype = nw.Float64 if all(cell is None for cell in cells) else None
    return nw.new_series(name, cells, dtype, backend=data.implementation)
