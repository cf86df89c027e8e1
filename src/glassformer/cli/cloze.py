import click

from .. import Cloze, Model, cloze, cloze_file
from ..display.text import percent, sanitized
from . import drawing, options, scoring
from .options import Keywords, option

reading = options.group(
    "reading",
    scoring.columns("--context-column", "What comes before the word."),
    option("--text-column", metavar="NAME", help="A target, to be given its probability and rank."),
    *scoring.FORMAT,
)

method = options.group(
    "method",
    option("--top", default=10, help="Words to give."),
    scoring.CORRECTION,
    *scoring.BEGINNING,
    scoring.JOIN,
    options.edit,
)


@click.command("cloze")
@click.argument("source", metavar="FILE|CONTEXT")
@reading
@method
@scoring.writing
@scoring.loading
@options.as_json
def command(
    source: str,
    reading: Keywords,
    method: Keywords,
    writing: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Give the likeliest next whole words, after a context or after each one in a file.

    A masked model fills a blank instead, written ___ or [MASK].
    """
    is_file = scoring.is_file(source, must_be=bool(reading))
    model = scoring.load_models(loading, writing)
    is_printed = scoring.default_to_standard_output(writing, as_json)
    if is_file:
        cloze_file(model, source, **reading, **method, **writing)
    elif is_printed and isinstance(model, Model) and not {"output_format", "long"} & writing.keys():
        _show(cloze(model, source.strip(), **method))
    else:
        with scoring.as_file(source) as file:
            cloze_file(model, file, input_format="text", **method, **writing)


def _show(result: Cloze) -> None:
    table = drawing.table("word", ">probability", "")
    for word, probability in result.words:
        share = probability / result.words[0].probability
        table.add_row(sanitized(word), percent(probability), drawing.bar(share))
    drawing.console().print(table)
