"""One prompt's pass through the model, kept small enough to look anywhere in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..core import checks
from ..core.cache import Cache
from ..core.edits import Edit
from ..core.errors import InputError
from ..core.probe import Probe
from ..core.run import Run, Segment
from ..core.taps import matching
from ..core.weights import Floats
from ..engine.model import Model
from ..engine.sampling import Sampling
from ..lens.arguments import index
from ..text.display import visible
from .survey import Survey, survey

Values = dict[str, Floats]

_SHORT = 128
MOST_TOKENS = 2048  # one block's attention patterns grow with the square of this


@dataclass(frozen=True)
class Focus:
    """Where the learner is looking, and how the next token is drawn."""

    layer: int
    head: int
    position: int
    neuron: int | None = None  # None is whichever fires most
    sampling: Sampling = field(default_factory=Sampling)
    seed: int = 1


@dataclass(frozen=True)
class Stop:
    sentences: list[str]
    formula: str
    data: dict[str, Any]  # numbers, arrays and labels, for a picture


class Lesson:
    """Keeps only what enters each block. Looking inside one runs that block again.

    A full trace of 1,024 tokens is over 2 GB; this is under a tenth of that.
    """

    def __init__(self, model: Model, ids: Sequence[int], edits: Sequence[Edit] = ()) -> None:
        if len(ids) > MOST_TOKENS:
            raise InputError(
                f"The prompt has {len(ids):,} tokens, and the tour takes up to {MOST_TOKENS:,}."
            )
        self.model, self.config, self.network = model, model.config, model._network
        self.ids, self.edits = list(ids), tuple(edits)
        self.labels = [self.label(token) for token in ids]
        self.cache = Cache(len(ids))
        self.blocks_rerun = 0
        self._open_block: tuple[int, Values] | None = None

        family, weights = self.network.family, self.network.weights
        probe = self.probe("*embed", *["*.pattern"] * (len(ids) <= _SHORT))
        run = Run(self.network.ops, [Segment(ids, 0, self.cache, probe)])
        streams = [family.embed(weights, run)]  # the residual stream at each depth
        for layer, block in enumerate(weights.blocks):
            streams.append(family.block(streams[-1], block, run.in_block(layer)))
        self.streams = [run.ops.numpy(stream) for stream in streams]
        self.kept = probe.values()  # the embeddings, and a short prompt's patterns

    def focus(
        self,
        layer: int | None = None,
        head: int | None = None,
        position: int | None = None,
        neuron: int | None = None,
        **drawing: Any,
    ) -> Focus:
        """A checked focus. By default, the last token in a block near the middle."""
        config = self.config
        return Focus(
            index("layer", config.n_layers // 3 if layer is None else layer, config.n_layers),
            index("head", head or 0, config.n_heads),
            index("position", -1 if position is None else position, len(self.ids)),
            None if neuron is None else checks.whole("neuron", neuron, 0, config.d_mlp - 1),
            **drawing,
        )

    def label(self, token: int) -> str:
        return visible(self.model.tokenizer.token_text(int(token)))

    def window(self, position: int, size: int) -> range:
        """Up to `size` positions that include this one, with its past before its future."""
        start = max(0, min(position + 3, len(self.ids)) - size)
        return range(start, min(start + size, len(self.ids)))

    def probe(self, *taps: str, reach: int | None = None) -> Probe:
        record, ops = matching(self.config, taps), self.network.ops
        return Probe(self.config, ops, len(self.ids), reach, record=record, edits=self.edits)

    def block(self, layer: int) -> Values:
        """Every tap of one block, by its name within the block."""
        if self._open_block is None or self._open_block[0] != layer:
            self._open_block = None  # so that two are never in memory
            self._open_block = (layer, self._rerun(layer, "*", "attn.result"))
        return self._open_block[1]

    def compared(self, focus: Focus) -> tuple[Floats, Floats, Floats]:
        """The head's queries and keys as they meet, and its values: each [pos, d_head]."""
        values, config = self.block(focus.layer), self.config
        turned, group = (
            "rot_" * bool(config.d_rotary),
            focus.head * config.n_kv_heads // config.n_heads,
        )
        q, k, v = (values[f"attn.{name}"] for name in (f"{turned}q", f"{turned}k", "v"))
        return q[:, focus.head], k[:, group], v[:, group]

    def widening(self, layer: int) -> tuple[Floats, Floats | None]:
        """The weights and bias that make a block's mlp.pre."""
        weights, name = self.model.weights, "gate" if self.config.gated else "in"
        return weights[f"blocks.{layer}.mlp.W_{name}"], weights.get(f"blocks.{layer}.mlp.b_{name}")

    def neuron(self, focus: Focus) -> int:
        if focus.neuron is not None:
            return focus.neuron
        return int(self.block(focus.layer)["mlp.pre"][focus.position].argmax())

    def output(self, positions: range) -> Values:
        """ln_final.out and logits at these positions."""
        rows, probe = slice(positions.start, positions.stop), self.probe("ln_final.out", "logits")
        segment = Segment(self.ids[rows], positions.start, Cache(0), probe)
        self.network.unembed(self.network.ops.array(self.streams[-1][rows]), [segment])
        return probe.values()

    def logits(self, position: int) -> Floats:
        if position == len(self.ids) - 1:
            return self.last_logits
        return self.output(range(position, position + 1))["logits"][0, :]

    @cached_property
    def last_logits(self) -> Floats:
        return self.output(range(len(self.ids) - 1, len(self.ids)))["logits"][0, :]

    def softmax(self, x: Floats) -> Floats:
        ops = self.network.ops
        return ops.numpy(ops.softmax(ops.array(np.asarray(x, np.float32))))

    @cached_property
    def survey(self) -> Survey:
        """A summary of every head. For a long prompt it takes one more pass, when first wanted."""
        if len(self.ids) <= _SHORT:
            return survey(value for name, value in self.kept.items() if name.endswith("pattern"))
        layers = range(self.config.n_layers)
        return survey(self._rerun(layer, "attn.pattern")["attn.pattern"] for layer in layers)

    def _rerun(self, layer: int, *taps: str) -> Values:
        self.blocks_rerun += 1
        prefix = f"blocks.{layer}."
        probe = self.probe(*(prefix + name for name in taps))
        run = Run(self.network.ops, [Segment(self.ids, 0, Cache(len(self.ids)), probe)])
        weights = self.network.weights.blocks[layer]
        self.network.family.block(run.ops.array(self.streams[layer]), weights, run.in_block(layer))
        return {name.removeprefix(prefix): value for name, value in probe.values().items()}


def quoted(label: str) -> str:
    return f"“{label}”"


def length(vector: Floats) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))


def flattened(points: Floats) -> tuple[Floats, float]:
    """The points in the plane along which they differ most, and the share of variance it keeps."""
    centred = points.astype(np.float64) - points.mean(0)
    left, spreads, _ = np.linalg.svd(centred, full_matrices=False)
    plane = np.zeros((len(points), 2), np.float32)
    plane[:, : len(spreads[:2])] = (left * spreads)[:, :2]
    total = float((spreads**2).sum())
    return plane, float((spreads[:2] ** 2).sum()) / total if total > 1e-12 else 1.0
