import math
from collections.abc import Iterator
from pathlib import Path

import click
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from .. import Model, Surprisal, surprisal, surprisal_file
from ..display.text import sanitized
from ..engine.unembedding import read_translators
from ..scoring.table_surprisal import COLUMNS
from ..scoring.vectors import POOLS
from ..scoring.words import UNITS
from . import drawing, options, scoring
from .options import Keywords, flag, option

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
    flag("--drop-text", "Do not repeat the text for each word."),
    flag("--trust-rows", "Score rows that seem out of order, incomplete or wrongly grouped."),
    flag("--whole", "A plain file is one text, not one a line."),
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
    option(
        "--translators",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        callback=lambda _context, _parameter, path: path and read_translators(path),
        help="With --layers: a tuned lens, as the tuned-lens package's params.pt.",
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
    if "pool" in layout and "vectors" not in layout:
        raise click.UsageError("--pool goes with --vectors.")
    is_file = scoring.is_file(source, must_be=bool(reading))
    model = scoring.load_models(loading, writing)
    is_printed = scoring.default_to_standard_output(writing, as_json)
    wants_rows = layout or "output_format" in writing or "long" in writing
    if is_file:
        surprisal_file(model, source, **reading, **layout, **method, **writing)
    elif is_printed and isinstance(model, Model) and not wants_rows:
        lens = "tuned" if "translators" in method else "logit"
        _show(surprisal(model, source.strip(), **method), lens)
    else:
        with scoring.as_file(source) as file:
            layout["whole"] = True
            surprisal_file(model, file, input_format="text", **layout, **method, **writing)


def _show(result: Surprisal, lens: str) -> None:
    full = 20 * UNITS["bits"] / UNITS[result.unit]  # one in a million
    line = []
    names = result.measures
    headers = [f">{name.removeprefix('surprisal_')}" for name in ("tokens", *names)]
    table = drawing.table("word", *headers, "")
    for word in result.words:
        numbers = {name: getattr(word, name) for name in names}
        shown = numbers.get("surprisal_corrected", word.surprisal)
        share = 0.0 if math.isnan(shown) else min(1, max(0, shown / full))
        tint = f"rgb(255,{round(250 - 140 * share)},{round(240 - 240 * share)})"
        line.append(Text(sanitized(word.word), style=f"black on {tint}"))
        cells = map(_number, numbers.values())
        table.add_row(sanitized(word.word), str(word.tokens), *cells, drawing.bar(share, 24))
    total = "" if math.isnan(result.total) else f"\n{result.total:.2f} {result.unit} in all"
    if total and "entropy" not in names:
        total += ", as pseudo-log-likelihood: each word is predicted from both sides"
    console = drawing.console()
    console.print(Text(" ").join(line), "\n", table, total, sep="")
    if result.layers:
        console.print(f"\nSurprisal by the {lens} lens, after this many blocks:")
        console.print(*_layer_tables(result, console.width), sep="")


def _layer_tables(result: Surprisal, width: int) -> Iterator[Table]:
    """As many as it takes for each to fit the width."""
    words = [sanitized(word.word) for word in result.words]
    room = width - max(map(cell_len, ["word", *words]))
    layers, count = list(result.layers), max(1, room // len("  100.00"))
    count = math.ceil(len(layers) / math.ceil(len(layers) / count))  # so that they are even
    for start in range(0, len(layers), count):
        shown = layers[start : start + count]
        table = drawing.table("word", *(f">{layer}" for layer in shown))
        for index, word in enumerate(words):
            values = (result.layers[layer].words[index].surprisal for layer in shown)
            table.add_row(word, *map(_number, values))
        yield table


def _number(value: float) -> str:
    return "NA" if math.isnan(value) else f"{value:.2f}"
