"""The flags that commands share. Each group reaches its command as one dictionary of keywords."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ..backends import ALL_PRECISIONS, BACKENDS
from .edits import parse_edits
from .inputs import input_files

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
Keywords = dict[str, Any]


def group(name: str, *parameters: click.Parameter) -> Decorator:
    """Adds the parameters to a command, and passes it those that were given as `name`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> None:
            values = {p.name: given.pop(p.name) for p in parameters if p.name}
            command(**given, **{name: {k: v for k, v in values.items() if v is not None}})

        later = getattr(command, "__click_params__", [])
        gather.__click_params__ = [*later, *reversed(parameters)]  # type: ignore[attr-defined]
        return gather

    return decorate


def option(*names: str, **settings: Any) -> click.Option:
    has_default = type(settings.get("default")) in (int, str)
    return click.Option(names, show_default=has_default, **settings)


def flag(name: str, help: str) -> click.Option:
    """As --x, or --x/--no-x. If it is not given, the library's default holds."""
    return option(name, is_flag=True, default=None, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
course = click.option(
    "--course",
    metavar="FILE",
    help="Your own opening prompt, examples and exercises. See `course`.",
)
files = click.argument("files", metavar="FILE...", nargs=-1, callback=input_files, required=True)
encoding = option("--encoding", help="[default: as found]")
progress = flag("--progress/--no-progress", "[default: on a terminal]")


def loading_of(default: str, *more: click.Option, several: bool = False) -> Decorator:
    model = option("--model", "-m", default=default, help="A hub name, NAME@REVISION or a folder.")
    if several:
        help = f"A hub name, NAME@REVISION or a folder. Repeatable.  [default: {default}]"
        model = option("--model", "-m", default=[default], multiple=True, help=help)
    return group(
        "loading",
        model,
        *more,
        option(
            "--revision", help="A branch, tag or commit of a hub model, such as Pythia's step1000."
        ),
        option(
            "--precision", type=click.Choice(ALL_PRECISIONS), help="Of the weights.  [default: f32]"
        ),
        option("--backend", type=click.Choice(BACKENDS), help="[default: native]"),
        option("--device", help="For the torch backend: cpu, cuda or mps."),
        option("--threads", type=int, help="[default: GLASSFORMER_THREADS, or one for each core]"),
    )


loading = loading_of("gpt2")

edit = option(
    "--edit",
    "edits",
    multiple=True,
    metavar="EDIT",
    callback=lambda _context, _parameter, texts: [e for t in texts for e in parse_edits(t)],
    help="Change a tap, as in 'zero blocks.9.attn.z head=9'. Also JSON, or @FILE. Repeatable.",
)

source = group(
    "source",
    click.Argument(["text"], required=False),
    option("--file", "-f", metavar="FILE", help="Read the text from a file; - is standard input."),
    encoding,
)

bos = flag(
    "--bos/--no-bos",
    "Put the start token before the text.  [default: if the model's tokenizer does]",
)

special = flag(
    "--special/--no-special",
    "Read <|endoftext|> as that token, or as text.  [default: as text only in a table]",
)

prompt_options = group(
    "prompt_options",
    bos,
    special,
    flag("--truncate", "Keep the end of a prompt that is longer than the context."),
    edit,
)

sampling = group(
    "sampling",
    option("--temperature", "-t", type=float, help="0 takes the best token.  [default: 1]"),
    option("--top-k", type=int, help="Keep only the k most likely tokens."),
    option("--top-p", type=float, help="Keep the fewest tokens whose probabilities reach p."),
    option("--min-p", type=float, help="Drop tokens under p times the best token's probability."),
    option("--repetition-penalty", type=float, help="Over 1 discourages tokens already seen."),
)
