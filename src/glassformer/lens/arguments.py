"""Checks of the arguments that several lenses take."""

from ..core import checks
from ..engine import prompts
from ..engine.model import Model


def one_token(model: Model, answer: str | int) -> int:
    """The id of an answer, given as an id or as the text of exactly one token."""
    return prompts.one_token(model._reader, answer)


def index(name: str, value: int, size: int) -> int:
    """A layer, head or position. A negative one counts from the end."""
    return checks.whole(name, value, -size, size - 1) % size
