"""The losses of a run, as a table and as a picture."""

import io
from dataclasses import dataclass, field

import numpy as np

from .recipe import Recipe

_MOST_POINTS = 500


@dataclass
class Losses:
    losses: list[float] = field(default_factory=list)  # from step 1
    held_out: dict[int, float] = field(default_factory=dict)  # by step

    def table(self, recipe: Recipe) -> str:
        def row(step: int, loss: float | None) -> str:
            values = (loss, self.held_out.get(step), recipe.rate_at(step) if step else None)
            cells = ("" if value is None else f"{value:.6g}" for value in values)
            return ",".join([str(step), *cells])

        rows = (row(step, loss) for step, loss in enumerate([None, *self.losses]))
        return "\n".join(["step,loss,held_out_loss,learning_rate", *rows, ""])

    def curve(self, recipe: Recipe) -> str:
        """As SVG. Past a few hundred steps, neighbours are averaged."""
        import matplotlib
        from matplotlib.figure import Figure

        points = np.column_stack([np.arange(1, len(self.losses) + 1), self.losses])
        pooled = [part.mean(0) for part in np.array_split(points, _MOST_POINTS) if len(part)]
        figure = Figure(figsize=(7.4, 4.2), layout="constrained")
        axes = figure.add_subplot(xlabel="step", ylabel="loss, in nats a token")
        axes.plot(*np.reshape(pooled, (-1, 2)).T, label="training")
        axes.plot([*self.held_out], [*self.held_out.values()], "o-", label="held out")
        axes.set(xlim=(0, max(1, recipe.steps)), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        svg = io.StringIO()
        with matplotlib.rc_context({"svg.hashsalt": "loss"}):  # the same run gives the same bytes
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return svg.getvalue()
