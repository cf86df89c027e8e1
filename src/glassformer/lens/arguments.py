"""Checks of the arguments that several lenses take."""

from typing import TypeAlias

from ..core import checks
from ..engine import prompts
from ..engine.model import Model, reader_of

Answer: TypeAlias = str | int


def one_token(model: Model, answer: object) -> int:
    """The id of an answer, given as an id or as the text of exactly one token."""
    return prompts.one_token(reader_of(model), answer)


def index(name: str, value: object, size: int) -> int:
    """A layer, head or position. A negative one counts from the end."""
    return checks.whole(name, value, -size, size - 1) % size
