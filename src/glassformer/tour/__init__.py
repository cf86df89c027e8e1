"""One prediction in sixteen stops: the numbers and sentences of `explain` and the explorer."""

from collections.abc import Callable
from typing import NamedTuple

from ..engine.model import Model, runner_of
from . import attention, positionwise, prediction, stack
from .lesson import Focus, Lesson, Stop


class Entry(NamedTuple):
    name: str
    title: str
    visit: Callable[[Lesson, Focus], Stop]


STOPS = (
    Entry("tokens", "Tokens", prediction.tokens),
    Entry("function", "The function", prediction.function),
    Entry("iteration", "The iteration", prediction.iteration),
    Entry("latent", "Latent space", positionwise.latent),
    Entry("linear", "Linear maps", positionwise.linear),
    Entry("norm", "Layer norm", positionwise.norm),
    Entry("softmax", "Softmax", positionwise.softmax),
    Entry("mlp", "Feed-forward", positionwise.mlp),
    Entry("why", "Why attention", attention.why),
    Entry("hull", "Convex combinations", attention.hull),
    Entry("weights", "Attention weights", attention.weights),
    Entry("causality", "Causality", attention.causality),
    Entry("heads", "Many heads", attention.heads),
    Entry("stack", "A block, and the stack", stack.stack),
    Entry("output", "Final output", stack.output),
    Entry("parameters", "Parameter counts", stack.parameter_counts),
)


def titles(model: Model) -> list[str]:
    """The stops' titles, for this model."""
    is_rms = not runner_of(model).anatomy.centres("blocks.0.ln1")
    return ["RMS norm" if is_rms and entry.name == "norm" else entry.title for entry in STOPS]


__all__ = ["STOPS", "Focus", "Lesson", "Stop", "titles"]
