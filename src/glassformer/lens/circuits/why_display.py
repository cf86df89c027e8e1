"""`Why` as plain text, and as a graph over positions and layers."""

from collections.abc import Iterator

from ...display.graph import Graph, Line, Node
from ...display.notebook import Shaded
from ...display.table import Table
from ...display.text import percent, visible
from .components import Component
from .explanation import Explanation, metric_name
from .words import Word

_MOST_TOKENS = 24  # of a longer prompt, only those that have parts or a large effect are shown
_WORDS_SHOWN = 6
_SURE = 0.9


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


def cell_of(part: Component) -> tuple[int, int]:
    """Its lane and its depth. A block's heads come before its MLP."""
    return part.pos, 2 * part.layer + (part.kind != "head")


def graph(why: Explanation) -> Graph:
    parts, shown = [*why.parts, *why.opposing], _shown(why)
    peak = max((abs(part.effect) for part in parts), default=0) or 1
    nodes = [Node(*cell_of(p), _lines(p), p.effect / peak, _hint(why, p)) for p in parts]
    labels = {n.depth: f"{'MLP' if n.depth % 2 else 'heads'} {n.depth // 2}" for n in nodes}
    effects = {word.pos: word.effect for word in why.words}
    largest = max(map(abs, effects.values()), default=0) or 1
    for pos in shown:
        token = [_token(why, pos), f"{effects[pos]:+.2f}" if pos in effects else ""]
        nodes.append(Node(pos, -1, token, effects.get(pos, 0) / largest, f"Token {pos}"))
    top = max(labels, default=0) + 1
    nodes.append(Node(shown[-1], top, [_short(why.answer), percent(why.probability)], 1))
    notes = [
        f"Numbers are measured: how far {metric_name(why)} falls when a token is replaced,",
        f"or a part is {_ablation(why)}. Lines are estimates.",
        "Blue helps the answer, and orange holds it back. A part shows the token that it promotes.",
    ]
    lines = []
    strongest = max((abs(link.estimate) for link in why.links), default=1)
    for source, target, estimate in why.links:
        hint = f"{source.label} to {target.label}: an estimate of {estimate:+.3f}"
        lines.append(Line(parts.index(source), parts.index(target), estimate / strongest, hint))
    for number, part in enumerate(parts):
        if part.source is not None:
            hint = f"{part.label} reads {part.reads[0].label}"
            lines.append(
                Line(len(parts) + shown.index(part.source), number, part.effect / peak, hint)
            )
        if part.acts_directly:
            hint = f"{part.label} to the answer: {part.direct:+.3f}, measured"
            lines.append(Line(number, len(nodes) - 1, max(-1, min(1, part.direct / peak)), hint))
    against = "" if why.wrong is None else f" and not {visible(why.wrong)}"
    title = f"Why {visible(why.answer)}{against}? Its probability is {percent(why.probability)}."
    return Graph(title, notes, nodes, lines, labels | {-1: "tokens", top: "answer"})


def _token(why: Explanation, pos: int) -> str:
    """With its position, if some tokens are not shown."""
    token = _short(why.tokens[pos])
    return token if len(why.tokens) <= _MOST_TOKENS else f"{token} ({pos})"


def _shown(why: Explanation) -> list[int]:
    count = len(why.tokens)
    if count <= _MOST_TOKENS:
        return list(range(count))
    largest = [word.pos for word in sorted(why.words, key=lambda word: -word.effect)[:8]]
    ends = (end for part in (*why.parts, *why.opposing) for end in (part.pos, part.source))
    return sorted({*largest, *(end for end in ends if end is not None), count - 1})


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
