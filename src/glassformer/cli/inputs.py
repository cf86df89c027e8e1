"""Gets a command's text from its argument, a file or standard input."""

import glob
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import click

from ..text.files import opened
from .terminal import note

T = TypeVar("T")


def read_file(file: str, encoding: str | None = None) -> str:
    """The file stays protected from outputs until the command ends."""
    return until_the_end(opened(file, encoding)).text()


def until_the_end(resource: AbstractContextManager[T]) -> T:
    return click.get_current_context().find_root().with_resource(resource)


def expand_wildcards(_context: object, _parameter: object, names: Sequence[str]) -> Sequence[str]:
    """Expand globs in file arguments on Windows, whose shells leave that to the program."""
    if sys.platform != "win32":
        return names
    return [path for name in names for path in sorted(glob.glob(name)) or [name]]  # noqa: PTH207


def read_source(
    text: str | None = None, file: str | None = None, encoding: str | None = None
) -> str:
    if text is not None and file is not None:
        raise click.UsageError("Give the text as an argument or with --file, not both.")
    if text is not None:
        return text
    if file is None and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Give a text: as an argument, with --file, or on standard input.")
    return read_file(file or "-", encoding)


def warn_of_trailing_space(*prompts: str) -> None:
    if any(prompt.endswith(" ") for prompt in prompts):
        note(
            "Warning: The prompt ends in a space, which hurts the prediction: a word's token "
            "carries the space before it. The prompt is kept as typed."
        )
