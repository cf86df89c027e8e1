from typing import Any, cast

import click
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text

from .. import load
from ..engine.decoding.sampling import Sampling
from ..engine.model import reader_of
from ..engine.prompts.reader import PromptOptions
from ..tour import STOPS, Lesson, stops_of
from ..tour.jsonable import jsonable
from . import drawing, options
from .inputs import read_source, warn_of_trailing_space
from .options import Keywords, option
from .pictures import PICTURES
from .terminal import note, write_json

focus_options = options.group(
    "focus_options",
    option("--layer", type=int, help="The block to look inside, from 0."),
    option("--head", type=int, help="The attention head to follow, from 0."),
    option("--position", type=int, help="The token to follow, from 0.  [default: the last]"),
    option("--neuron", type=int, help="The neuron to follow.  [default: the one that fires most]"),
    option("--seed", type=click.IntRange(0), help="For the draws at stop 3.  [default: 1]"),
)


@click.command("explain")
@options.source
@focus_options
@click.option(
    "--stop",
    "numbers",
    type=click.IntRange(1, len(STOPS)),
    multiple=True,
    help="Show only this stop. Repeatable.",
)
@click.option("--html", metavar="FILE", help="Write the tour as one self-contained web page.")
@click.option("--output", "-o", metavar="FILE", help="Draw one --stop's picture into an .svg file.")
@options.sampling
@options.prompt_options
@options.loading
@options.as_json
def command(
    source: Keywords,
    focus_options: Keywords,
    numbers: tuple[int, ...],
    html: str | None,
    output: str | None,
    sampling: Keywords,
    prompt_options: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Follow one prediction for TEXT through the model, in 16 stops, with the real numbers."""
    if html and (numbers or as_json):
        raise click.UsageError("--html writes every stop, so it cannot go with --stop or --json.")
    if output is not None and (len(numbers) != 1 or as_json or not output.lower().endswith(".svg")):
        raise click.UsageError("-o names an .svg file for one --stop, and cannot go with --json.")
    prompt = read_source(**source)
    edits = prompt_options.pop("edits")
    warn_of_trailing_space(prompt)
    model = load(**loading)
    ids = reader_of(model).read(prompt, cast("PromptOptions", prompt_options)).ids
    lesson = Lesson(model, ids, edits)
    if lesson.lacking:
        note(lesson.lacking)
    focus = lesson.focus(**focus_options, sampling=Sampling(**sampling))
    if html:
        from ..explorer.export import write_page

        write_page(lesson, focus, html)
        note(f"Wrote {html}. It opens in any browser, with no network.")
        return

    if output:
        from ..explorer.export import write_figure

        write_figure(lesson, focus, numbers[0], output)
        note(f"Wrote {output}.")
        return

    console = drawing.console()
    width = min(console.width, 96)
    if not as_json:
        console.print(
            f"Following {lesson.labels[focus.position]} (position {focus.position}) through block "
            f"{focus.layer}, head {focus.head}. Choose with --position, --layer and --head.",
            width=width,
        )
    for number in numbers or range(1, len(STOPS) + 1):
        spec = stops_of(model)[number - 1]
        name, title, stop = spec.name, spec.title, spec.visit(lesson, focus)
        if as_json:
            write_json({"number": number, "name": name, "title": title, **jsonable(stop)})
            continue
        parts: list[Any] = [" ".join(stop.sentences), Text(stop.formula, "italic")]
        console.print()
        heading = Text(f"{number}. {title}", "bold")
        console.print(Rule(heading, align="left", style="dim"), width=width)
        for part in [*parts, *(PICTURES[name](stop.data, focus) if stop.data else [])]:
            console.print(Padding(part, (1, 0, 0, 2), expand=False), width=width)
