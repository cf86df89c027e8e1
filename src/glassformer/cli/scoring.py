"""What the commands that score files share."""

import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import click
from rich.console import RenderableType

from .. import Accuracy, InputError, SuiteAccuracy, load
from ..engine.loading import locate_model
from ..io.text_files import TextFile
from ..scoring.correction import CORRECTIONS
from ..scoring.curves import Curves
from ..scoring.jobs import Models, labels_for
from ..scoring.predictors.masked import MASKINGS
from ..scoring.stimuli.passages import JOINS
from ..scoring.words import UNITS
from ..tables.json_lines import finite
from ..tables.options import FOREIGN_SUFFIXES, KINDS, SUFFIXES
from ..tokenizers.tokenizer import checked_text
from ..training.run_folder import snapshots
from . import drawing, options
from .options import Keywords, flag, option
from .terminal import standard_output, write_json

Result = TypeVar("Result", Accuracy, SuiteAccuracy)


def _token(_context: object, _parameter: object, text: str | None) -> str | int | None:
    return int(text) if text and text.isdecimal() else text and text.replace("\\n", "\n")


def columns(name: str, help: str, *, commas: bool = False) -> click.Option:
    """A flag that may be repeated, or with `commas` be given a list."""

    def names(_context: object, _parameter: object, given: Sequence[str]) -> list[str] | None:
        return [name for text in given for name in (text.split(",") if commas else [text])] or None

    return option(name, metavar="NAME", multiple=True, callback=names, help=f"{help} Repeatable.")


CONTEXT_COLUMN = columns("--context-column", "Read before the text, but not scored.")

FORMAT = (
    option("--input-format", type=click.Choice(KINDS), help="[default: by the file's name]"),
    options.encoding,
    option("--separator", help="Between the input's cells.  [default: as found]"),
    flag("--quotes/--no-quotes", 'Whether " encloses a cell, or is text.  [default: as found]'),
    option("--sheet", help="Of a workbook.  [default: the first]"),
    flag("--header/--no-header", "With none, columns are 1, 2 and so on."),
    flag("--keep-na", "A bare NA is text, not a missing value."),
)

reading = options.group(
    "reading",
    option("--text-column", metavar="NAME", help="Needed unless it is named 'text' or the like."),
    *FORMAT,
)

writing = options.group(
    "writing",
    option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .tsv, .jsonl, .xlsx or .parquet file to write; - is standard output.",
    ),
    option("--output-format", type=click.Choice(KINDS), help="[default: by the file's name]"),
    option(
        "--decimal", type=click.Choice([".", ","]), help="In the output.  [default: the input's]"
    ),
    flag("--exact-csv", "Put no apostrophe before cells that a spreadsheet would run."),
    flag("--long", "A row for each model, with model and step columns."),
    options.progress,
)

START_TOKEN = option(
    "--start-token", metavar="TEXT|ID", callback=_token, help="Start from this token."
)
BEGINNING = (
    option("--bos/--no-bos", default=None, help="With no start token, the first word is NA."),
    START_TOKEN,
    flag("--leading-space", "Put a space before the first word."),
    flag(
        "--verbatim", "Score the exact characters: no NFC, and no change to spaces or line breaks."
    ),
)
CORRECTION = option(
    "--correction", type=click.Choice(CORRECTIONS), help=f"[default: {CORRECTIONS[0]}]"
)
JOIN = option(
    "--join",
    type=click.Choice(JOINS),
    help="Between regions.  [default: auto, by the script, punctuation and hyphens]",
)
WINDOWS = (
    option("--window", type=int, help="Tokens read at once.  [default: the context, up to 8,192]"),
    option("--stride", type=int, help="How far the window moves.  [default: half of it]"),
)
METHOD = (
    option("--unit", type=click.Choice(list(UNITS)), help="[default: bits]"),
    *BEGINNING,
    *WINDOWS,
    option(
        "--context-words", type=int, metavar="N", help="Show the model only N words before each."
    ),
    option(
        "--masking",
        type=click.Choice(MASKINGS),
        help="For a masked model: mask the rest of a token's word too, or not.  [default: word]",
    ),
    options.edit,
)


_SNAPSHOTS = flag("--snapshots", "Take every step-N of each training run's folder.")
loading = options.loading_of("gpt2", _SNAPSHOTS, several=True)


plot = click.option(
    "--plot", metavar="FILE", help="Draw accuracy against step, as .svg, .png or .pdf."
)


def load_models(loading: Keywords, writing: Keywords) -> Models:
    """Several are loaded in turn, but are looked for now, so that a wrong name costs no work."""
    options = dict(loading)
    names = list(dict.fromkeys(options.pop("model")))
    if options.pop("snapshots", False):
        names = [snapshot for name in names for snapshot in _snapshots(name)]
    if writing.get("long") and (revision := options.pop("revision", None)):
        names = [f"{name}@{revision}" for name in names]
    if len(names) == 1:
        return load(names[0], **options)
    for name in names:
        locate_model(name, options.get("revision"))
    loaders = [partial(load, name, **options) for name in names]
    return dict(zip(labels_for(names), loaders, strict=True))


def _snapshots(run: str) -> list[str]:
    folder = Path(os.path.expanduser(run))  # noqa: PTH111 (Path's raises for an unknown user)
    if not (found := os.path.isdir(folder) and snapshots(folder)):  # noqa: PTH112
        raise InputError(
            f"{run} has no step-N folders, which train --keep-every writes. For a hub model, name "
            "each step, as in -m NAME@step1000."
        )
    return [f"{os.path.normpath(run)}@{snapshot.name}" for snapshot in found]


def is_file(source: str, must_be: bool) -> bool:
    """Whether the argument names a file. If it does not, it is a sentence to score."""
    if source == "-" or os.path.exists(source):  # noqa: PTH110 (Path's can raise)
        return True
    has_suffix = source.lower().endswith((*SUFFIXES, *FOREIGN_SUFFIXES, ".gz"))
    if must_be or has_suffix or re.fullmatch(r"\S*(/\S*|\w\.[a-z]{2,5})", source):
        raise InputError(f"There is no file {source}.")
    if not source.strip():
        raise InputError("The sentence is empty.")
    return False


@contextmanager
def as_file(sentence: str) -> Iterator[TextFile]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sentence")
        path.write_text(checked_text(sentence), encoding="utf-8")
        yield TextFile(path, repr(sentence), None)


def default_to_standard_output(writing: Keywords, as_json: bool) -> bool:
    """Sends the rows there unless a file is named, and says whether they go there."""
    if writing.get("output", "-") != "-":
        return False
    writing["output"] = standard_output()
    if as_json:
        writing.setdefault("output_format", "jsonl")
    return True


def accuracy_cells(result: Accuracy | SuiteAccuracy) -> list[str]:
    if math.isnan(result.accuracy):
        return ["NA", ""]
    return [f"{result.accuracy:.1%}", "{:.1%} to {:.1%}".format(*result.interval)]


def report_accuracies(
    score: Callable[..., list[Result]],
    render: Callable[[Sequence[Result]], RenderableType],
    writing: Keywords,
    plot: str | None,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Calls `score` with the models and `writing`, and prints and plots the accuracies.

    No rows are written unless an output or a format is named. If they have standard output, the
    accuracies go to standard error.
    """
    wants_rows = "output" in writing or "output_format" in writing
    prints_rows = wants_rows and default_to_standard_output(writing, as_json)
    models = load_models(loading, writing)
    if plot:
        Curves.check(models, plot)
    results = score(models, **writing)
    if as_json and not prints_rows:
        for result in results:
            interval = [finite(end) for end in result.interval]
            write_json(
                result._asdict() | {"accuracy": finite(result.accuracy), "interval": interval}
            )
    else:
        console = drawing.console()
        console.file = sys.stderr if prints_rows else sys.stdout
        console.print(render(results))
    if plot:
        Curves(results).save(plot)
