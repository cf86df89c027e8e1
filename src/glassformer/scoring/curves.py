"""Draws accuracy against the step of training."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle

from ..display.figures import Axes, Drawing, checked_figure_path
from ..support.errors import InputError
from .jobs import Models, labelled, model_and_step
from .results import Accuracy, SuiteAccuracy

_WIDE_RANGE = 300  # of the last step over the first after 0, from which the axis is logarithmic


class Curves(Drawing):
    """A line for each model and each group or prediction, with 95% intervals."""

    def __init__(self, results: Iterable[Accuracy | SuiteAccuracy]) -> None:
        self._lines = defaultdict[tuple[str, str], list[tuple[float, ...]]](list)
        self._has_pairs = False
        for result in results:
            if isinstance(result, Accuracy):
                self._has_pairs = True
                part = ", ".join(result.group) or "all pairs"
            else:
                part = f"{result.suite}, prediction {result.prediction}"
            model, step = model_and_step(result.model)
            self._lines[model, part].append((step, result.accuracy, *result.interval))

    @staticmethod
    def check(models: Models, path: str) -> None:
        """Before any scoring."""
        checked_figure_path(path)
        for label in labelled(models):
            if math.isnan(model_and_step(label)[1]):
                raise InputError(
                    f"--plot draws accuracy against step, and {label} names no step. Give models as "
                    "NAME@step1000, or a run with --snapshots."
                )

    def _draw(self, axes: Axes) -> None:
        from matplotlib.transforms import ScaledTranslation

        models, markers = list(dict.fromkeys(model for model, _ in self._lines)), cycle("osD^v")
        gap = min(0.06, 0.3 / len(self._lines))  # in inches, so that equal values all show
        for index, ((model, part), points) in enumerate(self._lines.items()):
            steps, accuracy, low, high = zip(*sorted(points), strict=True)
            label = f"{model}: {part}" if len(models) > 1 else part
            (line,) = axes.plot(steps, accuracy, marker=next(markers), ms=4, label=f" {label}")
            bars = axes.vlines(steps, low, high, color=line.get_color(), alpha=0.4, linewidth=1)
            aside = gap * (index - (len(self._lines) - 1) / 2)
            shift = ScaledTranslation(aside, 0, axes.figure.dpi_scale_trans)
            for drawn in (line, bars):
                drawn.set_transform(axes.transData + shift)
        if self._has_pairs:
            axes.axhline(0.5, color="grey", linestyle="--", linewidth=1, label=" chance")
        later = [step for points in self._lines.values() for step, *_ in points if step]
        if later and max(later) / min(later) >= _WIDE_RANGE:
            axes.set_xscale("symlog", linthresh=min(later))
        title = f"Accuracy of {models[0]}" if len(models) == 1 else "Accuracy"
        axes.set(
            title=f"{title}, with 95% intervals", xlabel="step of training", ylim=(-0.02, 1.02)
        )
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
