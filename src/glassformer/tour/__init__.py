"""One prediction in sixteen stops: the numbers and sentences of `explain` and the explorer."""

from collections.abc import Callable
from typing import NamedTuple

from ..engine.model import Model, runner_of
from . import attention, positionwise, prediction, stack
from .lesson import Focus, Lesson, Stop


class StopSpec(NamedTuple):
    name: str
    title: str
    visit: Callable[[Lesson, Focus], Stop]


STOPS = (
    StopSpec("tokens", "Tokens", prediction.tokens),
    StopSpec("function", "The function", prediction.function),
    StopSpec("iteration", "The iteration", prediction.iteration),
    StopSpec("latent", "Latent space", positionwise.latent),
    StopSpec("linear", "Linear maps", positionwise.linear),
    StopSpec("norm", "Layer norm", positionwise.norm),
    StopSpec("softmax", "Softmax", positionwise.softmax),
    StopSpec("mlp", "Feed-forward", positionwise.mlp),
    StopSpec("why", "Why attention", attention.why),
    StopSpec("hull", "Convex combinations", attention.hull),
    StopSpec("weights", "Attention weights", attention.weights),
    StopSpec("causality", "Causality", attention.causality),
    StopSpec("heads", "Many heads", attention.heads),
    StopSpec("stack", "A block, and the stack", stack.stack),
    StopSpec("output", "Final output", stack.output),
    StopSpec("parameters", "Parameter counts", stack.parameter_counts),
)


def stops_of(model: Model) -> list[StopSpec]:
    """The stops, with titles that suit this model."""
    is_rms = not runner_of(model).architecture.centres("blocks.0.ln1")
    return [s._replace(title="RMS norm") if is_rms and s.name == "norm" else s for s in STOPS]


__all__ = ["STOPS", "Focus", "Lesson", "Stop", "stops_of"]
