"""`Why` as plain text, and as a graph over positions and layers."""

import textwrap
from collections.abc import Iterator

from ...display.graph import Graph, Line, Node
from ...display.notebook import Shaded
from ...display.table import Table
from ...display.text import percent, visible
from . import story
from .components import Component
from .contrast import Word
from .explanation import Explanation, metric_name
from .words import quoted

_MOST_TOKENS = 24  # of a longer prompt, only those that the parts stand at or read are shown
_WORDS_SHOWN = 6
_SURE = 0.9
_DEEPEST = 2**16
_ROWS = {"encoder": "enc. ", "decoder": "", "cross": ""}


def text(why: Explanation) -> str:
    """Where no word turns the answer, the parts would tell a story that is not there."""
    lines = []
    if route := why.because:
        words = sorted(why.words, key=lambda w: (w != route.word, not w.rival, -w.effect))
        names = ["word", "replaced by", "answer", "turns into"]
        lines += [Table("", names, list(map(_word_row, words[:_WORDS_SHOWN]))).text(), ""]
    if why.is_declined:
        return "\n".join(lines)
    rows = [_part_row(why, part) for part in (*_strongest(why.parts), *_strongest(why.opposing))]
    outcome = "share" if why.because else "answer"
    names = ["part", "at", "effect", "direct", outcome, "reads", "promotes"]
    header, *table = Table("", names, rows).text().split("\n")
    lines += [f"An effect is how far {metric_name(why)} falls when the part is {_ablation(why)}:"]
    lines += [header, *table[: len(why.parts)]]
    if why.opposing:
        lines += ["Against the answer, as measured:", *table[len(why.parts) :]]
    if not why.because and (count := sum(part.kind == "neuron" for part in why.parts)) > 1:
        left = percent(why.without_neurons)
        lines.append(f"\nWithout all {count} supporting neurons, the answer has {left}.")
    return "\n".join([*lines, *_advice(why)])


def _strongest(parts: list[Component]) -> list[Component]:
    """Heads first, as they say where information comes from."""
    return sorted(parts, key=lambda part: (part.kind != "head", -abs(part.effect)))


def _word_row(word: Word) -> list[str | Shaded]:
    return [
        f"{_short(word.token, 24)} ({word.pos})",
        _short(word.replacements[0], 24),
        Shaded(percent(word.probability), 0),
        _short(word.rival or ""),
    ]


def _part_row(why: Explanation, part: Component) -> list[str | Shaded]:
    source = visible(part.reads[0].label).replace("␣(", " (") if part.reads else ""
    source = source if part.kind == "head" else source.replace("␣", " ")
    direct = f"{part.direct:+.2f}" if part.direct else ""
    outcome = (
        f"{story.share(why, why.because, part.effect):.0%}"
        if why.because
        else percent(part.probability)
    )
    numbers = (Shaded(text, 0) for text in (f"{part.effect:+.2f}", direct, outcome))
    return [part.label, f"{_short(part.token)} ({part.pos})", *numbers, source, _action(why, part)]


def _action(why: Explanation, part: Component) -> str:
    if not part.acts_directly:
        return "(acts through later blocks)"
    if part.direct < 0:
        return f"(against {_short(why.answer)})"
    return " ".join(_short(token.text) for token in part.promotes[:3])


def _ablation(why: Explanation) -> str:
    if why.because:
        return f"as it is with {quoted(why.because.word.replacements[0])}"
    means = {"mean": "its mean over the model's own text", "prompts": "its mean over your prompts"}
    return f"set to {means.get(why.baseline, 'zero')}"


def _advice(why: Explanation) -> Iterator[str]:
    if why.skips_first:
        yield f"Parts at the first token, {_short(why.tokens[0])}, are left out. With bos they are not."
    if why.quantity == "logprob" and why.probability > _SURE:
        yield "The model is so sure that gradients say little. Name a wrong answer to compare with."


def graph(why: Explanation) -> Graph:
    """Of a contrast, only the route's few parts. A source's tokens stand before the target's."""
    route, tokens = why.because, [*why.source_tokens, *why.tokens]
    parts = [] if why.is_declined else route.parts if route else [*why.parts, *why.opposing]

    def lane(pos: int, in_source: bool) -> int:
        return pos if in_source else len(why.source_tokens) + pos

    cells = [(lane(p.pos, p.stack == "encoder"), _depth(p)) for p in parts]
    read = {
        n: lane(p.source, p.stack != "decoder") for n, p in enumerate(parts) if p.source is not None
    }
    peak = max((abs(part.effect) for part in parts), default=0) or 1
    nodes = [
        Node(*cell, _lines(why, part), part.effect / peak, _hint(why, part))
        for cell, part in zip(cells, parts, strict=True)
    ]
    labels = {_depth(part): f"{_ROWS[part.stack]}block {part.layer}" for part in parts}
    end, word = lane(why.predicted, False), route and lane(route.word.pos, route.word.in_source)
    shown = list(range(len(tokens)))
    if len(tokens) > _MOST_TOKENS:
        shown = sorted({end, word or 0, *read.values(), *(own for own, _ in cells)})
    for own in shown:
        place = f" ({own if own < len(why.source_tokens) else own - len(why.source_tokens)})"
        name = [_short(tokens[own]) + (place if len(tokens) > _MOST_TOKENS else "")]
        is_replaced = bool(why.contrast) and own == word
        nodes.append(Node(own, -1, name, 1 if is_replaced else 0, f"Token{place}"))
    top = max(labels, default=0) + 1
    nodes.append(Node(end, top, [_short(why.answer), percent(why.probability)], 1))

    lines = []
    links = [link for link in why.links if link.source in parts and link.target in parts]
    links = [link for link in links if link.estimate > 0 or not route]
    strongest = max((abs(link.estimate) for link in why.links), default=1)
    for source, target, estimate in links:
        hint = f"{source.label} to {target.label}: an estimate of {estimate:+.3f}"
        lines.append(Line(parts.index(source), parts.index(target), estimate / strongest, hint))
    for number, part in enumerate(parts):
        if number in read:
            hint = f"{part.label} reads {part.reads[0].label}"
            lines.append(
                Line(len(parts) + shown.index(read[number]), number, part.effect / peak, hint)
            )
        if part.acts_directly:
            hint = f"{part.label} to the answer: {part.direct:+.3f}, measured"
            lines.append(Line(number, len(nodes) - 1, max(-1, min(1, part.direct / peak)), hint))
    against = "" if why.wrong is None else f" and not {quoted(why.wrong)}"
    title = f"Why {quoted(why.answer)}{against}?"
    return Graph(title, _notes(why), nodes, lines, labels | {-1: "tokens", top: "answer"})


def _notes(why: Explanation) -> list[str]:
    told = story.sentences(why)
    if why.because and why.contrast:
        told = [*told[:2], story.verdict(why, why.because).partition(". ")[0].rstrip(".") + "."]
    if not why.is_declined:
        told.append(
            f"A number is how far {metric_name(why)} falls when that part is {_ablation(why)}."
        )
    if not (why.because or why.is_declined):
        told.append(
            "Blue helps the answer, and orange holds it back. Lines between parts are estimates."
        )
    return [line for sentence in told for line in textwrap.wrap(sentence, 110)]


def _depth(part: Component) -> int:
    """The encoder comes first. In a block, heads come before cross-attention and the MLP."""
    step = 2 if part.kind != "head" else 1 if part.stack == "cross" else 0
    return (0 if part.stack == "encoder" else _DEEPEST) + 3 * part.layer + step


def _lines(why: Explanation, part: Component) -> list[str]:
    is_shown = not why.because and part.acts_directly and part.direct > 0 and part.promotes
    promoted = f" {_short(part.promotes[0].text, 9)}" if is_shown else ""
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
