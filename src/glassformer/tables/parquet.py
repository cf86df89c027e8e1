"""Parquet, on pyarrow."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..support.errors import InputError
from ..support.extras import require
from .json_lines import distinct
from .table import ABSENT, Row, Style, Table, as_text, is_nan
from .xlsx import as_number


def check_installed() -> Any:
    return require("pyarrow.parquet", "parquet", "A Parquet file")


def read(path: Path, name: str) -> Table:
    parquet = check_installed()
    import pyarrow

    def unreadable(error: Exception) -> InputError:
        return InputError(f"{name} cannot be read as Parquet ({error}).")

    try:
        schema = parquet.read_schema(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise unreadable(error) from None

    def cells() -> Iterator[tuple[Any, ...]]:
        try:
            with parquet.ParquetFile(path) as file:
                for batch in file.iter_batches(1024):
                    yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise unreadable(error) from None

    def rows() -> Iterator[Row]:
        return (Row(number, list(row)) for number, row in enumerate(cells(), 1))

    types = dict(zip(schema.names, schema.types, strict=True))
    return Table(name, "parquet", schema.names, rows, Style(types=types))


def write(
    path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]], style: Style, untyped: int
) -> None:
    """A column's type depends on all its cells, so the table is held whole.

    The first `untyped` columns came as text, and one of them that has only numbers becomes numbers.
    """
    parquet = check_installed()
    import pyarrow

    values: list[list[Any]] = [[] for _ in columns]
    for row in rows:
        for column, cell in zip(values, row, strict=True):
            column.append(None if cell is ABSENT or is_nan(cell) else cell)

    arrays = []
    for index, (name, column) in enumerate(zip(columns, values, strict=True)):
        if index < untyped:
            column = _typed(column, style.decimal)
        try:
            arrays.append(pyarrow.array(column, style.types.get(name)))
        except (pyarrow.ArrowException, OverflowError):  # cells of several types
            arrays.append(pyarrow.array([None if c is None else as_text(c) for c in column]))
    parquet.write_table(pyarrow.table(arrays, names=distinct(columns)), path)


def _typed(column: list[Any], decimal: str) -> list[Any]:
    texts = {cell for cell in column if isinstance(cell, str)}
    numbers = {text: as_number(text, decimal) for text in texts}
    for text in texts:
        if re.fullmatch(rf"-?\d{{1,15}}[{decimal}]\d+", text, re.ASCII):  # such as 0.50
            numbers[text] = float(text.replace(decimal, "."))
        elif text and numbers[text] is None:
            return column
    if len(set(numbers.values())) < len(numbers):
        return column  # the ids 1.1 and 1.10 are not one
    return [numbers[cell] if isinstance(cell, str) else cell for cell in column]
