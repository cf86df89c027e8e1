"""Checks of the arguments that several lenses take."""

from typing import TypeAlias

from ..engine.model import Model, reader_of
from ..engine.prompts.reader import Prompt, PromptOptions
from ..engine.traces.recording import positions_in
from ..support import checks
from ..support.errors import InputError

Answer: TypeAlias = str | int


def one_position(model: Model, prompt: Prompt, pos: int | str, options: PromptOptions) -> int:
    found = positions_in(reader_of(model).read(prompt, options), pos)
    if len(found) > 1:
        raise InputError(f"pos must be one position here, and {pos!r} is {len(found)}.")
    return found[0]


def index(name: str, value: object, size: int) -> int:
    """A layer, head or position. A negative one counts from the end."""
    return checks.whole(name, value, -size, size - 1) % size
