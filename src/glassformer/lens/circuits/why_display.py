"""`Why` as plain text, and as a graph over positions and layers."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...text.display import percent, visible
from ..display.graph import Box, Graph, Label, Line, width_of
from .components import Component
from .explanation import Explanation

_MOST_TOKENS = 24  # of a longer prompt, only those that have parts or a large share are shown
_SURE = 0.9
_LEFT, _GAP, _ROW, _SWING = 78, 8, 48, 60  # pixels


def headline(why: Explanation) -> str:
    against = "" if why.wrong is None else f" and not {visible(why.wrong)}"
    return f"Why {visible(why.answer)}{against}? Its probability is {percent(why.probability)}."


def text(why: Explanation) -> str:
    rows = [["", "at", "estimate", "measured", "without it", "reads", "promotes"]]
    for part in (*why.parts, *why.opposing):
        numbers = [f"{part.estimate:+.2f}", f"{part.effect:+.2f}", percent(part.probability)]
        source = visible(part.reads[0].label).replace("␣(", " (") if part.reads else ""
        source = source if part.kind == "head" else source.replace("␣", " ")
        promoted = " ".join(_short(token.text) for token in part.promotes[:3])
        rows.append([part.label, f"{_short(part.token)} ({part.pos})", *numbers, source, promoted])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<<>>><<"
    header, *lines = ("  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows)
    count = sum(part.kind == "neuron" for part in why.parts)
    links = [
        f"{link.estimate:+6.2f}  {_placed(link.source)} to {_placed(link.target)}"
        for link in why.links[:5]
    ]
    shares = "  ".join(f"{_token(why, pos)} {why.shares[pos]:.0%}" for pos in _shown(why))
    return "\n".join(
        [
            headline(why),
            f"Each number is how far {_quantity(why)} falls when that part is switched off.",
            f"\n{header}",
            *lines[: len(why.parts)],
            *(["Against it, by estimate:", *lines[len(why.parts) :]] if why.opposing else []),
            f"\nMeasured without all {count} neurons: {percent(why.without_neurons)}",
            f"Estimated share of each token: {shares}",
            *(["Estimated links:", *links] if links else []),
            *_advice(why),
        ]
    )


def _advice(why: Explanation) -> Iterator[str]:
    if why.skips_first:
        yield f"Parts at the first token, {_short(why.tokens[0])}, are left out. With bos they are not."
    if why.wrong is None and why.probability > _SURE:
        yield "The model is so sure that gradients say little. Name a wrong answer to compare with."


def graph(why: Explanation) -> Graph:
    """Its first boxes are the parts and then the opposing ones, in their order."""
    parts = [*why.parts, *why.opposing]
    cells = defaultdict[tuple[tuple[int, bool], int], list[int]](list)
    for number, part in enumerate(parts):
        cells[(part.layer, part.kind != "head"), part.pos].append(number)
    texts = [_lines(part, len(why.tokens) - 1) for part in parts]
    widths = [width_of(lines) + _GAP for lines in texts]
    tokens = {pos: [_token(why, pos), f"{why.shares[pos]:.0%}"] for pos in _shown(why)}

    spans: dict[int, float] = {}
    centres, right = {}, float(_LEFT)
    for pos, lines in tokens.items():
        needs = [sum(widths[n] for n in own) for (_, at), own in cells.items() if at == pos]
        # Boxes above one another stand to the left and right in turn, so that lines pass between.
        swing = _SWING if len(needs) > 2 else 0
        width = spans[pos] = max([width_of(lines) + _GAP, *needs]) + swing
        centres[pos], right = right + width / 2, right + width
    levels = sorted({level for level, _ in cells}, reverse=True)
    heights = {level: _ROW * (row + 1.5) for row, level in enumerate(levels)}
    bottom = _ROW * (len(levels) + 1.5)

    notes = [
        f"Solid boxes are measured: how far {_quantity(why)} falls when that part is switched off.",
        "Lines and dashed boxes are estimates. Blue helps the answer, and orange holds it back.",
        "A token in a box is the one that the part promotes most.",
    ]
    result = Graph(headline(why), notes, right + _GAP, bottom + _ROW / 2)
    peak = max(abs(part.effect) for part in parts) or 1
    boxes = {}
    for (level, pos), own in cells.items():
        column = sorted(other for other, at in cells if at == pos)
        needed = sum(widths[n] for n in own)
        side = (-1) ** column.index(level) if len(column) > 2 else 0
        x = centres[pos] - needed / 2 + side * (spans[pos] - needed) / 2
        for n in own:
            centre = x + widths[n] / 2
            strength = parts[n].effect / peak
            hint = _hint(parts[n])
            boxes[n] = Box(centre, heights[level], widths[n] - _GAP, texts[n], strength, hint)
            x += widths[n]
    result.boxes = [boxes[number] for number in range(len(parts))]
    for pos, lines in tokens.items():
        hint = f"Token {pos}. Its share is an estimate."
        result.boxes.append(
            Box(centres[pos], bottom, width_of(lines), lines, float(why.shares[pos]), hint, True)
        )
    answer = [_short(why.answer), percent(why.probability)]
    result.boxes.append(Box(centres[len(why.tokens) - 1], _ROW / 2, width_of(answer), answer, 1))
    result.width = max(result.width, result.boxes[-1].x + width_of(answer) / 2 + _GAP)

    result.labels = [
        Label(8, y, f"{'MLP' if is_mlp else 'heads'} {n}") for (n, is_mlp), y in heights.items()
    ]
    result.labels += [Label(8, bottom, "tokens"), Label(8, _ROW / 2, "answer")]
    strongest = max((abs(link.estimate) for link in why.links), default=1)
    for source, target, estimate in why.links:
        hint = f"{source.label} to {target.label}: an estimate of {estimate:+.3f}"
        result.lines.append(
            Line(parts.index(source), parts.index(target), estimate / strongest, hint)
        )
    return result


def _token(why: Explanation, pos: int) -> str:
    """With its position, if some tokens are not shown."""
    token = _short(why.tokens[pos])
    return token if len(why.tokens) <= _MOST_TOKENS else f"{token} ({pos})"


def _placed(part: Component) -> str:
    return f"{part.label} ({part.pos})"


def _quantity(why: Explanation) -> str:
    return "its log-probability" if why.quantity == "logprob" else f"the {why.quantity}"


def _shown(why: Explanation) -> list[int]:
    count = len(why.tokens)
    if count <= _MOST_TOKENS:
        return list(range(count))
    largest = np.argsort(-why.shares)[:8].tolist()
    return sorted({*largest, *(part.pos for part in (*why.parts, *why.opposing)), count - 1})


def _lines(part: Component, last: int) -> list[str]:
    """Only at the last position does a write reach the logits directly."""
    promoted = f" {_short(part.promotes[0].text, 9)}" if part.promotes and part.pos == last else ""
    return [part.label, f"{part.effect:+.2f}{promoted}"]


def _hint(part: Component) -> str:
    reads = ", ".join(f"{label} {value:+.2f}" for label, value in part.reads)
    promotes = " ".join(visible(token.text) for token in part.promotes)
    return (
        f"{part.label} at {part.pos}: estimated {part.estimate:+.3f}, measured {part.effect:+.3f}\n"
        f"Reads {reads}\nPromotes {promotes}"
    )


def _short(token: str, most: int = 14) -> str:
    shown = visible(token)
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"
