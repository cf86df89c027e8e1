import click

from .. import lens
from . import options
from .inputs import read_source, warn_of_trailing_space
from .loading import load
from .options import Keywords
from .terminal import write, write_json


@click.command("why")
@options.source
@click.option("--answer", metavar="TOKEN", help="With its leading space.  [default: the top token]")
@click.option("--wrong", metavar="TOKEN", help="Explain why the answer, and not this.")
@click.option("--parts", default=20, show_default=True, help="How many to measure.")
@click.option("--output", "-o", metavar="FILE", help="Also draw the graph, into an .svg file.")
@options.reading
@options.loading
@options.as_json
def command(
    source: Keywords,
    answer: str | None,
    wrong: str | None,
    parts: int,
    output: str | None,
    reading: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Show which neurons and heads make the prediction after TEXT, by switching each off."""
    prompt = read_source(**source)
    warn_of_trailing_space(prompt)
    why = lens.why(load(**loading), prompt, answer, wrong, parts=parts, **reading)
    if output is not None:
        why.save(output)
    if as_json:
        write_json(why.to_json())
    else:
        write(f"{why!r}\n")
