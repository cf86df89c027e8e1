from collections.abc import Sequence
from functools import partial
from itertools import groupby
from statistics import fmean

import click
from rich.console import Group, RenderableType

from .. import SuiteAccuracy, suite_file
from ..display.text import sanitized
from ..scoring.stimuli.passages import JOINS
from . import drawing, options, scoring
from .options import Keywords, option

method = options.group(
    "method",
    option("--join", type=click.Choice(JOINS), help="Between regions.  [default: space]"),
    *scoring.METHOD,
    options.encoding,
)


@click.command("suite")
@options.files
@method
@scoring.writing
@scoring.plot
@scoring.loading
@options.as_json
def command(
    files: tuple[str, ...],
    method: Keywords,
    writing: Keywords,
    plot: str | None,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Run SyntaxGym's JSON test suites, and say how often each prediction holds.

    With -o, each region's surprisal is written too.
    """
    score = partial(suite_file, files=files, **method)
    scoring.report_accuracies(score, _reports, writing, plot, loading, as_json)


def _reports(results: Sequence[SuiteAccuracy]) -> RenderableType:
    return Group(*(_report(list(own)) for _, own in groupby(results, lambda result: result.model)))


def _report(results: Sequence[SuiteAccuracy]) -> RenderableType:
    table = drawing.table("suite", ">prediction", ">items", ">accuracy", ">95% interval")
    for result in results:
        counts = str(result.prediction), f"{result.items:,}"
        table.add_row(sanitized(result.suite), *counts, *scoring.accuracy_cells(result))
    model, start = results[0].model, results[0].start_token
    summary = f"{model}, with {f'the start token {start}' if start else 'no start token'}."
    firsts = [result.accuracy for result in results if result.items and not result.prediction]
    if len(firsts) > 1:
        summary += f" The mean of {len(firsts)} suites, by prediction 0, is {fmean(firsts):.1%}."
    return Group(table, sanitized(summary))
