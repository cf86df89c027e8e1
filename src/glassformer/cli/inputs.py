"""Gets a command's text from its argument, a file or standard input."""

import glob
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import click

from ..io.text_files import opened
from ..io.writing import protecting, refuse_to_append
from .terminal import note

T = TypeVar("T")


def read_file(file: str, encoding: str | None = None) -> str:
    """The file stays protected from outputs until the command ends."""
    return until_the_end(opened(file, encoding)).text()


def until_the_end(resource: AbstractContextManager[T]) -> T:
    return click.get_current_context().find_root().with_resource(resource)


def input_files(_context: object, _parameter: object, names: Sequence[str]) -> Sequence[str]:
    """A command's file arguments. Windows' shells leave their wildcards to the program."""
    if sys.platform == "win32":
        names = [path for name in names for path in sorted(glob.glob(name)) or [name]]  # noqa: PTH207
    for name in filter(os.path.isfile, names):
        with protecting(Path(name)):
            refuse_to_append(sys.stdout)
    return names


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
