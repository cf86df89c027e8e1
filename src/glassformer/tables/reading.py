"""Detects a file's format, and opens it as a table."""

import re
from collections.abc import Collection, Iterator

from ..io.text_files import TextFile
from ..support import checks
from ..support.errors import InputError
from . import delimited, dialects, json_lines, parquet, xlsx
from .options import BINARY, FOREIGN_SUFFIXES, KINDS, SUFFIXES, ReadingOptions, suffix_of
from .table import Column, Row, Table, folded

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def read_table(
    file: TextFile, names: Collection[Column], needs_table: bool, options: ReadingOptions
) -> Table | None:
    """The table with one of these columns, or None for plain text, an error if `needs_table`."""
    wanted = [folded(name) for name in names]
    separator = options.get("separator") or ""
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator) > 1 or separator in ('"', "\n", "\r"):
        raise InputError(
            f"separator must be one character, such as ';', or 'tab' or 'space', not {separator!r}."
        )
    kind = _kind(file, wanted, needs_table or bool(separator), options)
    if kind == "text":
        if needs_table:
            raise InputError(f"{file.name} is read as plain text, which has no columns to name.")
        return None
    if kind in BINARY:
        file.digest()  # now, as it is not read through as text
    if kind == "xlsx":
        has_header = options.get("header", True)
        return xlsx.read(file.path, file.name, wanted, options.get("sheet"), has_header)
    if kind == "parquet":
        return parquet.read(file.path, file.name)
    if kind == "jsonl":
        return json_lines.read(file)
    return delimited.read(file, wanted, separator or None, options)


def plain_table(file: TextFile, whole: bool) -> Table:
    """A text a line, or the whole file as one."""

    def rows() -> Iterator[Row]:
        lines = enumerate([file.text()] if whole else file.lines(), 1)
        texts = ((number, line.strip()) for number, line in lines if line.strip())
        yield from (Row(number, [index, text]) for index, (number, text) in enumerate(texts))

    if next(rows(), None) is None:
        raise InputError(f"{file.name} is empty.")
    return Table(file.name, "text", ["text_index", "text"], rows)


def _kind(file: TextFile, names: Collection[str], has_cells: bool, options: ReadingOptions) -> str:
    if options.get("input_format") is not None:
        return checks.choice("input_format", options["input_format"], KINDS)
    suffix = suffix_of(file.name)
    kind = SUFFIXES.get(suffix, "text")
    if suffix in FOREIGN_SUFFIXES or (kind in BINARY and file.is_gzipped):
        raise InputError(
            f"{file.name} is a {'.gz' if kind in BINARY else suffix} file. Unpack it, or save it as "
            "text, CSV, xlsx or Parquet."
        )
    if kind != "text":
        return kind
    if re.match(r'\s*(\[\s*)?{\s*"', next(filter(str.strip, file.chunks()), "")):
        return "jsonl"
    # Excel saves TSV as .txt.
    return "csv" if has_cells or dialects.is_table(file, names) else "text"
