"""Writes a table to a file or a stream, in the format that its name asks for."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from ..io.writing import is_gzipped, replacing, text_output
from ..support import checks
from ..support.errors import InputError
from . import delimited_output, json_lines, parquet, xlsx
from .layout import Layout, ScoredRow
from .options import BINARY, FOREIGN_SUFFIXES, KINDS, SUFFIXES, WritingOptions, suffix_of
from .table import Style

Output: TypeAlias = str | os.PathLike[str] | TextIO


@dataclass(frozen=True)
class TableWriter:
    """A file or a stream, and the kind of table to put there."""

    target: Path | TextIO
    kind: str
    style: Style
    exact: bool  # leave formula-like cells of CSV and TSV as they are

    @staticmethod
    def checked(output: Output, options: WritingOptions, usual: str, style: Style) -> "TableWriter":
        """The input's kind and style hold unless the options or the file's name say otherwise."""
        asked = options.get("output_format")
        kind, suffix = asked, ""
        target: Path | TextIO
        if isinstance(output, str | os.PathLike):
            target = Path(os.path.expanduser(output))  # noqa: PTH111 (Path's can raise)
            suffix = suffix_of(target.name)
            if not kind and suffix in (*FOREIGN_SUFFIXES, ".xlsm"):
                raise InputError(
                    f"Cannot write {suffix} files. Use .csv, .tsv, .jsonl, .xlsx or .parquet."
                )
            kind = kind or SUFFIXES.get(suffix, usual)
            if kind in BINARY and is_gzipped(target):
                raise InputError(f"{kind} is compressed already. Leave out the .gz.")
        elif not hasattr(output, "write"):
            raise InputError(f"output is a file's path or a text stream, not {output!r:.60}.")
        elif kind in BINARY:
            raise InputError(f"A table in {kind} must go to a file. Name one with -o.")
        else:
            target = output
            kind = kind or ("csv" if usual in BINARY else usual)
        kind = checks.choice("output_format", kind, KINDS).replace("text", "tsv")
        if kind in BINARY:
            (xlsx if kind == "xlsx" else parquet).check_installed()
        if asked or kind != usual or SUFFIXES.get(suffix) == "tsv" or not style.separator:
            style = replace(style, separator="," if kind == "csv" else "\t")
        if (decimal := options.get("decimal")) and kind not in BINARY:
            style = replace(style, decimal=checks.choice("decimal", decimal, (".", ",")))
        return TableWriter(target, kind, style, bool(options.get("exact_csv")))

    @property
    def path(self) -> Path | None:
        return self.target if isinstance(self.target, Path) else None

    def check(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Refuse, before the work, rows like these if the format could not hold them."""
        if self.kind == "xlsx":
            xlsx.check(columns, rows)

    def write(self, layout: Layout, rows: Iterable[ScoredRow], *, is_typed: bool) -> None:
        """A file appears only once it is whole. Unless `is_typed`, the user's cells are all text."""
        if self.path and self.kind in BINARY:
            module = xlsx if self.kind == "xlsx" else parquet
            untyped = 0 if is_typed else layout.own
            with replacing(self.path) as draft:
                module.write(draft, layout.columns, layout.cells(rows), self.style, untyped)
            return
        with text_output(self.target) as stream:
            if self.kind == "jsonl":
                json_lines.write(stream, layout.columns, layout.cells(rows))
            else:
                delimited_output.write(stream, layout, rows, self.style, self.exact)
