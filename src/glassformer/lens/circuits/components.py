"""A neuron, head or feature at one position: what it reads, and what it writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.edits import Zero
from ...core.taps import FEATURES
from ...core.weights import Floats
from ...engine.model import Model, runner_of
from ...engine.results import TokenLogit, top_indices
from ..attribution import Part

Kind: TypeAlias = Literal["neuron", "head", "feature"]

TAPS_TO_READ = ("*.resid_*", "*.attn_out", "*.mlp_out", "*.ln2.scale", "*.attn.pattern")
_ROUNDING = 1e-4  # of the stream's length
_SHOWN = 5  # of what a component reads, and of what it promotes


class Place(NamedTuple):
    kind: Kind
    tap: str
    layer: int
    pos: int
    unit: int

    @property
    def edit(self) -> Zero:
        return Zero(self.tap, pos=self.pos, **{self.kind: self.unit})


@dataclass(frozen=True)
class Component:
    """`estimate` and `effect` are how far the metric falls without it: estimated, and measured."""

    kind: Kind
    layer: int
    index: int
    pos: int
    token: str  # at that position
    estimate: float  # its activation times the gradient
    effect: float  # by a run with `edit`
    probability: float  # the answer's, in that run
    edit: Zero  # which ablates it
    reads: list[Part]  # a head's attention weights; or what each sublayer adds to a unit's input
    promotes: list[TokenLogit]  # by its write alone, read out as if no layer followed

    @property
    def label(self) -> str:
        return f"{self.kind} {self.layer}.{self.index}"

    def to_json(self) -> dict[str, Any]:
        reads = [part._asdict() for part in self.reads]
        promotes = [token._asdict() for token in self.promotes]
        return vars(self) | {"edit": self.edit.to_json(), "reads": reads, "promotes": promotes}


def reads(
    model: Model, places: Sequence[Place], values: Mapping[str, Floats], tokens: Sequence[str]
) -> list[list[Part]]:
    inputs: dict[int, Floats] = {}  # one layer's matrix at a time
    found = {}
    for place in sorted(places, key=lambda place: place.layer):
        if place.kind == "head":
            weights = values[f"blocks.{place.layer}.attn.pattern"][place.unit, place.pos]
            keys = [key for key in top_indices(weights, _SHOWN) if weights[key] > 0]
            found[place] = [Part(f"{tokens[key]} ({key})", float(weights[key])) for key in keys]
        elif place.kind == "feature":
            sae = model.saes[place.tap].sae
            direction = sae.W_enc[:, place.unit]
            direction = direction - direction.mean() if sae.centred else direction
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
            if runner_of(model).anatomy.centres(f"{block}.ln2"):
                direction -= direction.mean()
            direction /= values[f"{block}.ln2.scale"][place.pos]
            is_parallel = runner_of(model).anatomy.is_parallel(place.layer)
            stream = f"{block}.resid_pre" if is_parallel else f"{block}.resid_mid"
            found[place] = _writers(model, stream, place.pos, direction, values)
    return [found[place] for place in places]


def promotes(
    model: Model, places: Sequence[Place], values: Mapping[str, Floats], final_scale: Floats
) -> list[list[TokenLogit]]:
    writes = [_write(model, place, values[place.tap][place.pos]) for place in places]
    logits = model.unembed(np.stack(writes) / final_scale, linear=True)
    # What raises every logit alike changes no probability.
    means = logits.values[:, : model.tokenizer.vocab_size].mean(1, keepdims=True)
    centred = replace(logits, values=logits.values - means)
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


def _write(model: Model, place: Place, row: Floats) -> Floats:
    """What it adds to the residual stream, up to the scale of any norm on the way."""
    runner = runner_of(model)
    alone, site = np.zeros_like(row), place.tap
    alone[place.unit] = row[place.unit]
    if place.kind == "feature":
        alone = row[place.unit] * model.saes[place.tap].sae.W_dec[place.unit]
        site = place.tap.removesuffix(f".{FEATURES}")
    if not site.endswith(("attn.z", "mlp.post")):
        is_stream = "resid_" in site or site.endswith(("_out", "embed"))
        return alone if is_stream else np.zeros(model.config.d_model, np.float32)
    block, is_head = runner.weights.blocks[place.layer], site.endswith("z")
    outgoing = (block.attn.out if is_head else block.mlp.down).without_bias()
    write = runner.ops.numpy(runner.ops.linear(runner.ops.array(alone.reshape(1, -1)), outgoing))[0]
    gain = f"blocks.{place.layer}.{'ln1_post' if is_head else 'ln2_post'}.w"
    return np.asarray(write * model.weights[gain] if gain in model.weights else write)
