"""A neuron, head or feature at one position: what it reads, and what it writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.edits import Replace
from ...core.weights import Floats, Ints
from ...engine.model import Model, runner_of
from ...engine.results import TokenLogit
from ...engine.sae.attaching import input_scale
from ...support.ranking import top_indices
from ..attribution import Part
from ..stacks import Stack, part_label, stack_of
from ..stream import Stream

Kind: TypeAlias = Literal["neuron", "head", "feature"]
BaselineKind: TypeAlias = Literal["mean", "zero", "prompts", "word"]

ATTENTION_TAPS = ("*attn.pattern", "*attn.v")
SHOWN = 5  # of what a component reads, and of what it promotes
_DIRECT_SHARE = 0.3  # of its effect, from which its direct path is worth showing


def part_taps(model: Model) -> dict[str, Kind]:
    """The taps that hold parts, with the kind of each."""
    runner = runner_of(model)
    kinds: dict[str, Kind] = {tap.name: "neuron" for tap in runner.taps("*.mlp.post")}
    kinds |= {tap.name: "head" for tap in runner.taps("*attn.z")}
    kinds |= dict.fromkeys(model.saes, "feature")
    return kinds


class Place(NamedTuple):
    kind: Kind
    tap: str
    layer: int
    pos: int
    unit: int

    @property
    def stack(self) -> Stack:
        return stack_of(self.tap)


class Alignment(NamedTuple):
    """Lines up a prompt, or its source, with another in which one word is replaced."""

    start: int  # of the word
    stop: int
    other_stop: int

    def rows(self, length: int) -> Ints:
        """For each position, the other prompt's. The two words' ends are lined up."""
        own = np.arange(length)
        shifted = np.maximum(own + self.other_stop - self.stop, self.start)
        return np.where(own < self.start, own, shifted)

    def pooled(self, shares: Floats, stop: int) -> Floats:
        """Either prompt's shares by this one's positions, with all of the word's at its last."""
        word = np.zeros((self.stop - self.start, *shares.shape[1:]), shares.dtype)
        word[-1] = shares[self.start : stop].sum(0)
        return np.concatenate([shares[: self.start], word, shares[stop:]])


@dataclass(frozen=True, eq=False)
class Baseline:
    """The values that ablated parts take."""

    kind: BaselineKind
    values: Mapping[str, Floats]  # by tap, in its shape
    attention: Sequence[Mapping[str, Floats]] = ()  # each aligned prompt's patterns and values
    alignments: Mapping[bool, Alignment] = field(default_factory=dict)  # by `Tap.in_source`

    def edit(self, place: Place) -> Replace:
        selection: dict[str, Any] = {"pos": place.pos, place.kind: place.unit}
        return Replace(place.tap, self.values[place.tap][place.pos, place.unit], **selection)


@dataclass(frozen=True)
class Component:
    """`estimate` and `effect` are how far the metric falls without it: estimated, and measured."""

    kind: Kind
    layer: int
    index: int
    stack: Stack  # "decoder" also in a model that has only one
    pos: int  # in the encoder, the source's
    token: str  # at that position
    estimate: float  # its activation less its baseline, times the gradient
    effect: float  # by a run with `edit`
    probability: float  # the answer's, in that run
    edit: Replace  # which sets it to its baseline
    reads: list[Part]  # what each token adds to a head's estimate, or each sublayer to an input
    promotes: list[TokenLogit]  # what its direct path raises most
    direct: float  # the measured effect of its write on the logits, with no layer reacting
    source: int | None  # the position that a head reads most of its effect from

    @property
    def label(self) -> str:
        return part_label(self.stack, self.kind, self.layer, self.index)

    @property
    def acts_directly(self) -> bool:
        """Whether its direct path matters. If not, it acts through later blocks."""
        return abs(self.direct) > _DIRECT_SHARE * abs(self.effect) and abs(self.direct) >= 0.005

    def to_json(self) -> dict[str, Any]:
        reads = [part._asdict() for part in self.reads]
        promotes = [token._asdict() for token in self.promotes]
        plain = {"edit": self.edit.to_json(), "reads": reads, "promotes": promotes}
        return vars(self) | plain | {"acts_directly": self.acts_directly}


class Link(NamedTuple):
    """An estimate of how much of the source's effect passes through the target."""

    source: Component
    target: Component
    estimate: float  # the target's measured change without the source, times its gradient


def sources(
    place: Place, values: Mapping[str, Floats], gradient: Floats, baseline: Baseline
) -> dict[int, float]:
    """A head's leading source positions, each with what it adds to the metric, by the gradient.

    Against aligned prompts that is beyond what it adds there. A position that the head attends to
    far less than there comes last, as the head could hardly be said to read it.
    """
    attention = place.tap.removesuffix(".z")
    of_queries = baseline.alignments.get(place.stack == "encoder")
    of_keys = baseline.alignments.get(place.stack != "decoder")

    def added(run: Mapping[str, Floats], query: int) -> Floats:
        pattern, v = run[f"{attention}.pattern"], run[f"{attention}.v"]
        group = place.unit // (len(pattern) // v.shape[1])
        weights = pattern[place.unit, query]
        return np.stack([weights * (v[:, group] @ gradient), weights], 1)

    own = added(values, place.pos)
    other = np.zeros_like(own)
    if baseline.attention:
        query = int(of_queries.rows(place.pos + 1)[-1]) if of_queries else place.pos
        other = np.mean([added(run, query) for run in baseline.attention], 0)
        if of_keys:
            own = of_keys.pooled(own, of_keys.stop)
            other = of_keys.pooled(other, of_keys.other_stop)
    shares, is_shunned = own[:, 0] - other[:, 0], own[:, 1] < other[:, 1] / 2
    keys = sorted(top_indices(np.abs(shares), SHOWN), key=lambda key: bool(is_shunned[key]))
    return {key: float(shares[key]) for key in keys if shares[key]}


def reads(
    model: Model, places: Sequence[Place], values: Mapping[str, Floats], stream: Stream
) -> dict[Place, list[Part]]:
    """What the embeddings and each sublayer add to the input of these neurons and features."""
    inputs: dict[str, Floats] = {}  # one layer's matrix at a time
    found: dict[Place, list[Part]] = {}
    for place in sorted(places, key=lambda place: place.tap):
        rows, parts = slice(place.pos, place.pos + 1), {}
        if place.kind == "neuron":
            mlp = place.tap.removesuffix(".post")
            if mlp not in inputs:
                inputs = {mlp: model.weights[f"{mlp}.{'W_gate' if model.config.gated else 'W_in'}"]}
            parts = stream.split_input(mlp, rows, inputs[mlp][None, :, place.unit], "layer").parts
            if f"{mlp}.pre" in values:
                bias = model.weights.get(f"{mlp}.{'b_gate' if model.config.gated else 'b_in'}")
                own_bias = 0 if bias is None else bias[place.unit]
                total = values[f"{mlp}.pre"][place.pos, place.unit] - own_bias
                parts["edits"] = round(float(total) - sum(parts.values()), 4)
        elif "resid_" in (attached := model.saes[place.tap]).sae.source:
            sae = attached.sae
            scale = input_scale(attached, values[sae.source][place.pos])
            direction = sae.W_enc[:, place.unit] / scale
            if sae.centred or sae.normalization == "layer_norm":
                direction = direction - direction.mean()
            parts = stream.split(sae.source, rows, direction[None], "layer").parts
        writes = (Part(label, x) for label, x in parts.items() if x and "bias" not in label)
        found[place] = sorted(writes, key=lambda part: -abs(part.value))[:SHOWN]
    return found
