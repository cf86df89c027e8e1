import sys
from collections.abc import Sequence

import click
from rich.table import Table

from .. import Accuracy, pairs_file
from ..tables.json_lines import finite
from ..text.display import inert
from . import drawing, options, scoring
from .inputs import expand_wildcards
from .options import Keywords, option
from .terminal import write_json

reading = options.group(
    "reading",
    option("--good", metavar="NAME", help="Needed unless it is named 'good' or 'sentence_good'."),
    option("--bad", metavar="NAME", help="Likewise."),
    scoring.columns("--by", "Give the accuracy for each value of these too.", commas=True),
    scoring.CONTEXT_COLUMN,
    *scoring.FORMAT,
)

method = options.group("method", scoring.UNIT, *scoring.BEGINNING, scoring.JOIN, *scoring.WINDOWS)


@click.command("pairs")
@click.argument("files", metavar="FILE...", nargs=-1, callback=expand_wildcards, required=True)
@reading
@method
@scoring.writing
@scoring.loading
@options.as_json
def command(
    files: tuple[str, ...],
    reading: Keywords,
    method: Keywords,
    writing: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Say how often the model prefers the good sentence of a minimal pair.

    With -o, each row comes back with both surprisals, their difference and the decision.
    """
    wants_rows = "output" in writing or "output_format" in writing
    prints_rows = wants_rows and scoring.default_to_standard_output(writing, as_json)
    accuracies = pairs_file(scoring.load_models(**loading), files, **reading, **method, **writing)
    if as_json and not prints_rows:
        for result in accuracies:
            interval = [finite(end) for end in result.interval]
            write_json(
                result._asdict() | {"accuracy": finite(result.accuracy), "interval": interval}
            )
    else:
        console = drawing.console()
        console.file = sys.stderr if prints_rows else sys.stdout
        console.print(_table(accuracies))


def _table(accuracies: Sequence[Accuracy]) -> Table:
    table = drawing.table("model", "group", ">pairs", ">accuracy", ">95% interval")
    for result in accuracies:
        name = ", ".join(cell or "NA" for cell in result.group) or "all"
        numbers = ["NA", ""]
        if result.pairs:
            numbers = [f"{result.accuracy:.1%}", "{:.1%} to {:.1%}".format(*result.interval)]
        model, style = ("", "") if result.group else (result.model, "bold")
        table.add_row(inert(model), inert(name), f"{result.pairs:,}", *numbers, style=style)
    return table
