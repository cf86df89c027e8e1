"""What the model says without the ingredient that a stop is about."""

from dataclasses import replace
from typing import Any

from ..core.edits import Edit, Without
from ..display.text import on_one_line
from ..support.errors import InputError
from .lesson import Lesson, Stop

CONTINUED = 8  # tokens
_MOST_TOKENS = 128  # of the prompt, as without the mask each new token reruns them all
_BARS = 5

# By stop: the ingredient, and what its switch calls it.
_INGREDIENTS = {
    "latent": ("positions", "the positions"),
    "norm": ("norm", "the norms"),
    "mlp": ("activation", "the activation function"),
    "weights": ("scaling", "the scaling"),
    "causality": ("mask", "the mask"),
    "stack": ("residual", "the residual stream"),
}


def with_ingredient(stop: Stop, name: str, lesson: Lesson, is_off: bool) -> Stop:
    """The stop with its switch, if it has one, and if that is off, with what then happens."""
    if name not in _INGREDIENTS or not stop.data or len(lesson.ids) > _MOST_TOKENS:
        return stop
    ingredient, words = _INGREDIENTS[name]
    try:
        lesson.architecture.lacking([Without(ingredient)])
    except InputError:  # the model has none to take away
        return stop
    if lesson.lacks(ingredient, 0):
        return stop
    data = stop.data | {"ingredient": {"name": ingredient, "words": words}}
    if is_off:
        runs: dict[str, list[Edit]] = {"before": [], "after": [Without(ingredient)]}
        data["without"] = lesson.cached(
            ("without", ingredient),
            lambda: {when: _outcome(lesson, own) for when, own in runs.items()},
        )
    return replace(stop, data=data)


def _outcome(lesson: Lesson, more: list[Edit]) -> dict[str, Any] | None:
    """None if the numbers overflow, as they may without the norms."""
    model, options = lesson.model, dict[str, Any](edits=[*lesson.edits, *more], bos=False)
    room = min(CONTINUED, lesson.config.context - len(lesson.ids) + 1)
    try:
        probs = model.next(lesson.ids, **options).probs[: model.tokenizer.vocab_size]
        text = model.generate(
            lesson.ids, max_tokens=room, temperature=0, ignore_eos=True, **options
        ).text
    except InputError:
        return None
    return {"top": lesson.likeliest(probs, _BARS), "text": on_one_line(text)}
