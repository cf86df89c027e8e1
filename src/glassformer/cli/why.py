import re

import click

from .. import Seq2Seq, lens, load
from ..lens.metrics import NAMES
from . import options
from .inputs import read_source, warn_of_trailing_space
from .options import Keywords, option
from .terminal import write, write_json

method = options.group(
    "method",
    option(
        "--baseline",
        type=click.Choice(["mean", "zero"]),
        help="Explain the whole prediction, with parts set to this, and not one word's route.",
    ),
    option(
        "--metric",
        type=click.Choice([name for name in NAMES if name != "kl"]),
        help="[default: by the answers]",
    ),
    option("--parts", default=20, help="How many to measure."),
)


@click.command("why")
@options.source
@click.option("--answer", metavar="TEXT", help="With its leading space.  [default: the top token]")
@click.option("--wrong", metavar="TEXT", help="Explain why the answer, and not this.")
@click.option("--because", metavar="TEXT|POS", help="The word to replace, or its position.")
@click.option("--instead", metavar="TEXT", help="Its replacement.")
@click.option("--target", metavar="TEXT", help="What an encoder-decoder has written so far.")
@method
@click.option("--output", "-o", metavar="FILE", help="Also draw the graph, into an .svg file.")
@options.prompt_options
@options.loading
@options.as_json
def command(
    source: Keywords,
    answer: str | None,
    wrong: str | None,
    because: str | None,
    instead: str | None,
    target: str | None,
    method: Keywords,
    output: str | None,
    prompt_options: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Show which word the prediction after TEXT depends on, and which heads and neurons carry that."""
    prompt = read_source(**source)
    warn_of_trailing_space(prompt)
    word = int(because) if because and re.fullmatch(r"-?[0-9]+", because) else because
    if isinstance(word, int) and re.search(rf"\b{word}\b", prompt):
        raise click.UsageError(
            f"--because {word} may be a position, or the number in the text. For the number, give it "
            f"with what stands next to it, as in --because ' {word}'. For a position, give its word."
        )
    asked = prompt if target is None else Seq2Seq(prompt, target)
    answers = answer if wrong is None else (answer, wrong)
    why = lens.why(
        load(**loading), asked, answers, because=word, instead=instead, **method, **prompt_options
    )
    if output is not None:
        why.save(output)
    if as_json:
        write_json(why.to_json() | {"sentences": why.sentences})
    else:
        write(f"{why!r}\n")
