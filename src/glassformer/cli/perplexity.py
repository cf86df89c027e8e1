import click

from .. import Perplexity, perplexity_files
from ..scoring.perplexity.evaluation import described
from ..tables.json_lines import finite
from . import options, scoring
from .options import Keywords, flag, option
from .terminal import note, write, write_json

method = options.group(
    "method",
    options.bos,
    options.special,
    scoring.START_TOKEN,
    *scoring.WINDOWS,
    options.edit,
    option("--scheduler", metavar="ADDRESS", help="Score on the workers of this Dask scheduler."),
    flag("--restart", "Discard what an earlier run left unfinished."),
)


@click.command("perplexity")
@options.files
@scoring.reading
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
    """Give the perplexity of each plain file, or of each document in JSON Lines or a table.

    A row for each document goes to standard output, and the total to standard error. With -o, the
    total goes to standard output, and a killed run resumes when the command is repeated.
    """
    has_file = not scoring.default_to_standard_output(writing, as_json)
    if not has_file:
        writing.setdefault("output_format", "tsv")
    models = scoring.load_models(loading, writing)
    found = perplexity_files(models, files, **reading, **method, **writing)
    for label, total in found.items() if isinstance(found, dict) else [("", found)]:
        summary = f"{label}: {_summary(total)}" if label else _summary(total)
        if not has_file:
            note(summary)
        elif as_json:
            values = {name: finite(value) for name, value in described(total).items()}
            write_json(
                ({"model": label} if label else {}) | {"documents": total.documents} | values
            )
        else:
            write(summary + "\n")


def _summary(total: Perplexity) -> str:
    documents = f" in {total.documents:,} documents" if total.documents != 1 else ""
    if not total.tokens:
        return "No token was scored: a text needs two tokens, or one with --bos."
    return (
        f"Perplexity {total.perplexity:,.3f} a token and {total.word_perplexity:,.6g} a word; "
        f"{total.bits_per_byte:.4f} bits a byte; {total.tokens:,} tokens{documents}."
    )
