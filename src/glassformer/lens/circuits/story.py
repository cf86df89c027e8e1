"""An explanation in a few plain sentences. Every claim in them is a measured number."""

from collections import defaultdict
from collections.abc import Iterator

from ...display.text import visible
from ...support.checks import listing
from .components import Component
from .explanation import Explanation, Route, metric_name

_SLIGHT = 0.2  # of the answer's probability; a word that moves it less is not followed
_MOST_OF_IT = 0.5  # of the fall that the word's replacement causes


def sentences(why: Explanation, route: Route | None) -> list[str]:
    told = [f"The model gives {_quoted(why.answer)} a probability of {_percent(why.probability)}."]
    if route is None:
        return told
    word = route.word
    others = listing([_quoted(text) for text in word.replacements])
    fall = why.probability - word.probability
    verb = "falls to" if fall > 0 else "rises to"
    change = f"{verb} {_percent(word.probability)} on average"
    told.append(f"With {others} in place of {_quoted(word.token)}, that {change}.")
    if fall < _SLIGHT * why.probability:
        is_little = -fall < _SLIGHT * why.probability
        return [
            *told,
            "So the answer hardly depends on that word."
            if is_little
            else "So that word holds it back.",
        ]
    return [*told, *_movers(why, route), *_backup(why, route), _verdict(why, route)]


def _movers(why: Explanation, route: Route) -> Iterator[str]:
    """A sentence for each group of heads that read the same token and act alike."""
    groups = defaultdict[tuple[int, int, bool], list[Component]](list)
    for head in route.heads:
        is_direct = head.acts_directly and head.direct > 0
        groups[head.pos, head.pos if head.source is None else head.source, is_direct].append(head)
    for (pos, source, is_direct), group in sorted(
        groups.items(), key=lambda item: (item[0][2], item[0][0])
    ):
        names = listing([f"{head.layer}.{head.index}" for head in group], "and")
        subject, s = (f"Heads {names}", "") if len(group) > 1 else (f"Head {names}", "s")
        reading = "that token itself" if source == pos else _quoted(why.tokens[source])
        if source > route.word.pos:
            reading += f", which by then depends on {_quoted(route.word.token)},"
        action = f"act{s} through later blocks"
        if is_direct:
            texts = [token.text for token in group[0].promotes]
            count = max(3, texts.index(why.answer) + 1 if why.answer in texts else 0)
            promoted = dict.fromkeys(map(_quoted, texts[:count]))
            leader = f"{group[0].layer}.{group[0].index}" if len(group) > 1 else "it"
            action = (
                f"raise{s} the answer directly ({leader} promotes {listing(promoted, 'and')} most)"
            )
        yield f"{subject}, at {_quoted(why.tokens[pos])}, read{s} {reading} and {action}."


def _backup(why: Explanation, route: Route) -> Iterator[str]:
    """Without this, a leading head's small effect would suggest that it does not matter."""
    for head in route.heads[:1]:
        if head.direct > max(3 * head.effect, route.word.effect / 10):
            yield (
                f"What {head.label} writes adds {head.direct:.2f} to {metric_name(why)}. Losing it "
                f"costs only {max(head.effect, 0):.2f}, because later parts make up for it."
            )


def _verdict(why: Explanation, route: Route) -> str:
    fall, word = why.probability - route.word.probability, _quoted(route.word.token)
    heads = "that head" if len(route.heads) == 1 else f"those {len(route.heads)} heads"
    neurons = "1 neuron" if len(route.neurons) == 1 else f"{len(route.neurons)} neurons"
    sets = [(heads, route.without_heads), (f"{heads} and {neurons}", route.without_parts)]
    for parts, left in sets if route.heads else [(neurons, route.without_parts)]:
        if why.probability - left > _MOST_OF_IT * fall:
            return (
                f"Hiding {word} from just {parts} takes the answer from "
                f"{_percent(why.probability)} to {_percent(left)}."
            )
    return (
        f"No small set of parts explains it: hiding {word} from all of the leading ones takes the "
        f"answer only to {_percent(route.without_parts)}."
    )


def _quoted(token: str) -> str:
    """A word goes without its leading space."""
    shown = visible(token[1:] if token[:1] == " " and token.strip() else token)
    return f"“{shown.replace('␣', ' ') if token.strip() else shown}”"


def _percent(probability: float) -> str:
    if 0.0995 <= probability < 0.995:
        return f"{probability:.0%}"
    if probability > 0.999:
        return "over 99.9%"
    return "under 0.1%" if probability < 0.001 else f"{probability:.1%}"
