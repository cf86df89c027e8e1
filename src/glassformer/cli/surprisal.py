import math
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
from rich.text import Text

from .. import InputError, Surprisal, load, surprisal, surprisal_file
from ..scoring.passages import JOINS
from ..scoring.table_surprisal import COLUMNS
from ..scoring.tables import FOREIGN_SUFFIXES, SUFFIXES
from ..scoring.words import CORRECTIONS, UNITS
from ..text.display import inert
from ..text.files import TextFile
from . import drawing, options, scoring
from .options import Keywords, flag, option


def _split(
    _context: click.Context, _parameter: click.Parameter, names: Sequence[str]
) -> list[str] | None:
    return [name for joined in names for name in joined.split(",")] or None


layout = options.group(
    "layout",
    option(
        "--group-by",
        metavar="NAME",
        multiple=True,
        callback=_split,
        help="Rows that agree in these columns are the words or regions of one text. Repeatable.",
    ),
    option("--context-column", metavar="NAME", help="Read before the text, but not scored."),
    option(
        "--per",
        type=click.Choice(list(COLUMNS)),
        help="A row for each.  [default: word; grouped: region]",
    ),
    option("--drop-text", is_flag=True, default=None, help="Do not repeat the text for each word."),
    option("--whole", is_flag=True, default=None, help="A plain file is one text, not one a line."),
)

method = options.group(
    "method",
    option("--unit", type=click.Choice(list(UNITS)), help="[default: bits]"),
    option("--correction", type=click.Choice(CORRECTIONS), help=f"[default: {CORRECTIONS[0]}]"),
    option("--bos/--no-bos", default=True, help="With no start token, the first word is NA."),
    flag("--leading-space", "Put a space before the first word."),
    option(
        "--join",
        type=click.Choice(JOINS),
        help="Between regions.  [default: auto, a space except at punctuation]",
    ),
    *scoring.WINDOWS,
)


@click.command("surprisal")
@click.argument("source", metavar="FILE|SENTENCE")
@scoring.reading
@layout
@method
@scoring.writing
@options.loading
@options.as_json
def command(
    source: str,
    reading: Keywords,
    layout: Keywords,
    method: Keywords,
    writing: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Give each word's surprisal, for a sentence or a file of text, CSV, TSV, JSON Lines or xlsx."""
    is_file = source == "-" or os.path.exists(source)  # noqa: PTH110 (Path's can raise)
    if not is_file and (reading or _looks_like_a_file(source)):
        raise InputError(f"There is no file {source}.")
    if not source.strip():
        raise InputError("The sentence is empty.")
    model = load(**loading)
    if as_json and "output" not in writing:
        writing.setdefault("output_format", "jsonl")
    if not (is_file or layout or writing.keys() & {"output", "output_format"}):
        return _show(surprisal(model, source.strip(), **method))
    writing.setdefault("output", scoring.standard_output())
    with tempfile.TemporaryDirectory() as folder:
        if not is_file:
            model.tokenizer.encode(source)  # refuses what is not text
            Path(folder, "sentence").write_text(source, encoding="utf-8")
            layout["whole"], reading["input_format"] = True, "text"
        file = source if is_file else TextFile(Path(folder, "sentence"), repr(source), None)
        return surprisal_file(model, file, **reading, **layout, **method, **writing)


def _looks_like_a_file(text: str) -> bool:
    has_suffix = text.lower().endswith((*SUFFIXES, *FOREIGN_SUFFIXES))
    return has_suffix or bool(re.fullmatch(r"\S*(/\S*|\w\.[a-z]{2,5})", text))


def _show(result: Surprisal) -> None:
    full = 20 * UNITS["bits"] / UNITS[result.unit]  # one in a million
    line = []
    table = drawing.table("word", ">tokens", ">surprisal", ">corrected", ">entropy", "")
    for word in result.words:
        share = 0.0 if math.isnan(word.surprisal) else word.surprisal_corrected / full
        share = min(1, max(0, share))
        tint = f"rgb(255,{round(250 - 140 * share)},{round(240 - 240 * share)})"
        line.append(Text(inert(word.word), style=f"black on {tint}"))
        numbers = (word.surprisal, word.surprisal_corrected, word.entropy)
        cells = ("NA" if math.isnan(number) else f"{number:.2f}" for number in numbers)
        table.add_row(inert(word.word), str(word.tokens), *cells, drawing.bar(share, 24))
    total = "" if math.isnan(result.total) else f"\n{result.total:.2f} {result.unit} in all"
    drawing.console().print(Text(" ").join(line), "\n", table, total, sep="")
