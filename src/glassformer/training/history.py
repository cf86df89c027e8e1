"""The losses of a run, as a table and as a picture."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .recipe import Recipe

_MOST_POINTS = 500
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 44, 640, 320
_BLUE, _ORANGE = "#2f6fde", "#d9670b"


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # from step 1
    held_out: dict[int, float] = field(default_factory=dict)  # by step

    def table(self, recipe: Recipe) -> str:
        def row(step: int, loss: float | None) -> str:
            values = (loss, self.held_out.get(step), recipe.rate_at(step) if step else None)
            return ",".join(
                [str(step), *("" if value is None else f"{value:.6g}" for value in values)]
            )

        rows = (row(step, loss) for step, loss in enumerate([None, *self.losses]))
        return "\n".join(["step,loss,held_out_loss,learning_rate", *rows, ""])

    def curve(self, recipe: Recipe) -> str:
        """As SVG. Past a few hundred steps, neighbours are averaged."""
        points = np.column_stack([np.arange(1, len(self.losses) + 1), self.losses])
        pooled = [part.mean(0) for part in np.array_split(points, _MOST_POINTS) if len(part)]
        steps, peak = max(1, recipe.steps), max([0.1, *self.losses, *self.held_out.values()]) * 1.05

        def x(step: float) -> float:
            return round(_LEFT + _WIDTH * step / steps, 1)

        def y(loss: float) -> float:
            return round(_TOP + _HEIGHT * (1 - loss / peak), 1)

        def line(points: Iterable[Sequence[float]], colour: str) -> str:
            path = " ".join(f"{x(step)},{y(loss)}" for step, loss in points)
            return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'

        parts = [
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 420">',
            '<rect width="740" height="420" fill="white"/>',
            _label(_LEFT, 22, "Loss, in nats a token", "start"),
            _label(590, 22, "training", "end", _BLUE),
            _label(x(steps), 22, "● held out", "end", _ORANGE),
            _label(x(steps / 2), 406, "step"),
            *(f'<path d="M{_LEFT} {y(tick)}h{_WIDTH}" stroke="#dde"/>' for tick in _ticks(peak)),
            *(_label(_LEFT - 8, y(tick), f"{tick:g}", "end") for tick in _ticks(peak)),
            *(_label(x(tick), 382, f"{tick:,.0f}") for tick in _ticks(steps) if tick % 1 == 0),
            line(pooled, _BLUE),
            line(self.held_out.items(), _ORANGE),
            *(
                f'<circle cx="{x(step)}" cy="{y(loss)}" r="3.5" fill="{_ORANGE}"/>'
                for step, loss in self.held_out.items()
            ),
        ]
        return "\n".join([*parts, "</svg>\n"])


def _label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#222") -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-family="sans-serif" font-size="14"'
    return f'<text x="{x}" y="{y + 5}" {style}>{text}</text>'


def _ticks(highest: float) -> list[float]:
    power = 10 ** math.floor(math.log10(highest / 4))
    gap = next(power * factor for factor in (1, 2, 5, 10) if highest / (power * factor) <= 8)
    return [gap * i for i in range(int(highest / gap) + 1)]
