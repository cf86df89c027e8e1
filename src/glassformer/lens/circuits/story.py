"""An explanation in a few plain sentences. Every claim in them is a measured number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...support.checks import listing
from .components import Component
from .contrast import Contrast, Word
from .explanation import Explanation, Route, metric_name
from .words import quoted

_LEAST_SHARE = 0.25


def sentences(why: Explanation) -> list[str]:
    route = why.because
    followed = route.word if route else None
    told = about_words(
        why.answer, why.wrong, why.probability, why.contrast, why.words, followed, why.names
    )
    if why.is_declined and not followed:
        told += untried(why.answer, why.says_little, why.suggestion)
    if route and why.contrast:
        told += _movers(why, route) if is_carried(why, route) else []
        told += about_route(why, route)
    return told


def about_route(why: Explanation, route: Route) -> list[str]:
    remarks = [*_relays(why, route), *_backup(why, route)] if is_carried(why, route) else []
    return [*remarks, verdict(why, route)]


def is_carried(why: Explanation, route: Route) -> bool:
    """Whether the route is worth telling."""
    return share(why, route, why.metric - route.metric_without_parts) >= _LEAST_SHARE


def about_words(
    answer: str,
    wrong: str | None,
    probability: float,
    contrast: Contrast | None,
    words: Sequence[Word],
    followed: Word | None,
    names: dict[bool, list[str]],
) -> list[str]:
    answer = quoted(answer)
    told = [f"The model gives {answer} a probability of {percent(probability)}."]
    if followed is None:
        return told
    change = (
        f"With {quoted(followed.replacements[0])} for {names[followed.in_source][followed.pos]}"
    )
    if contrast is None:
        return [*told, *_no_contrast(change, wrong, probability, followed, len(words))]
    left, rival = contrast.after
    told.append(
        f"{change}, it favours {quoted(contrast.rival)} ({percent(rival)}), and {answer} falls to "
        f"{percent(left)}."
    )
    likeliest, chance = contrast.likeliest
    if not contrast.rival.startswith(likeliest):
        told.append(
            f"Its likeliest token there is another, {quoted(likeliest)} ({percent(chance)})."
        )
    if others := [names[w.in_source][w.pos] for w in words if w.rival and w != followed]:
        told.append(f"Replacing {listing(others)} can change the answer too, and others might.")
    return told


def untried(answer: str, says_little: bool, suggestion: tuple[str, float] | None) -> Iterator[str]:
    if not says_little:
        yield "No word was replaced, as none had a fitting replacement."
        return
    yield (
        f"A token like {quoted(answer)} can begin many different answers, so no word was replaced, "
        "and nothing was measured about what it depends on. Add it to the text, and ask about "
        "what follows."
    )
    if suggestion:
        word, probability = suggestion
        yield f"Or ask about {quoted(word)}, which has {percent(probability)}."


def _no_contrast(
    change: str, wrong: str | None, probability: float, word: Word, tried: int
) -> Iterator[str]:
    """A `wrong` answer was the only rival that was looked at."""
    if tried > 1:
        similar = "a similar answer, as “Berlin” might turn into “Madrid”"
        yield (
            f"No replacement was found that turns it into {quoted(wrong) if wrong else similar}, so "
            "there is no pair to show. The words still matter, and you can replace one yourself."
        )
        return
    if percent(word.probability) == percent(probability):
        outcome = "stays about the same"
    else:
        verb = "falls" if word.probability < probability else "rises"
        outcome = f"{verb} to {percent(word.probability)}"
    ending = f"{quoted(wrong)} does not take" if wrong else "no rival takes"
    yield f"{change}, it {outcome}, and {ending} its place."


def role(why: Explanation, part: Component) -> str:
    """What a part of the route does, in a few words."""
    at = why.names[part.stack == "encoder"][part.pos]
    source = at if part.source is None else why.names[part.stack != "decoder"][part.source]
    if part.acts_directly and part.direct > 0:
        vote = f"votes for {quoted(why.answer)}"
        return vote if part.source is None else f"reads {source} and {vote}"
    if source == at:
        return f"works on {at} for later blocks"
    if part.pos == why.predicted and part.stack != "encoder":
        return f"reads {source} for later blocks"
    return f"copies from {source} to {at}"


def _movers(why: Explanation, route: Route) -> Iterator[str]:
    """A sentence for each group of parts that act alike, in the order of the forward pass."""
    groups = defaultdict[tuple[str, str], list[Component]](list)
    for part in sorted(
        route.parts, key=lambda p: (p.stack != "encoder", p.layer, p.kind != "head")
    ):
        groups[part.label.rpartition(" ")[0], role(why, part)].append(part)
    for (kind, action), group in groups.items():
        names = listing([f"{part.layer}.{part.index}" for part in group], "and")
        if len(group) > 1:
            yield f"Each of {kind}s {names} {action}."
        else:
            yield f"{kind.capitalize()} {names} {action}."


def _relays(why: Explanation, route: Route) -> Iterator[str]:
    """Without this, a head that reads another word would seem to have nothing to do with this one."""
    word = route.word
    name = why.names[word.in_source][word.pos]
    read = [(p.stack != "decoder", p.source) for p in route.heads if p.source is not None]
    is_causal = why.predicted == len(why.tokens) - 1 and not word.in_source
    same_side = (pos for side, pos in read if side == word.in_source)
    reached = [
        why.names[word.in_source][pos] for pos in same_side if pos > word.pos or not is_causal
    ]
    if others := [own for own in dict.fromkeys(reached) if own != name]:
        there = listing(others)
        yield f"Reading {there} helps because earlier blocks have copied something of {name} there."


def _backup(why: Explanation, route: Route) -> Iterator[str]:
    """Without this, a leading head's small effect would suggest that it does not matter."""
    for head in route.heads[:1]:
        if head.direct > max(3 * head.effect, abs(why.metric - route.metric_replaced) / 10):
            yield (
                f"What {head.label} writes adds {head.direct:.2f} to {metric_name(why)}. Losing it "
                f"costs only {max(head.effect, 0):.2f}, because later parts make up for it."
            )


def share(why: Explanation, route: Route, fall: float) -> float:
    """Of the metric's whole fall, from this prompt to the other."""
    whole = why.metric - route.metric_replaced
    return fall / whole if whole else 0


def verdict(why: Explanation, route: Route) -> str:
    carried = share(why, route, why.metric - route.metric_without_parts)
    if not is_carried(why, route):
        return (
            "The difference is spread over many heads and neurons. The leading ones together carry "
            f"only {max(carried, 0):.0%} of it."
        )
    is_one, measure = len(route.parts) == 1, metric_name(why)
    subject = "This part carries" if is_one else f"Together these {len(route.parts)} parts carry"
    amount = "all" if carried > 0.995 else f"{carried:.0%}"
    rest = ", so most of it is spread over many others" if carried < 0.5 else ""
    unit, form = "", "+.1f" if abs(why.metric - route.metric_replaced) > 1 else "+.3f"
    if why.quantity == "logit difference":
        measure = f"the lead of {quoted(why.answer)} over {quoted(why.wrong or '')}"
        unit = " logits"
    return (
        f"{subject} {amount} of the difference{rest}. Changing the word moves {measure} from "
        f"{why.metric:{form}}{unit} to {route.metric_replaced:{form}}, and changing only "
        f"{'that part' if is_one else 'these parts'} moves it to {route.metric_without_parts:{form}}."
    )


def percent(probability: float) -> str:
    if 0.0995 <= probability < 0.995:
        return f"{probability:.0%}"
    if probability > 0.999:
        return "over 99.9%"
    return "under 0.1%" if probability < 0.001 else f"{probability:.1%}"
