"""A neuron, head or feature at one position: what it reads, and what it writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.edits import Replace
from ...core.taps import FEATURES
from ...core.weights import Floats
from ...engine.model import Model, runner_of
from ...engine.results import TokenLogit
from ...engine.sae.attaching import input_scale
from ...support.ranking import top_indices
from ..attribution import Part

Kind: TypeAlias = Literal["neuron", "head", "feature"]
BaselineKind: TypeAlias = Literal["mean", "zero", "prompts", "word"]

TAPS_TO_READ = ("*.resid_*", "*.attn_out", "*.mlp_out", "*.ln*.scale", "*.attn.pattern", "*.attn.v")
_ROUNDING = 1e-4  # of the stream's length
_SHOWN = 5  # of what a component reads, and of what it promotes
_DIRECT_SHARE = 0.3  # of its effect, from which its direct path is worth showing


def part_taps(model: Model) -> dict[str, Kind]:
    """The taps that hold parts, with the kind of each."""
    runner = runner_of(model)
    kinds: dict[str, Kind] = {tap.name: "neuron" for tap in runner.taps("*.mlp.post")}
    kinds |= {tap.name: "head" for tap in runner.taps("*.attn.z")}
    kinds |= dict.fromkeys(model.saes, "feature")
    return kinds


class Place(NamedTuple):
    kind: Kind
    tap: str
    layer: int
    pos: int
    unit: int


@dataclass(frozen=True, eq=False)
class Baseline:
    """The values that ablated parts take."""

    kind: BaselineKind
    values: Mapping[str, Floats]  # by tap, in its shape
    attention: Sequence[Mapping[str, Floats]] = ()  # each aligned prompt's patterns and values

    def edit(self, place: Place) -> Replace:
        selection: dict[str, Any] = {"pos": place.pos, place.kind: place.unit}
        return Replace(place.tap, self.values[place.tap][place.pos, place.unit], **selection)


@dataclass(frozen=True)
class Component:
    """`estimate` and `effect` are how far the metric falls without it: estimated, and measured."""

    kind: Kind
    layer: int
    index: int
    pos: int
    token: str  # at that position
    estimate: float  # its activation less its baseline, times the gradient
    effect: float  # by a run with `edit`
    probability: float  # the answer's, in that run
    edit: Replace  # which sets it to its baseline
    reads: list[Part]  # what each token adds to a head's estimate, or each sublayer to an input
    promotes: list[TokenLogit]  # by its write alone, read out as if no layer followed
    direct: float  # the measured effect of its write on the logits, with no layer reacting
    source: int | None  # the position that a head reads most of its effect from

    @property
    def label(self) -> str:
        return f"{self.kind} {self.layer}.{self.index}"

    @property
    def acts_directly(self) -> bool:
        """Whether its direct path matters. If not, it acts through later blocks."""
        return abs(self.direct) > _DIRECT_SHARE * abs(self.effect) and abs(self.direct) >= 0.005

    def to_json(self) -> dict[str, Any]:
        reads = [part._asdict() for part in self.reads]
        promotes = [token._asdict() for token in self.promotes]
        plain = {"edit": self.edit.to_json(), "reads": reads, "promotes": promotes}
        return vars(self) | plain | {"acts_directly": self.acts_directly}


def sources(
    place: Place, values: Mapping[str, Floats], gradient: Floats, baseline: Baseline
) -> dict[int, float]:
    """A head's leading source positions, each with what it adds to the metric, by the gradient.

    Against aligned prompts that is beyond what it adds there.
    """
    block = f"blocks.{place.layer}.attn"

    def added(run: Mapping[str, Floats]) -> Floats:
        pattern, v = run[f"{block}.pattern"], run[f"{block}.v"]
        group = place.unit // (len(pattern) // v.shape[1])
        return np.asarray(pattern[place.unit, place.pos] * (v[:, group] @ gradient))

    shares = added(values)
    if baseline.attention:
        shares = shares - np.mean(list(map(added, baseline.attention)), 0)
    return {key: float(shares[key]) for key in top_indices(np.abs(shares), _SHOWN) if shares[key]}


def reads(
    model: Model, places: Sequence[Place], values: Mapping[str, Floats]
) -> dict[Place, list[Part]]:
    """What each sublayer adds to the input of these neurons and features."""
    inputs: dict[int, Floats] = {}  # one layer's matrix at a time
    found: dict[Place, list[Part]] = {}
    for place in sorted(places, key=lambda place: place.layer):
        if place.kind == "feature":
            sae = model.saes[place.tap].sae
            direction = sae.W_enc[:, place.unit] / _input_scale(model, place, values)
            if sae.centred or sae.normalization == "layer_norm":
                direction = direction - direction.mean()
            is_stream = "resid_" in sae.source
            found[place] = (
                _writers(model, sae.source, place.pos, direction, values) if is_stream else []
            )
        else:
            block = f"blocks.{place.layer}"
            if place.layer not in inputs:
                name = f"{block}.mlp.W_gate" if model.config.gated else f"{block}.mlp.W_in"
                inputs = {place.layer: model.weights[name]}
            direction = inputs[place.layer][:, place.unit] * model.weights[f"{block}.ln2.w"]
            if runner_of(model).architecture.centres(f"{block}.ln2"):
                direction -= direction.mean()
            direction /= values[f"{block}.ln2.scale"][place.pos]
            is_parallel = runner_of(model).architecture.is_parallel(place.layer)
            stream = f"{block}.resid_pre" if is_parallel else f"{block}.resid_mid"
            found[place] = _writers(model, stream, place.pos, direction, values)
    return found


def promotes(
    model: Model, writes: Sequence[Floats], final_scale: Floats, candidates: Sequence[int]
) -> list[list[TokenLogit]]:
    """The tokens whose logits each write raises most, among the candidates."""
    logits = model.unembed(np.stack(writes) / final_scale, linear=True)
    # What raises every logit alike changes no probability.
    values = logits.values - logits.values[:, : model.tokenizer.vocab_size].mean(1, keepdims=True)
    values[:, ~np.isin(np.arange(values.shape[1]), candidates)] = -np.inf
    centred = replace(logits, values=values)
    return [centred[i].top(_SHOWN) if write.any() else [] for i, write in enumerate(writes)]


def _writers(
    model: Model, stream: str, pos: int, direction: Floats, values: Mapping[str, Floats]
) -> list[Part]:
    """What the embedding and each sublayer before that tap add along the direction.

    Where an edit has changed the stream, what it left stands for all that came before.
    """
    writes = {"embedding": values["blocks.0.resid_pre"][pos]}
    for name, tap in model.taps.items():
        if name.endswith((".attn_out", ".mlp_out")):
            kind = "attention" if name.endswith("attn_out") else "MLP"
            writes[f"{kind} {tap.layer}"] = values[name][pos]
        elif name.endswith((".resid_pre", ".resid_mid", ".resid_post")):
            actual = values[name][pos]
            gap = np.linalg.norm(sum(writes.values()) - actual)
            if gap > _ROUNDING * np.linalg.norm(actual):
                writes = {f"edited {name}": actual}
        if name == stream:
            break
    parts = [Part(label, float(write @ direction)) for label, write in writes.items()]
    return sorted(parts, key=lambda part: -abs(part.value))[:_SHOWN]


def write(model: Model, place: Place, row: Floats, values: Mapping[str, Floats]) -> Floats:
    """What it adds to the residual stream, with any norm's scale held. `row` is its tap's."""
    runner = runner_of(model)
    alone, site = np.zeros_like(row), place.tap
    alone[place.unit] = row[place.unit]
    if place.kind == "feature":
        direction = model.saes[place.tap].sae.W_dec[place.unit]
        alone = row[place.unit] * direction * _input_scale(model, place, values)
        site = place.tap.removesuffix(f".{FEATURES}")
    if not site.endswith(("attn.z", "mlp.post")):
        is_stream = "resid_" in site or site.endswith(("_out", "embed"))
        return alone if is_stream else np.zeros(model.config.d_model, np.float32)
    block, is_head = runner.weights.blocks[place.layer], site.endswith("z")
    outgoing = (block.attn.out if is_head else block.mlp.down).without_bias()
    added = runner.ops.numpy(runner.ops.linear(runner.ops.array(alone.reshape(1, -1)), outgoing))[0]
    norm = f"blocks.{place.layer}.{'ln1_post' if is_head else 'ln2_post'}"
    if f"{norm}.scale" in values:
        added = added * model.weights[f"{norm}.w"] / values[f"{norm}.scale"][place.pos]
    return np.asarray(added)


def _input_scale(model: Model, place: Place, values: Mapping[str, Floats]) -> Floats:
    """What a feature's SAE divides its input by."""
    attached = model.saes[place.tap]
    return input_scale(attached, values[attached.sae.source][place.pos].ravel())
