"""Faithfulness against a circuit's size, as the MIB benchmark measures it (Mueller et al., 2025)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.weights import Floats
from ...display.figures import BLUE, Axes, Result
from ...display.table import Table

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # of all edges


@dataclass(frozen=True, eq=False, repr=False)
class FaithfulnessCurve(Result):
    """`values` has the faithfulness of the top edges, for each of `sizes`."""

    values: Floats
    sizes: list[int]

    @property
    def cpr(self) -> float:
        """The integrated circuit performance ratio: the area under the curve. Higher is better."""
        return float(np.trapezoid(self.values, SHARES))

    @property
    def cmd(self) -> float:
        """The integrated circuit-model distance: the area between the curve and 1. Lower is better."""
        return float(np.trapezoid(np.abs(1 - self.values), SHARES))

    def _table(self) -> Table:
        return Table.of(self._title, self._columns(), faithfulness=".2f", share=".1%", edges=",")

    @property
    def _title(self) -> str:
        return f"Faithfulness by size: CPR {self.cpr:.3f}, CMD {self.cmd:.3f}"

    def _columns(self) -> dict[str, Any]:
        return {"share": SHARES, "edges": self.sizes, "faithfulness": self.values}

    def _draw(self, axes: Axes) -> None:
        axes.axhline(1, color="grey", linestyle="--", linewidth=1)
        axes.semilogx(SHARES, self.values, "o-", color=BLUE)
        axes.set(
            title=self._title,
            xlabel="share of the edges",
            ylabel="faithfulness (0 corrupt, 1 clean)",
        )
        axes.set_xticks(SHARES, [f"{100 * share:g}%" for share in SHARES])
        axes.minorticks_off()
