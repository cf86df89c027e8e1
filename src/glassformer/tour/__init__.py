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

    def visit(self, lesson: Lesson, focus: Focus) -> Stop:
        """A stop whose step the model skips has no data, because its numbers would be false."""
        if missing := [
            name for name in _NEEDS.get(self.name, ()) if lesson.lacks(name, focus.layer)
        ]:
            return Stop(
                [f"Here the model runs without its {missing[0]}, so this stop does not apply."],
                "",
                {},
            )
        return self.describe(lesson, focus)


_NEEDS = {
    "latent": ["positions"],
    "linear": ["mlp"],
    "norm": ["norm"],
    "mlp": ["mlp", "activation"],
    "stack": ["residual"],
    **{name: ["mask"] for name in ("iteration", "why", "hull", "weights", "causality")},
}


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
    is_rms = "blocks.0.ln1.mean" not in model.taps
    return [s._replace(title="RMS norm") if is_rms and s.name == "norm" else s for s in STOPS]


__all__ = ["STOPS", "Focus", "Lesson", "Stop", "stops_of"]
