from collections.abc import Sequence
from functools import partial

import click
from rich.table import Table

from .. import Accuracy, pairs_file
from ..display.text import sanitized
from ..scoring.pairs import ORDERS
from . import drawing, options, scoring
from .options import Keywords, option

reading = options.group(
    "reading",
    option("--good", metavar="NAME", help="Needed unless it is named 'good' or 'sentence_good'."),
    option("--bad", metavar="NAME", help="Likewise."),
    option(
        "--alternating",
        type=click.Choice(list(ORDERS)),
        help="A pair's sentences are on consecutive lines or rows, in this order.",
    ),
    option("--text-column", metavar="NAME", help="With --alternating, the column of sentences."),
    scoring.columns("--by", "Give the accuracy for each value of these too.", commas=True),
    scoring.CONTEXT_COLUMN,
    *scoring.FORMAT,
)

method = options.group("method", scoring.JOIN, *scoring.METHOD)


@click.command("pairs")
@options.files
@reading
@method
@scoring.writing
@scoring.plot
@scoring.loading
@options.as_json
def command(
    files: tuple[str, ...],
    reading: Keywords,
    method: Keywords,
    writing: Keywords,
    plot: str | None,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Say how often the model prefers the good sentence of a minimal pair.

    With -o, each row comes back with both surprisals, their difference and the decision.
    """
    score = partial(pairs_file, files=files, **reading, **method)
    scoring.report_accuracies(score, _table, writing, plot, loading, as_json)


def _table(accuracies: Sequence[Accuracy]) -> Table:
    table = drawing.table("model", "group", ">pairs", ">accuracy", ">95% interval")
    for result in accuracies:
        name = ", ".join(cell or "NA" for cell in result.group) or "all"
        model, style = ("", "") if result.group else (result.model, "bold")
        numbers = scoring.accuracy_cells(result)
        table.add_row(sanitized(model), sanitized(name), f"{result.pairs:,}", *numbers, style=style)
    return table
