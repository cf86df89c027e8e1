"""The losses of a run, as a table and as a picture."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from .recipe import Recipe

_MOST_POINTS = 500
_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 390" style="font: 15px sans-serif">'
)
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 660, 40, 340
_BLUE, _ORANGE, _PURPLE, _GREY = "#1d5fe0", "#b54d05", "#7a2fd0", "#566178"


@dataclass
class Losses:
    losses: list[float] = field(default_factory=list)  # from step 1
    held_out: dict[int, float] = field(default_factory=dict)  # by step
    accuracy: dict[int, float] = field(default_factory=dict)  # of a task, on held-out texts

    def table(self, recipe: Recipe) -> str:
        def row(step: int, loss: float | None) -> str:
            values = [loss, self.held_out.get(step), recipe.rate_at(step) if step else None]
            values += [self.accuracy.get(step)] if recipe.task else []
            cells = ("" if value is None else f"{value:.6g}" for value in values)
            return ",".join([str(step), *cells])

        header = "step,loss,held_out_loss,learning_rate" + (
            ",held_out_accuracy" if recipe.task else ""
        )
        rows = (row(step, loss) for step, loss in enumerate([None, *self.losses]))
        return "\n".join([header, *rows, ""])

    def curve(self, recipe: Recipe) -> str:
        """As SVG, with no library. Past a few hundred steps, neighbours are averaged."""
        points = np.column_stack([np.arange(1, len(self.losses) + 1), self.losses])
        pooled = [part.mean(0) for part in np.array_split(points, _MOST_POINTS) if len(part)]
        steps = max(1, recipe.steps)
        losses = _ticks(max([*self.held_out.values(), *(loss for _, loss in pooled), 1e-3]))

        def x(step: float) -> float:
            return round(_LEFT + (_RIGHT - _LEFT) * step / steps, 1)

        def y(share: float) -> float:
            return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

        def line(pairs: Iterable[Iterable[float]], top: float, colour: str, width: int) -> str:
            path = " ".join(f"{x(step)},{y(value / top)}" for step, value in pairs)
            return (
                f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
            )

        marks = ['<rect width="720" height="390" fill="white"/>']
        for loss in losses:
            marks.append(line([(0, loss), (steps, loss)], losses[-1], "#d8dee9", 1))
            marks.append(_text(_LEFT - 8, y(loss / losses[-1]) + 5, f"{loss:g}", "end"))
        whole = [step for step in _ticks(steps) if step <= steps and step % 1 == 0]
        marks += [_text(x(step), _BOTTOM + 20, f"{step:,.0f}") for step in whole]
        marks += [_text(360, 382, "step"), _text(10, 20, "loss, in nats a token:", "start")]
        marks += [line(pooled, losses[-1], _BLUE, 1), _text(190, 20, "training", "start", _BLUE)]
        if self.held_out:
            marks.append(line(self.held_out.items(), losses[-1], _ORANGE, 2))
            marks.append(_text(265, 20, "held out", "start", _ORANGE))
        if self.accuracy:
            marks.append(line(self.accuracy.items(), 1, _PURPLE, 2))
            marks += [
                _text(_RIGHT + 8, y(s) + 5, f"{s:.0%}", "start", _PURPLE) for s in (0, 0.5, 1)
            ]
            marks.append(_text(710, 20, "held-out accuracy", "end", _PURPLE))
        return "\n".join([_SVG, *marks, "</svg>", ""])


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = _GREY) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _ticks(highest: float) -> list[float]:
    """Round numbers from 0, of which the last is at least `highest`."""
    unit = 10.0 ** math.floor(math.log10(highest / 6))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if 6 * unit * factor >= highest)
    return [gap * i for i in range(math.ceil(highest / gap) + 1)]
