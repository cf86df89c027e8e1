"""Checks of the arguments that several lenses take."""

from ..core import checks
from ..core.errors import InputError
from ..engine.model import Model


def one_token(model: Model, answer: str | int) -> int:
    """The id of an answer, given as an id or as the text of exactly one token."""
    if not isinstance(answer, str):
        return checks.whole("An answer's id", answer, 0, model.config.vocab_size - 1)
    tokens = model.tokenizer.tokens(answer, special=True)
    if len(tokens) == 1:
        return tokens[0].id
    pieces = ", ".join(repr(token.text) for token in tokens[:8])
    spaced = f" {answer}"
    if answer and not answer.startswith(" ") and len(model.tokenizer.encode(spaced)) == 1:
        advice = f"With its leading space, {spaced!r} is one."
    else:
        advice = "Choose another word, or use only the first piece."
    raise InputError(
        f"The answer {answer!r:.60} is {len(tokens)} tokens ({pieces}), and must be one. {advice}"
    )


def index(name: str, value: int, size: int) -> int:
    """A layer, head or position. A negative one counts from the end."""
    return checks.whole(name, value, -size, size - 1) % size
