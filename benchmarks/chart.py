"""The performance page's chart."""

from collections.abc import Mapping
from pathlib import Path


def draw(speeds: Mapping[str, Mapping[str, float]], top_1: Mapping[str, float], path: Path) -> None:
    """A panel of bars for each job. An engine's label says how often it keeps the top token."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    names = sorted(top_1, key=next(iter(speeds.values())).__getitem__)
    labels = [f"{name}  ({top_1[name]:.1%})" for name in names]
    colours = ["#2563eb" if name.startswith("Glassformer") else "#b6bcc7" for name in names]
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 10}):
        figure = Figure(figsize=(9, 3.8), layout="constrained")
        for axes, job in zip(figure.subplots(1, len(speeds), sharey=True), speeds, strict=True):
            bars = axes.barh(labels, [speeds[job][name] for name in names], color=colours)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3)
            axes.set_title(f"{job}, tokens/s", loc="left", fontweight="bold")
            axes.set_xticks([])
            axes.margins(x=0.15)
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        figure.supxlabel("In brackets: how often the top token is float32's", fontsize=9, x=0.2)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
