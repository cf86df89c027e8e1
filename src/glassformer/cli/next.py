import click
import numpy as np

from .. import Seq2Seq, load
from ..display.text import percent, visible
from ..engine.prompts.blanks import BLANK
from . import drawing, options
from .inputs import read_source, warn_of_trailing_space
from .options import Keywords
from .terminal import note, write_json


@click.command("next")
@options.source
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, help="Tokens to show."
)
@click.option(
    "--target", metavar="TEXT", help="For an encoder-decoder: what it has written so far."
)
@options.sampling
@options.prompt_options
@options.loading
@options.as_json
def command(
    source: Keywords,
    top: int,
    target: str | None,
    sampling: Keywords,
    prompt_options: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Show the most likely tokens after TEXT, with their probabilities over the whole vocabulary."""
    prompt = read_source(**source)
    warn_of_trailing_space(prompt)
    model = load(**loading)
    if BLANK.search(prompt) and model.config.kind != "masked":
        note(f"Warning: {model.name} reads a blank as plain text. A masked model would fill it.")
    distribution = model.next(
        prompt if target is None else Seq2Seq(prompt, target), **sampling, **prompt_options
    )
    candidates = distribution.top(top)
    others = int(np.count_nonzero(distribution.probs)) - len(candidates)
    rest = max(0.0, 1 - sum(candidate.prob for candidate in candidates)) if others else 0.0
    if as_json:
        write_json({"prompt": prompt, "top": [c._asdict() for c in candidates], "rest": rest})
        return
    table = drawing.table("token", ">id", ">probability", "")
    for token, text, prob in candidates:
        bar = drawing.bar(prob / candidates[0].prob)
        table.add_row(visible(text), str(token), percent(prob), bar)
    if others:
        table.add_row(f"the other {others:,}", "", percent(rest), "", style="dim")
    drawing.console().print(table)
