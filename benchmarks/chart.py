"""The performance page's chart: speed against fidelity."""

from collections.abc import Mapping
from pathlib import Path

EXACT = 1e-6  # a KL divergence below this is drawn here
_COLOURS = {
    "Glassformer": "#1d5fe0",
    "llama.cpp": "#c2560a",
    "OpenVINO": "#7b3fb5",
    "CTranslate2": "#14806a",
    "transformers": "#566178",
}
_MARKERS = {"f32": "o", "f16": "s", "bf16": "s", "int8": "^", "q8_0": "^"}

Points = Mapping[str, tuple[float, float]]  # by engine and precision: KL, and tokens a second


def draw(panels: Mapping[str, Points], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 10}):
        figure = Figure(figsize=(9.6, 6.4), layout="constrained")
        for axes, title in zip(figure.subplots(2, 2, sharex=True).flat, panels, strict=True):
            _panel(axes, panels[title])
            axes.set_title(title, loc="left", fontweight="bold")
        figure.supxlabel("KL divergence from float32, in nats: left is more faithful", fontsize=10)
        figure.supylabel("Tokens a second", fontsize=10)
        engines = [Line2D([], [], color=c, lw=3, label=name) for name, c in _COLOURS.items()]
        shapes = {"32 bits": "o", "16 bits": "s", "8 bits": "^"}
        bits = [
            Line2D([], [], color="#182030", ls="", marker=m, label=n) for n, m in shapes.items()
        ]
        figure.legend(
            handles=engines + bits,
            loc="outside upper center",
            ncols=8,
            frameon=False,
            columnspacing=1.2,
            handlelength=1.2,
        )
        figure.savefig(
            path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
        )


def _panel(axes, points: Points) -> None:
    for engine, colour in _COLOURS.items():
        own = sorted(
            (max(kl, EXACT), speed, name.split()[-1].lower())
            for name, (kl, speed) in points.items()
            if name.startswith(engine)
        )
        is_ours = engine == "Glassformer"
        axes.plot(
            [p[0] for p in own], [p[1] for p in own], color=colour, lw=2.5 if is_ours else 0.8
        )
        for kl, speed, precision in own:
            axes.plot(
                kl, speed, _MARKERS[precision], color=colour, ms=8 if is_ours else 6, mec="white"
            )
    axes.set(xscale="log", xlim=(EXACT / 3, 20), ylim=(0, 1.1 * max(s for _, s in points.values())))
    axes.set_xticks([EXACT, 1e-4, 1e-2, 1], ["exact", "0.0001", "0.01", "1"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
