"""Writes a table to a file or a stream, in the format that its name asks for."""

import gzip
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from ..support import checks
from ..support.errors import InputError
from ..support.files import replacing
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
            if kind in BINARY and _is_gzipped(target):
                raise InputError(f"{kind} is compressed already. Leave out the .gz.")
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
        if not isinstance(self.target, Path):
            return self._print(self.target, layout, rows)
        with replacing(self.target) as partial:
            if self.kind in BINARY:
                module = xlsx if self.kind == "xlsx" else parquet
                untyped = 0 if is_typed else layout.own
                module.write(partial, layout.columns, layout.cells(rows), self.style, untyped)
                return None
            opener = gzip.open if _is_gzipped(self.target) else open
            with opener(
                partial, "wt", encoding="utf-8", errors="backslashreplace", newline=""
            ) as file:
                return self._print(file, layout, rows)

    def _print(self, stream: TextIO, layout: Layout, rows: Iterable[ScoredRow]) -> None:
        if self.kind == "jsonl":
            return json_lines.write(stream, layout.columns, layout.cells(rows))
        return delimited_output.write(stream, layout, rows, self.style, self.exact)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
