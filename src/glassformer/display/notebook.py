"""HTML for results that display themselves in a notebook. It suits light and dark themes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from .text import visible

_MOST_TOKENS = 64  # in a picture of attention
_FAINTEST = 0.02  # the smallest attention weight that is drawn
_CELL = "padding:2px 6px;border:0;white-space:nowrap;font:12px ui-monospace,monospace;"


@dataclass(frozen=True)
class Shaded:
    """Text on a tint: blue for a positive strength, orange for a negative one, up to 1."""

    text: str
    strength: float
    hint: str = ""

    @property
    def attributes(self) -> str:
        colour = "59,130,246" if self.strength >= 0 else "234,120,20"
        tint = f"background:rgba({colour},{0.75 * min(1, abs(np.nan_to_num(self.strength))):.2f})"
        return f'title="{escape(self.hint)}" style="{_CELL}{tint}"'


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str | Shaded]]) -> str:
    def cell(content: str | Shaded) -> str:
        shaded = content if isinstance(content, Shaded) else Shaded(content, 0)
        return f"<td {shaded.attributes}>{escape(shaded.text)}</td>"

    head = "".join(f'<th style="{_CELL}opacity:.7">{escape(name)}</th>' for name in header)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return _titled(title, f'<table style="border-collapse:collapse"><tr>{head}</tr>{body}</table>')


def coloured(title: str, texts: Sequence[tuple[Sequence[str], Sequence[float]]]) -> str:
    """A line for each text, its tokens tinted by their values, all on one scale."""
    sizes = [abs(value) for _, values in texts for value in values if math.isfinite(value)]
    peak = max(sizes, default=0) or 1.0
    lines = []
    for pieces, values in texts:
        spans = []
        for piece, value in zip(pieces, values, strict=True):
            shaded = Shaded(visible(piece), value / peak, f"{value:.4g}")
            spans.append(f"<span {shaded.attributes}>{escape(shaded.text)}</span>")
        lines.append(f'<div style="line-height:1.9;margin-bottom:4px">{"<wbr/>".join(spans)}</div>')
    return _titled(title, "".join(lines))


def patterns(title: str, texts: Sequence[str], weights: np.ndarray) -> str:
    """A small picture of each head's [query, key]. A square names its tokens when it is pointed at."""
    size = min(len(texts), _MOST_TOKENS)
    labels = [escape(visible(token)) for token in texts]
    pictures = []
    for head, own in enumerate(weights[:, :size, :size]):
        squares = "".join(
            f'<rect x="{key}" y="{query}" width="1" height="1" fill="rgb(59,130,246)" '
            f'fill-opacity="{own[query, key]:.2f}"><title>{labels[query]} looks at {labels[key]}: '
            f"{own[query, key]:.2f}</title></rect>"
            for query, key in np.argwhere(own >= _FAINTEST)
        )
        pictures.append(
            f'<div style="{_CELL}">head {head}<br><svg viewBox="0 0 {size} {size}" width="140" '
            f'height="140" style="outline:1px solid #8884" shape-rendering="crispEdges">{squares}'
            "</svg></div>"
        )
    cut = f" (the first {size} tokens)" if size < len(texts) else ""
    axes = f"Queries down, keys across: {' '.join(labels[:size])}"
    legend = f'<div style="{_CELL}white-space:normal">{axes}</div>'
    return _titled(
        title + cut, f'{legend}<div style="display:flex;flex-wrap:wrap">{"".join(pictures)}</div>'
    )


def text(title: str, body: str) -> str:
    return _titled(title, f'<pre style="white-space:pre-wrap">{escape(body)}</pre>')


def _titled(title: str, html: str) -> str:
    # Jupyter would otherwise typeset anything between two dollar signs.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="overflow:auto"><b>{escape(title)}</b>{html}</div>'
