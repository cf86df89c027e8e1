"""`Why` as plain text, and as a graph over positions and layers."""

from collections.abc import Iterator

import numpy as np

from ...display.graph import Box, Graph, Label, Line, width_of
from ...display.notebook import Shaded
from ...display.table import Table
from ...display.text import percent, visible
from .components import Component
from .explanation import Explanation, metric_name
from .why_layout import lay_out
from .words import Word

_MOST_TOKENS = 24  # of a longer prompt, only those that have parts or a large effect are shown
_WORDS_SHOWN = 6
_SURE = 0.9
_LEFT, _GAP, _ROW, _SWING = 78, 8, 48, 60  # pixels


def headline(why: Explanation) -> str:
    against = "" if why.wrong is None else f" and not {visible(why.wrong)}"
    return f"Why {visible(why.answer)}{against}? Its probability is {percent(why.probability)}."


def text(why: Explanation) -> str:
    words = sorted(why.words, key=lambda word: -word.effect)[:_WORDS_SHOWN]
    of_words = Table("", ["word", "effect", "answer", "replaced by"], list(map(_word_row, words)))
    rows = [_part_row(why, part) for part in (*_strongest(why.parts), *_strongest(why.opposing))]
    names = ["part", "at", "effect", "direct", "answer", "reads", "promotes"]
    header, *lines = Table("", names, rows).text().split("\n")
    count = sum(part.kind == "neuron" for part in why.parts)
    return "\n".join(
        [
            f"An effect is how far {metric_name(why)} falls. Each word is replaced by likely others:",
            of_words.text(),
            f"\nEach part is {_ablation(why)}:",
            header,
            *lines[: len(why.parts)],
            *(
                ["Against the answer, as measured:", *lines[len(why.parts) :]]
                if why.opposing
                else []
            ),
            f"\nWithout all {count} supporting neurons, the answer has {percent(why.without_neurons)}.",
            *_advice(why),
        ]
    )


def _strongest(parts: list[Component]) -> list[Component]:
    """Heads first, as they say where information comes from."""
    return sorted(parts, key=lambda part: (part.kind != "head", -abs(part.effect)))


def _word_row(word: Word) -> list[str | Shaded]:
    numbers = (Shaded(text, 0) for text in (f"{word.effect:+.2f}", percent(word.probability)))
    return [
        f"{_short(word.token)} ({word.pos})",
        *numbers,
        " ".join(map(_short, word.replacements)),
    ]


def _part_row(why: Explanation, part: Component) -> list[str | Shaded]:
    source = visible(part.reads[0].label).replace("␣(", " (") if part.reads else ""
    source = source if part.kind == "head" else source.replace("␣", " ")
    direct = f"{part.direct:+.2f}" if part.pos == len(why.tokens) - 1 else ""
    numbers = (
        Shaded(text, 0) for text in (f"{part.effect:+.2f}", direct, percent(part.probability))
    )
    return [part.label, f"{_short(part.token)} ({part.pos})", *numbers, source, _action(why, part)]


def _action(why: Explanation, part: Component) -> str:
    if not part.acts_directly:
        return "(acts through later blocks)"
    if part.direct < 0:
        return f"(lowers {_short(why.answer)})"
    return " ".join(_short(token.text) for token in part.promotes[:3])


def _ablation(why: Explanation) -> str:
    if why.because:
        return f"set to what it is when {visible(why.because.word.token)} is replaced"
    means = {"mean": "its mean over the model's own text", "prompts": "its mean over your prompts"}
    return f"set to {means.get(why.baseline, 'zero')}"


def _advice(why: Explanation) -> Iterator[str]:
    if why.skips_first:
        yield f"Parts at the first token, {_short(why.tokens[0])}, are left out. With bos they are not."
    if why.quantity == "logprob" and why.probability > _SURE:
        yield "The model is so sure that gradients say little. Name a wrong answer to compare with."


def graph(why: Explanation) -> Graph:
    """Its first boxes are the parts and then the opposing ones, in their order."""
    parts = [*why.parts, *why.opposing]
    lanes, depths, places = lay_out(parts, _shown(why))
    effects = {word.pos: word.effect for word in why.words}
    tokens = {p: [_token(why, p), f"{effects[p]:+.2f}" if p in effects else ""] for p, _ in lanes}
    pitch = max((width_of(_lines(part)) for part in parts), default=0) + _GAP
    centres, swings, right = {}, {}, float(_LEFT)
    for pos, abreast in lanes:
        count = sum(part.pos == pos for part in parts)
        # Boxes above one another stand to the left and right in turn, so that lines pass between.
        swings[pos] = _SWING if count > 2 else 0
        width = max(width_of(tokens[pos]) + _GAP, abreast * pitch if count else 0) + swings[pos]
        centres[pos], right = right + width / 2, right + width
    bottom = _ROW * (len(depths) + 1.5)
    heights = [bottom - _ROW * (row + 1) for row in range(len(depths))]
    notes = [
        f"Numbers are measured: how far {metric_name(why)} falls when a token is replaced,",
        f"or a part is {_ablation(why)}. Lines are estimates.",
        "Blue helps the answer, and orange holds it back. A part shows the token that it promotes.",
    ]
    result = Graph(headline(why), notes, right + _GAP, bottom + _ROW / 2)
    peak = max((abs(part.effect) for part in parts), default=0) or 1
    for part, (_, row, offset) in zip(parts, places, strict=True):
        x = centres[part.pos] + offset * pitch + (-1) ** row * swings[part.pos] / 2
        lines, hint = _lines(part), _hint(why, part)
        result.boxes.append(Box(x, heights[row], width_of(lines), lines, part.effect / peak, hint))
    for pos, lines in tokens.items():
        strength = effects.get(pos, 0) / (max(map(abs, effects.values()), default=0) or 1)
        result.boxes.append(
            Box(centres[pos], bottom, width_of(lines), lines, strength, f"Token {pos}")
        )
    answer = [_short(why.answer), percent(why.probability)]
    result.boxes.append(Box(centres[len(why.tokens) - 1], _ROW / 2, width_of(answer), answer, 1))
    result.width = max(result.width, result.boxes[-1].x + width_of(answer) / 2 + _GAP)

    result.labels = [
        Label(8, y, f"{'MLP' if depth % 2 else 'heads'} {depth // 2}")
        for depth, y in zip(depths, heights, strict=True)
    ]
    result.labels += [Label(8, bottom, "tokens"), Label(8, _ROW / 2, "answer")]
    strongest = max((abs(link.estimate) for link in why.links), default=1)
    for source, target, estimate in why.links:
        hint = f"{source.label} to {target.label}: an estimate of {estimate:+.3f}"
        result.lines.append(
            Line(parts.index(source), parts.index(target), estimate / strongest, hint)
        )
    boxes_of_tokens = {pos: number for number, pos in enumerate(tokens, len(parts))}
    for number, part in enumerate(parts):
        if part.source is not None:
            hint = f"{part.label} reads {part.reads[0].label}"
            result.lines.append(
                Line(boxes_of_tokens[part.source], number, part.effect / peak, hint)
            )
        if part.acts_directly:
            hint = f"{part.label} to the answer: {part.direct:+.3f}, measured"
            strength = float(np.clip(part.direct / peak, -1, 1))
            result.lines.append(Line(number, len(result.boxes) - 1, strength, hint))
    return result


def _token(why: Explanation, pos: int) -> str:
    """With its position, if some tokens are not shown."""
    token = _short(why.tokens[pos])
    return token if len(why.tokens) <= _MOST_TOKENS else f"{token} ({pos})"


def _shown(why: Explanation) -> list[int]:
    count = len(why.tokens)
    if count <= _MOST_TOKENS:
        return list(range(count))
    largest = [word.pos for word in sorted(why.words, key=lambda word: -word.effect)[:8]]
    return [*largest, count - 1]


def _lines(part: Component) -> list[str]:
    promoted = (
        f" {_short(part.promotes[0].text, 9)}" if part.acts_directly and part.direct > 0 else ""
    )
    return [part.label, f"{part.effect:+.2f}{promoted}"]


def _hint(why: Explanation, part: Component) -> str:
    reads = ", ".join(f"{label} {value:+.2f}" for label, value in part.reads)
    return (
        f"{part.label} at {part.pos}: estimated {part.estimate:+.3f}, measured {part.effect:+.3f}\n"
        f"Reads {reads}\nPromotes {_action(why, part)}"
    )


def _short(token: str, most: int = 14) -> str:
    shown = visible(token)
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"
