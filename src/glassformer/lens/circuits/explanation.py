"""What `why` finds, as plain data."""

from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from ...core.weights import Floats
from ...display.tabular import Tabular, columns_of
from .components import BaselineKind, Component, Link
from .contrast import Contrast, Word


class Route(NamedTuple):
    """How a word's effect reaches the answer. All of its numbers are measured."""

    word: Word
    parts: list[Component]  # the few that carry most of it, the strongest first
    metric_without_parts: float  # with all of those as they are when the word is replaced
    metric_replaced: float  # of the prompt in which it is replaced
    without_heads: float  # the answer's probability, with only the heads so
    without_parts: float  # and with all of the parts

    @property
    def heads(self) -> list[Component]:
        return [part for part in self.parts if part.kind == "head"]

    @property
    def neurons(self) -> list[Component]:
        return [part for part in self.parts if part.kind != "head"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Tabular):
    tokens: list[str]
    source_tokens: list[str]  # of an encoder-decoder's source
    # Each position's word, as the sentences call it, by `Tap.in_source`.
    names: dict[bool, list[str]]
    predicted: int  # the last position, or the mask
    answer: str
    wrong: str | None  # the one that was given, or else the contrast's rival
    contrast: Contrast | None  # None if no word turns the answer into another of its kind
    is_declined: bool  # whether a contrast was sought and none found, so that no story is told
    says_little: bool  # whether the answer is one like "the", for which none is sought
    suggestion: tuple[str, float] | None  # a content word close behind it, and its probability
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
    words: list[Word]  # those that were tried, in the prompt's order
    because: Route | None  # if the baseline is the prompt with a word replaced

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts. Links and the route give places in `parts` followed by `opposing`."""
        every = [*self.parts, *self.opposing]
        links = [
            {"source": every.index(source), "target": every.index(target), "estimate": estimate}
            for source, target, estimate in self.links
        ]
        names = [own.name for own in fields(Explanation) if own.name != "names"]
        return {name: getattr(self, name) for name in names} | {
            "parts": [part.to_json() for part in self.parts],
            "opposing": [part.to_json() for part in self.opposing],
            "links": links,
            "words": [asdict(word) for word in self.words],
            "because": self.because and asdict(self.because.word),
            "contrast": self.contrast and asdict(self.contrast),
            "route": [every.index(part) for part in self.because.parts] if self.because else [],
            "shares": self.shares.tolist(),
        }

    def _columns(self) -> dict[str, Any]:
        place = ("kind", "layer", "index", "pos", "token")
        measures = ("estimate", "effect", "probability", "direct")
        stack = ["stack"] if self.source_tokens else []
        return columns_of([*self.parts, *self.opposing], (*stack, *place, *measures))


def metric_name(why: Explanation) -> str:
    names = {"logprob": "the answer's log-probability", "log odds": "the answer's log-odds"}
    return names.get(why.quantity, f"the {why.quantity}")
