import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from .. import Chat, InputError, load
from ..text.files import opened
from . import options
from .options import Keywords, option
from .terminal import note, write, write_json

generation = options.group(
    "generation",
    option("--max-tokens", "-n", type=int, help="The most tokens in a reply.  [default: 512]"),
    option("--seed", type=int, help="The same seed gives the same replies."),
    option("--stop", multiple=True, help="End a reply at this string. Repeatable."),
    options.edit,
)


@click.command("chat")
@click.argument("message", required=False)
@click.option("--system", metavar="TEXT", help="Instructions that open the conversation.")
@generation
@options.sampling
@options.loading_of("HuggingFaceTB/SmolLM2-135M-Instruct")
@options.as_json
def command(
    message: str | None,
    system: str | None,
    generation: Keywords,
    sampling: Keywords,
    loading: Keywords,
    as_json: bool,
) -> None:
    """Talk to a model that has a chat template. Each line of input is a turn; MESSAGE is just one."""
    chat = Chat(load(**loading), system, **generation, **sampling)
    if message is None and sys.stdin.isatty():
        return _converse(chat, as_json)
    for line in _piped_lines() if message is None else [message]:
        _answer(chat, line, as_json)
    return None


def _piped_lines() -> Iterator[str]:
    with opened("-") as file:
        yield from filter(None, map(str.strip, file.lines()))


def _converse(chat: Chat, as_json: bool) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` a line editor)
    note("/reset starts again, Ctrl-C drops a reply, and /quit or Ctrl-D leaves.")
    opening = list(chat.messages)
    with suppress(EOFError):
        while (line := input("\n> ").strip()) != "/quit":
            if line == "/reset":
                chat.messages[:] = opening
            elif line:
                try:
                    _answer(chat, line, as_json)
                except KeyboardInterrupt:
                    note("\n(That turn is forgotten.)")
                except InputError as error:
                    note(f"{error} /reset starts again.")


def _answer(chat: Chat, text: str, as_json: bool) -> None:
    for piece in chat.stream(text):
        write("" if as_json else piece)
    if as_json:
        write_json(
            {
                "message": text,
                "text": chat.messages[-1]["content"],
                "finish_reason": piece.finish_reason,
            }
        )
        return
    write("\n")
    if piece.finish_reason == "length":
        note("(Cut short by --max-tokens, or by the end of the model's context.)")
