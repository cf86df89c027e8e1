import math

import click
from rich.text import Text

from .. import Model, Surprisal, surprisal, surprisal_file
from ..scoring.table_surprisal import COLUMNS
from ..scoring.words import UNITS
from ..text.display import inert
from . import drawing, options, scoring
from .options import Keywords, option

layout = options.group(
    "layout",
    scoring.columns(
        "--group-by", "Rows that agree in these are the words or regions of one text.", commas=True
    ),
    scoring.columns("--order-by", "Each row's position in its text, as in pos or sentence,pos."),
    scoring.CONTEXT_COLUMN,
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
    scoring.UNIT,
    scoring.CORRECTION,
    *scoring.BEGINNING,
    scoring.JOIN,
    *scoring.WINDOWS,
)


@click.command("surprisal")
@click.argument("source", metavar="FILE|SENTENCE")
@scoring.reading
@layout
@method
@scoring.writing
@scoring.loading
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
    """Give each word's surprisal, for a sentence, a plain file or a table."""
    is_file = scoring.is_file(source, must_be=bool(reading))
    model = scoring.load_models(**loading)
    is_printed = scoring.default_to_standard_output(writing, as_json)
    if is_file:
        surprisal_file(model, source, **reading, **layout, **method, **writing)
    elif is_printed and isinstance(model, Model) and not layout and "output_format" not in writing:
        _show(surprisal(model, source.strip(), **method))
    else:
        with scoring.as_file(source) as file:
            layout["whole"] = True
            surprisal_file(model, file, input_format="text", **layout, **method, **writing)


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
