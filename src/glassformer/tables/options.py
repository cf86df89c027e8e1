"""Table formats, and the options that override their detection."""

from pathlib import PurePath
from typing import Literal, TypedDict

KINDS = ("text", "csv", "tsv", "jsonl", "xlsx", "parquet")
SUFFIXES = {".txt": "text", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".xlsx": "xlsx"}
SUFFIXES |= {".xlsm": "xlsx", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
SUFFIXES |= {".parquet": "parquet"}
FOREIGN_SUFFIXES = (".xls", ".ods", ".numbers", ".docx", ".pdf", ".zst", ".zip", ".tar", ".rds")
BINARY = ("xlsx", "parquet")


class ReadingOptions(TypedDict, total=False):
    input_format: str | None
    encoding: str | None
    separator: str | None
    quotes: bool | None
    sheet: str | None
    header: bool  # False if the first row is data. Columns are then named 1, 2 and so on
    keep_na: bool  # a bare NA in CSV or TSV is text, not a missing value
    exact_csv: bool  # keep the apostrophe before a cell that a spreadsheet would run


class WritingOptions(TypedDict, total=False):
    output_format: str | None
    decimal: Literal[".", ","] | None  # in CSV or TSV; by default the input's
    exact_csv: bool  # put no apostrophe before a cell that a spreadsheet would run
    long: bool  # a row for each model, with its name and its step, instead of columns for each


class FileOptions(ReadingOptions, WritingOptions, total=False):
    pass


def suffix_of(name: str) -> str:
    """The one that tells the format: .csv of items.csv.gz."""
    return PurePath(name.lower().removesuffix(".gz")).suffix
