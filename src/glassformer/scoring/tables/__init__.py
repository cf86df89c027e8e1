"""Reads and writes tables as people keep them: plain text, CSV, TSV, JSON Lines and xlsx."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO, TypedDict

from ...core import checks
from ...core.errors import InputError
from ...core.files import replacing
from ...text.files import TextFile
from . import delimited, dialects, json_lines, xlsx
from .table import Table, folded

KINDS = ("text", "csv", "tsv", "jsonl", "xlsx")
SUFFIXES = {".txt": "text", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".xlsx": "xlsx"}
SUFFIXES |= {".xlsm": "xlsx", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
FOREIGN_SUFFIXES = (".xls", ".ods", ".numbers", ".parquet", ".docx", ".pdf", ".gz", ".zst", ".zip")


class ReadingOptions(TypedDict, total=False):
    input_format: str | None
    encoding: str | None
    separator: str | None
    quotes: bool | None
    sheet: str | None


def read_table(
    file: TextFile, names: Collection[str], is_demanded: bool, options: ReadingOptions
) -> Table | None:
    """The table with one of these columns, or None for plain text, unless a table `is_demanded`."""
    names = [folded(name) for name in names]
    suffix = Path(file.name).suffix.lower()
    separator = options.get("separator") or ""
    if separator in ("tab", "\\t"):
        separator = "\t"
    if len(separator) > 1 or separator in ('"', "\n", "\r"):
        raise InputError(
            f"separator must be one character, such as ';', or 'tab', not {separator!r}."
        )
    if options.get("input_format") is not None:
        kind = checks.choice("input_format", options["input_format"], KINDS)
    elif suffix in FOREIGN_SUFFIXES:
        raise InputError(
            f"{file.name} is a {suffix} file. Unpack it, or save it as text, CSV or xlsx."
        )
    elif (kind := SUFFIXES.get(suffix, "text")) == "text":  # Excel saves TSV as .txt
        if re.match(r'\s*{\s*"', next((line for line in file.lines() if line.strip()), "")):
            kind = "jsonl"
        elif is_demanded or separator or dialects.is_table(file, names):
            kind = "csv"
    if kind == "text":
        if is_demanded:
            raise InputError(f"{file.name} is read as plain text, which has no columns to name.")
        return None
    if kind == "xlsx":
        file.digest()  # now, as a workbook is not read through as text
        return xlsx.read(file.path, file.name, names, options.get("sheet"))
    if kind == "jsonl":
        return json_lines.read(file)
    return delimited.read(file, names, separator or None, options.get("quotes"))


@dataclass(frozen=True)
class TableWriter:
    """A file or a stream, and the kind of table to put there."""

    target: Path | TextIO
    kind: str
    exact: bool  # leave formula-like cells of CSV and TSV as they are

    @staticmethod
    def checked(
        target: str | os.PathLike[str] | TextIO, kind: str | None, usual: str, exact: bool
    ) -> "TableWriter":
        if isinstance(target, str | os.PathLike):
            target = Path(os.path.expanduser(target))  # noqa: PTH111 (Path's can raise)
            if not kind and target.suffix.lower() in (*FOREIGN_SUFFIXES, ".xlsm"):
                raise InputError(
                    f"Cannot write {target.suffix} files. Use .csv, .tsv, .jsonl or .xlsx."
                )
            kind = kind or SUFFIXES.get(target.suffix.lower(), usual)
        elif kind == "xlsx":
            raise InputError("An xlsx workbook must go to a file. Name one with -o.")
        kind = checks.choice("output_format", kind or usual.replace("xlsx", "csv"), KINDS)
        if kind == "xlsx":
            xlsx.check_installed()
        return TableWriter(target, "tsv" if kind == "text" else kind, exact)

    def check(self, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Refuse, before the work, rows like these if the format could not hold them."""
        if self.kind == "xlsx":
            xlsx.check(columns, rows)

    def write(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        *,
        is_typed: bool,
        draft: str | None = None,
    ) -> None:
        """A file appears only once it is whole."""
        if not isinstance(self.target, Path):
            return self._print(self.target, columns, rows)
        with replacing(self.target, draft=draft) as partial:
            if self.kind == "xlsx":
                return xlsx.write(partial, columns, rows, is_typed=is_typed)
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                return self._print(file, columns, rows)

    def _print(self, stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if self.kind == "jsonl":
            return json_lines.write(stream, columns, rows)
        separator = "," if self.kind == "csv" else "\t"
        return delimited.write(stream, columns, rows, separator=separator, exact=self.exact)


def beside(own: Sequence[str], added: Iterable[str]) -> Iterator[str]:
    """Names for added columns, none of which is one of the user's."""
    taken = set(map(folded, own))
    for name in added:
        while name in taken:
            name = f"glassformer_{name}"
        yield name
