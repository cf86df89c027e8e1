"""What `why` finds, as plain data."""

from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from ...core.weights import Floats
from ...display.tabular import Tabular, columns_of
from .components import BaselineKind, Component
from .words import Word


class Link(NamedTuple):
    """An estimate of how much of the source's effect passes through the target."""

    source: Component
    target: Component
    estimate: float  # the target's measured change without the source, times its gradient


class Route(NamedTuple):
    """How a word's effect reaches the answer. The probabilities are the answer's, and are measured."""

    word: Word
    heads: list[Component]  # the few that carry most of it
    neurons: list[Component]  # the leading ones after the word
    without_heads: float  # with those heads as they are when the word is replaced
    without_parts: float  # with those neurons so too


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Tabular):
    tokens: list[str]
    answer: str
    wrong: str | None
    metric: float
    probability: float
    parts: list[Component]  # the leading neurons, heads and features that support the answer
    opposing: list[Component]  # those that hold it back
    links: list[Link]
    shares: Floats  # [pos]: estimates, by the gradient's length at each embedding. They sum to 1
    without_neurons: float  # the measured probability, with the neurons of `parts` all off
    skips_first: bool  # whether the first position, which is left out, holds a token of the text
    quantity: str  # the metric's name
    baseline: BaselineKind
    words: list[Word]  # in the prompt's order
    because: Route | None  # if the baseline is a word's replacements

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts. A link's ends are places in `parts` followed by `opposing`."""
        every = [*self.parts, *self.opposing]
        links = [
            {"source": every.index(source), "target": every.index(target), "estimate": estimate}
            for source, target, estimate in self.links
        ]
        return {
            **{own.name: getattr(self, own.name) for own in fields(Explanation)},
            "parts": [part.to_json() for part in self.parts],
            "opposing": [part.to_json() for part in self.opposing],
            "links": links,
            "words": [asdict(word) for word in self.words],
            "because": self.because and asdict(self.because.word),
            "shares": self.shares.tolist(),
        }

    def _columns(self) -> dict[str, Any]:
        place = ("kind", "layer", "index", "pos", "token")
        measures = ("estimate", "effect", "probability", "direct")
        return columns_of([*self.parts, *self.opposing], (*place, *measures))


def metric_name(why: Explanation) -> str:
    names = {"logprob": "the answer's log-probability", "log odds": "the answer's log-odds"}
    return names.get(why.quantity, f"the {why.quantity}")
