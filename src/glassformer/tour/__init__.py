"""One prediction in sixteen stops: the numbers and sentences of `explain` and the explorer."""

from collections.abc import Callable
from typing import NamedTuple

from ..engine.model import Model
from . import attention, positionwise, prediction, stack
from .lesson import Focus, Lesson, Stop


class StopSpec(NamedTuple):
    name: str
    title: str
    describe: Callable[[Lesson, Focus], Stop]
    needs: tuple[str, ...] = ()  # the ingredients that it describes

    def visit(self, lesson: Lesson, focus: Focus) -> Stop:
        """A stop whose step the model skips has no data, because its numbers would be false."""
        for name in self.needs:
            if lesson.lacks(name, focus.layer):
                reason = f"Here the model runs without its {name}, so this stop does not apply."
                return Stop([reason])
        return self.describe(lesson, focus)


STOPS = (
    StopSpec("tokens", "Tokens", prediction.tokens),
    StopSpec("function", "The function", prediction.function),
    StopSpec("iteration", "The iteration", prediction.iteration, needs=("mask",)),
    StopSpec("latent", "Latent space", positionwise.latent, needs=("positions",)),
    StopSpec("linear", "Linear maps", positionwise.linear, needs=("mlp",)),
    StopSpec("norm", "Layer norm", positionwise.norm, needs=("norm",)),
    StopSpec("softmax", "Softmax", positionwise.softmax),
    StopSpec("mlp", "Feed-forward", positionwise.mlp, needs=("mlp", "activation")),
    StopSpec("why", "Why attention", attention.why, needs=("mask",)),
    StopSpec("hull", "Convex combinations", attention.hull, needs=("mask",)),
    StopSpec("weights", "Attention weights", attention.weights, needs=("mask",)),
    StopSpec("causality", "Causality", attention.causality, needs=("mask",)),
    StopSpec("heads", "Many heads", attention.heads),
    StopSpec("stack", "A block, and the stack", stack.stack, needs=("residual",)),
    StopSpec("output", "Final output", stack.output),
    StopSpec("parameters", "Parameter counts", stack.parameter_counts),
)


def stops_of(model: Model) -> list[StopSpec]:
    """The stops, with titles that suit this model."""
    is_rms = "blocks.0.ln1.mean" not in model.taps
    return [s._replace(title="RMS norm") if is_rms and s.name == "norm" else s for s in STOPS]


__all__ = ["STOPS", "Focus", "Lesson", "Stop", "stops_of"]
