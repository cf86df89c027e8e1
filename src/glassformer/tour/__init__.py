"""One prediction in sixteen stops: the numbers and sentences of `explain` and the explorer."""

from collections.abc import Callable
from typing import NamedTuple

from . import attention, outside, pieces, whole
from .lesson import Focus, Lesson, Stop


class Entry(NamedTuple):
    name: str
    title: str
    visit: Callable[[Lesson, Focus], Stop]


STOPS = (
    Entry("tokens", "Tokens", outside.tokens),
    Entry("function", "The function", outside.function),
    Entry("iteration", "The iteration", outside.iteration),
    Entry("latent", "Latent space", pieces.latent),
    Entry("linear", "Linear maps", pieces.linear),
    Entry("norm", "Layer norm", pieces.norm),
    Entry("softmax", "Softmax", pieces.softmax),
    Entry("mlp", "Feed-forward", pieces.mlp),
    Entry("why", "Why attention", attention.why),
    Entry("hull", "Convex combinations", attention.hull),
    Entry("weights", "Attention weights", attention.weights),
    Entry("causality", "Causality", attention.causality),
    Entry("heads", "Many heads", attention.heads),
    Entry("stack", "A block, and the stack", whole.stack),
    Entry("output", "Final output", whole.output),
    Entry("parameters", "Parameter counts", whole.parameter_counts),
)

__all__ = ["STOPS", "Focus", "Lesson", "Stop"]
