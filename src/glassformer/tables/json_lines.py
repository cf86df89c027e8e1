"""JSON Lines, with an object on each line, and JSON arrays of objects."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TextIO

from ..io.text_files import TextFile
from ..support.errors import InputError
from .table import ABSENT, Row, Table

_MOST_COLUMNS = 10_000


class _Array(Table):
    def line_name(self, line: int) -> str:
        return f"object {line:,}"


def read(file: TextFile) -> Table:
    is_array = next((text for text in map(str.strip, file.chunks()) if text), "").startswith("[")
    objects = _array(file).__iter__ if is_array else partial(_objects, file)
    columns: dict[str, None] = {}
    for _, entries in objects():
        columns |= dict.fromkeys(entries)
        if len(columns) > _MOST_COLUMNS:
            raise InputError(f"{file.name} has more than the limit of {_MOST_COLUMNS:,} keys.")
    if not columns:
        raise InputError(f"{file.name} is empty.")

    def rows() -> Iterator[Row]:
        for line, entries in objects():
            yield Row(line, [entries.get(column, ABSENT) for column in columns])

    return (_Array if is_array else Table)(file.name, "jsonl", list(columns), rows)


def _array(file: TextFile) -> list[tuple[int, dict[str, Any]]]:
    """Each object, with its number. The file is read whole."""
    text = file.text()
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not a JSON array: {error}.") from None
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f'{file.name} must be an array of objects, such as [{{"text": "..."}}].')
    return list(enumerate(items, 1))


def _objects(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            entries = json.loads(line.removeprefix("\ufeff"))  # joined files keep their marks
        except (ValueError, RecursionError) as error:
            entries = error
        if not isinstance(entries, dict):
            why = f" ({entries.msg})" if isinstance(entries, json.JSONDecodeError) else ""
            raise InputError(
                f"{file.name}, line {number:,}, is not a JSON object{why}. JSON Lines has a whole "
                'one, such as {"text": "..."}, on each line.'
            )
        yield number, entries


def write(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    keys = distinct(columns)
    for row in rows:
        pairs = zip(keys, row, strict=True)
        entries = {key: finite(cell) for key, cell in pairs if cell is not ABSENT}
        stream.write(json.dumps(entries, default=str) + "\n")


def distinct(columns: Sequence[str]) -> list[str]:
    """A spreadsheet may use a name twice, and an object may not."""
    keys: list[str] = []
    for column in columns:
        while column in keys:
            column += "_"
        keys.append(column)
    return keys


def finite(cell: object) -> object:
    """JSON has no NaN and no infinity."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
