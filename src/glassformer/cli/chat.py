import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

import click

from .. import Chat, InputError, load
from ..io.text_files import opened
from . import options
from .options import Keywords, option
from .terminal import note, write, write_json

generation = options.group(
    "generation",
    option("--max-tokens", "-n", type=int, help="The most tokens in a reply.  [default: 512]"),
    option("--seed", type=int, help="The same seed gives the same replies."),
    option("--stop", multiple=True, help="End a reply at this string. Repeatable."),
    option(
        "--truncate/--no-truncate",
        default=True,
        help="Forget the oldest turns when the context is full.  [default: truncate]",
    ),
    options.edit,
)


@click.command("chat")
@click.argument("message", required=False)
@click.option("--system", metavar="TEXT", help="Instructions that open the conversation.")
@click.option("--begin", default="", metavar="TEXT", help="The first words of each reply.")
@click.option(
    "--template-argument",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    help="For the chat template, such as Qwen3's enable_thinking=false. Repeatable.",
)
@generation
@options.sampling
@options.loading_of("HuggingFaceTB/SmolLM2-135M-Instruct")
@options.as_json
def command(
    message: str | None,
    system: str | None,
    begin: str,
    arguments: tuple[str, ...],
    generation: Keywords,
    sampling: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Talk to a model that has a chat template. Each line of input is a turn; MESSAGE is just one."""
    chat = Chat(
        load(**loading),
        system,
        template_arguments=dict(map(_named, arguments)),
        **generation,
        **sampling,
    )
    if message is not None:
        return _answer(chat, message, begin, as_json)
    opening = list(chat.messages)
    is_live = sys.stdin.isatty()
    for line in takewhile("/quit".__ne__, _typed_lines() if is_live else _piped_lines()):
        if line == "/reset":
            chat.messages[:] = opening
            continue
        try:
            _answer(chat, line, begin, as_json)
        except (KeyboardInterrupt, InputError) as error:
            if not is_live:
                raise
            note(f"\n{error} (That turn is forgotten. /reset starts again.)")
    return None


def _named(argument: str) -> tuple[str, object]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise click.UsageError(f"--template-argument takes NAME=VALUE, not {argument!r}.")
    with suppress(ValueError):
        return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    return name, value


def _piped_lines() -> Iterator[str]:
    with opened("-") as file:
        yield from filter(None, map(str.strip, file.lines()))


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` a line editor)
    note("/reset starts again, Ctrl-C drops a reply, and /quit or Ctrl-D leaves.")
    with suppress(EOFError):
        while True:
            yield from filter(None, [input("\n> ").strip()])


def _answer(chat: Chat, text: str, begin: str, as_json: bool) -> None:
    pieces = chat.stream(text, begin=begin)
    if as_json:
        *_, piece = pieces
        reply = chat.messages[-1]["content"]
        write_json({"message": text, "text": reply, "finish_reason": piece.finish_reason})
        return
    write(begin)
    for piece in pieces:
        write(piece)
    write("\n")
    if piece.finish_reason == "length":
        note("(Cut short by --max-tokens, or by the end of the model's context.)")
