"""What the commands that score files share."""

import sys
from typing import TextIO, cast

import click

from ..scoring.tables import KINDS
from . import options
from .options import flag, option
from .terminal import write


def _token(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> str | int | None:
    return int(text) if text and text.isdecimal() else text and text.replace("\\n", "\n")


reading = options.group(
    "reading",
    option("--text-column", metavar="NAME", help="Needed unless it is named 'text' or the like."),
    option("--input-format", type=click.Choice(KINDS), help="[default: by the file's name]"),
    option("--encoding", help="[default: UTF-8, UTF-16 or Windows-1252, as found]"),
    option("--separator", help="Between the input's cells.  [default: as found]"),
    option(
        "--quotes/--no-quotes",
        default=None,
        help='Whether " encloses a cell, or is text.  [default: as found]',
    ),
    option("--sheet", help="Of a workbook.  [default: the first]"),
)

writing = options.group(
    "writing",
    option(
        "--output",
        "-o",
        metavar="FILE",
        callback=lambda _c, _p, name: None if name == "-" else name,
        help="A .csv, .tsv, .jsonl or .xlsx file to write.",
    ),
    option("--output-format", type=click.Choice(KINDS), help="[default: by the file's name]"),
    flag("--exact-csv", "Put no apostrophe before cells that a spreadsheet would run."),
    option("--progress/--no-progress", default=None, help="[default: on a terminal]"),
)

WINDOWS = (
    option("--start-token", metavar="TEXT|ID", callback=_token, help="Start from this token."),
    option("--window", type=int, help="Tokens read at once.  [default: the context, up to 8,192]"),
    option("--stride", type=int, help="How far the window moves.  [default: half of it]"),
)


class _Inert:
    def write(self, text: str) -> None:
        write(text)


def standard_output() -> TextIO:
    return cast("TextIO", _Inert()) if sys.stdout.isatty() else sys.stdout
