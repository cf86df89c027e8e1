import math

import click
from rich.text import Text

from .. import Model, Surprisal, surprisal, surprisal_file
from ..core.config import MaskedConfig
from ..scoring.table_surprisal import COLUMNS
from ..scoring.vectors import POOLS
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
    option("--vectors", metavar="TAP", help="Write this tap's vector for each row to OUTPUT.npy."),
    option("--pool", type=click.Choice(list(POOLS)), help="Of a row's tokens.  [default: mean]"),
)


def _layers(_context: object, _parameter: object, text: str | None) -> list[int] | str | None:
    try:
        return text if text in (None, "all") else [int(part) for part in str(text).split(",")]
    except ValueError:
        raise click.BadParameter("give numbers, as in 4,8, or all.") from None


method = options.group(
    "method",
    scoring.CORRECTION,
    scoring.JOIN,
    *scoring.METHOD,
    option(
        "--layers",
        metavar="N,N|all",
        callback=_layers,
        help="Add the surprisal by the logit lens after these many blocks.",
    ),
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
        _show(surprisal(model, source.strip(), **method), isinstance(model.config, MaskedConfig))
    else:
        with scoring.as_file(source) as file:
            layout["whole"] = True
            surprisal_file(model, file, input_format="text", **layout, **method, **writing)


def _show(result: Surprisal, is_masked: bool) -> None:
    full = 20 * UNITS["bits"] / UNITS[result.unit]  # one in a million
    line = []
    names = ["surprisal"] if is_masked else ["surprisal", "corrected", "entropy"]
    headers = [f">{name}" for name in ("tokens", *names, *map("layer {}".format, result.layers))]
    table = drawing.table("word", *headers, "")
    for index, word in enumerate(result.words):
        shown = word.surprisal if is_masked else word.surprisal_corrected
        share = 0.0 if math.isnan(shown) else min(1, max(0, shown / full))
        tint = f"rgb(255,{round(250 - 140 * share)},{round(240 - 240 * share)})"
        line.append(Text(inert(word.word), style=f"black on {tint}"))
        numbers = [word.surprisal, word.surprisal_corrected, word.entropy][: len(names)]
        numbers += [layer.words[index].surprisal for layer in result.layers.values()]
        cells = ("NA" if math.isnan(number) else f"{number:.2f}" for number in numbers)
        bar = "" if result.layers else drawing.bar(share, 24)
        table.add_row(inert(word.word), str(word.tokens), *cells, bar)
    total = "" if math.isnan(result.total) else f"\n{result.total:.2f} {result.unit} in all"
    if total and is_masked:
        total += ", as pseudo-log-likelihood: each word is predicted from both sides"
    drawing.console().print(Text(" ").join(line), "\n", table, total, sep="")
