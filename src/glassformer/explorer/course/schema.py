"""What a course's file may hold. It is data alone, and names no code."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from ..view import Index, Strict

Token = Annotated[str, Field(min_length=1, max_length=100)]
Text = Annotated[str, Field(max_length=2000)]
Value = str | int | float

# For each quantity, the fields that it needs.
QUANTITIES = {
    "tokens": (),
    "probability": ("token",),
    "chance": ("token",),
    "loss": ("token",),
    "logit": ("token",),
    "lead": ("token", "rival"),
    "candidates": (),
    "tap": ("tap", "at"),
    "parameters": (),
    "accuracy": (),
}
SHARES = ("probability", "chance", "accuracy")
GRADE_COLUMNS = ("file", "student", "score", "out_of", "error")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Quantity(Strict):
    """A number that the model gives for a view."""

    of: Literal[*QUANTITIES]  # type: ignore[valid-type]
    token: Token | None = None
    rival: Token | None = None
    tap: str | None = None
    at: list[int] | None = None
    part: Literal["total", "embeddings", "attention", "feed_forward"] = "total"
    percent: bool = False  # whether it is told and answered as a percentage

    @model_validator(mode="after")
    def _has_its_fields(self) -> "Quantity":
        for name in ("token", "rival", "tap", "at"):
            if (name in QUANTITIES[self.of]) != (getattr(self, name) is not None):
                need = "needs" if getattr(self, name) is None else "takes no"
                raise ValueError(f"The quantity {self.of!r} {need} {name}")
        return self


class NumberCheck(Quantity):
    kind: Literal["number"]
    tolerance: float = Field(ge=0)


class PredictCheck(Strict):
    kind: Literal["predict"]
    of: Literal["likeliest", "drawn"] = "likeliest"
    choices: list[Token] = Field(default_factory=list)


class FindCheck(Strict):
    kind: Literal["find"]
    of: Literal["previous_token", "induction", "duplicate_token", "attends", "supports", "word"]
    at_least: float = Field(0.5, gt=0, le=1)
    key: int | None = None  # the position that a head attends to
    token: Token | None = None  # that a head supports

    @model_validator(mode="after")
    def _has_its_fields(self) -> "FindCheck":
        for of, name in (("attends", "key"), ("supports", "token")):
            if self.of == of and getattr(self, name) is None:
                raise ValueError(f"Finding by {of!r} needs {name}")
        return self


class GoalCheck(Quantity):
    kind: Literal["goal"]
    at_least: float | None = None
    at_most: float | None = None
    may_change: list[Literal["heads", "prompt", "temperature", "top_k", "top_p", "run"]] = Field(
        min_length=1
    )
    most_heads: Index = 3
    most_steps: Index | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> "GoalCheck":
        if self.at_least is None and self.at_most is None:
            raise ValueError("A goal needs at_least or at_most")
        highest = max(self.at_least or 0, self.at_most or 0)
        if self.of in SHARES and highest > (100 if self.percent else 1):
            raise ValueError(f"The {self.of} is at most 1, or 100 with percent = true")
        return self


Check = Annotated[NumberCheck | PredictCheck | FindCheck | GoalCheck, Field(discriminator="kind")]


class Exercise(Strict):
    """One variant of an exercise."""

    id: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")
    title: Text
    question: Text
    hints: list[Text] = Field(default_factory=list)
    explanation: Text = ""  # shown once it is solved
    view: dict[str, Any] = Field(default_factory=dict)
    # How the view changes after an answer. The values and the check are of that later view.
    then: dict[str, Any] = Field(default_factory=dict)
    values: dict[str, Quantity] = Field(default_factory=dict)  # for the question to quote
    check: Check
    odd_spaces: bool = False  # whether spaces that look like slips are meant


class Example(Strict):
    about: Text
    prompt: Text
    twin: Text | None = None  # Compare's second prompt


class Opening(Strict):
    """All of the file but its exercises."""

    version: Literal[1] = 1
    title: Text
    model: str = "gpt2"
    prompt: Text = Field(min_length=1)
    examples: list[Example] = Field(default_factory=list)


def filled(value: Any, names: dict[str, Any]) -> Any:
    """Replaces each {name} that is among these. A text that is only that takes the value's type."""
    if isinstance(value, dict):
        return {key: filled(own, names) for key, own in value.items()}
    if isinstance(value, list):
        return [filled(own, names) for own in value]
    if not isinstance(value, str):
        return value
    if whole := _PLACEHOLDER.fullmatch(value):
        return names.get(whole[1], value)
    return _PLACEHOLDER.sub(lambda match: str(names.get(match[1], match[0])), value)


def placeholders(value: Any) -> set[str]:
    return set(_PLACEHOLDER.findall(repr(value)))
