"""One prompt's forward pass, with activations recomputed on demand."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import Edit, taken_away
from ..core.marks import encoded
from ..core.ops import AttentionRule
from ..core.weights import Floats
from ..display.text import visible
from ..engine.decoding.sampling import Sampling
from ..engine.model import Model, runner_of
from ..lens.logit_lens import Streams
from ..support import checks
from ..support.checks import listing
from ..support.errors import InputError
from ..support.lazy import lazy
from ..support.ranking import top_indices
from .survey import Survey, survey

T = TypeVar("T")
Values = dict[str, Floats]

_SHORT = 128
_MOST_CACHED = 12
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
    norm: int = 1  # a block's first, before attention, or its second


@dataclass(frozen=True)
class Stop:
    sentences: list[str]
    formula: str = ""
    data: dict[str, Any] = field(default_factory=dict)  # numbers, arrays and labels, for a picture


class Lesson:
    """Keeps the residual stream at each depth, and reruns a block to get its other activations.

    A full trace of 1,024 tokens is over 2 GB; this is under a tenth of that.
    """

    def __init__(
        self, model: Model, ids: Sequence[int], edits: Sequence[Edit] = (), layer: int | None = None
    ) -> None:
        """For a short prompt, the taps of block `layer` are recorded too, which saves a rerun."""
        require_support(model.config, "explain")
        if len(ids) > MOST_TOKENS:
            raise InputError(
                f"The prompt has {len(ids):,} tokens, and the tour takes up to {MOST_TOKENS:,}."
            )
        self.model, self.config, self.runner = model, model.config, runner_of(model)
        self.architecture = self.runner.architecture
        self.ids = list(ids)
        self.edits = tuple(edits)
        self.labels = [self.label(token) for token in ids]
        self.blocks_rerun = 0
        self._open_block: tuple[int, Values] | None = None
        self._cached: dict[Hashable, Any] = {}

        layer = self._layer(layer)
        taps, prefix = ["*embed", "*.resid_post"], f"blocks.{layer}."
        if len(ids) <= _SHORT:
            taps += ["*.pattern", f"{prefix}*"]
        self.sequence = self.runner.sequence(ids, edits, self.runner.taps(taps), keep_cache=True)
        (embedded,) = self.runner.streams([self.runner.sequence(ids, edits)], [0])
        self.runner.record([self.sequence])
        self.kept = self.sequence.recorded()
        if len(ids) <= _SHORT:
            self._open_block = (layer, _within(prefix, self.kept))
        self.streams = [self.runner.ops.numpy(embedded)]  # the residual stream at each depth
        self.streams += [self.kept[f"blocks.{n}.resid_post"] for n in range(self.config.n_layers)]

    def lacks(self, ingredient: str, layer: int) -> bool:
        taken = self.architecture.lacking(self.edits)
        is_edited_out = (ingredient, None) in taken or (ingredient, layer) in taken
        return is_edited_out or ingredient in self.config.without

    def rule(self, layer: int) -> AttentionRule:
        rule = self.architecture.blocks[layer].attn.rule
        return rule.without(lambda name: self.lacks(name, layer))

    @property
    def lacking(self) -> str | None:
        """A warning, if the model skips a step that the tour describes."""
        if names := list(dict.fromkeys([*self.config.without, *taken_away(self.edits)])):
            listed = listing(names, "and")
            return f"This model runs without its {listed}. What is said of that holds for other models."
        return None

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
            self._layer(layer),
            checks.index("head", head or 0, config.n_heads),
            checks.index("position", -1 if position is None else position, len(self.ids)),
            None if neuron is None else checks.whole("neuron", neuron, 0, config.d_mlp - 1),
            **drawing,
        )

    def label(self, token: int) -> str:
        return visible(self.model.tokenizer.token_text(int(token)))

    def likeliest(self, probs: Floats, count: int) -> list[dict[str, Any]]:
        return [{"label": self.label(i), "prob": probs[i]} for i in top_indices(probs, count)]

    def window(self, position: int, size: int) -> range:
        """Up to `size` positions that include this one, with its past before its future."""
        start = max(0, min(position + 3, len(self.ids)) - size)
        return range(start, min(start + size, len(self.ids)))

    def block(self, layer: int, *costly: str) -> Values:
        """One block's taps, by their names within it. A costly one, such as attn.result, on request."""
        opened, values = self._open_block or (None, {})
        if opened != layer or not values.keys() >= set(costly):
            del values
            self.close_block()  # so that two are never in memory
            values = self._rerun(layer, "*", *costly)
            self._open_block = (layer, values)
        return values

    def slope(self, focus: Focus) -> float:
        """What ALiBi takes from the head's score for each position of distance, if anything."""
        alibi = self.architecture.blocks[focus.layer].attn.alibi
        return alibi.slopes[focus.head] if alibi and not self.lacks("positions", focus.layer) else 0

    def close_block(self) -> None:
        self._open_block = None

    def patterns(self, positions: list[int]) -> list[Floats]:
        """Each block's attention among these positions, which begin with 0: [head, query, key]."""
        if len(self.ids) <= _SHORT:
            kept = (value for name, value in self.kept.items() if name.endswith("pattern"))
            return [pattern[:, positions][:, :, positions] for pattern in kept]
        later, runner = positions[1:], self.runner
        sequence = runner.sequence(self.ids, self.edits, runner.taps("*.pattern"), rows=later)
        sequence.start_from(self.sequence, later[0])
        runner.record([sequence])
        first = np.zeros((self.config.n_heads, 1, len(positions)), np.float32)
        first[..., 0] = 1  # position 0 attends only to itself
        return [np.hstack([first, rows[..., positions]]) for rows in sequence.recorded().values()]

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Memoize a costly result for this pass. Only the last few are kept."""
        if key not in self._cached:
            self._cached[key] = compute()
            self._cached = dict(list(self._cached.items())[-_MOST_CACHED:])
        return cast("T", self._cached[key])

    def is_cached(self, key: Hashable) -> bool:
        return key in self._cached

    def has(self, layer: int, tap: str) -> bool:
        return f"blocks.{layer}.{tap}" in self.architecture.taps

    def first_key(self, focus: Focus) -> int:
        """The earliest position that the focus can attend to."""
        window = self.rule(focus.layer).window
        return max(0, focus.position + 1 - window) if window else 0

    def qkv(self, focus: Focus) -> tuple[Floats, Floats, Floats]:
        """The head's queries and keys (after any norm and RoPE) and values: each [pos, d_head]."""
        values, config = self.block(focus.layer), self.config
        group = focus.head * config.n_kv_heads // config.n_heads
        names = (*self.architecture.blocks[focus.layer].attn.compared, "v")
        q, k, v = (values[f"attn.{name}"] for name in names)
        return q[:, focus.head], k[:, group], v[:, group]

    def normed(self, focus: Focus) -> tuple[str, str]:
        """The tap of what arrives at the focus's norm, and that norm's name."""
        is_after_attention = focus.norm == 2 and self.has(focus.layer, "resid_mid")
        return "resid_mid" if is_after_attention else "resid_pre", f"ln{focus.norm}"

    def widening_name(self, layer: int) -> str:
        return "gate" if self.architecture.blocks[layer].mlp.gated else "in"

    def widening(self, layer: int) -> tuple[Floats, Floats | None]:
        """The weights and bias that make a block's mlp.pre."""
        weights, name = self.model.weights, self.widening_name(layer)
        return weights[f"blocks.{layer}.mlp.W_{name}"], weights.get(f"blocks.{layer}.mlp.b_{name}")

    def neuron(self, focus: Focus) -> int:
        if focus.neuron is not None:
            return focus.neuron
        return self.firing_most(focus, 1)[0]

    def firing_most(self, focus: Focus, count: int) -> list[int]:
        """The most active neurons. A gated MLP's outputs have either sign, so rank by magnitude."""
        outputs = self.block(focus.layer)["mlp.post"][focus.position]
        is_gated = self.architecture.blocks[focus.layer].mlp.gated
        return top_indices(np.abs(outputs) if is_gated else outputs, count)

    def output(self, positions: range) -> Values:
        """ln_final.out and logits at these positions."""
        runner = self.runner
        sequence = runner.sequence(self.ids, self.edits, runner.taps(["ln_final.out", "*logits"]))
        runner.unembed(runner.ops.array(self.streams[-1][positions]), sequence.at(positions))
        return sequence.recorded()

    def logits(self, position: int) -> Floats:
        if position == len(self.ids) - 1:
            return self.last_logits
        return self.output(range(position, position + 1))["logits"][0, :]

    @lazy
    def last_logits(self) -> Floats:
        last, x = len(self.ids) - 1, self.runner.ops.array(self.streams[-1][-1:])
        prediction = next(self.runner.predict_from(x, self.sequence.at([last])))
        return prediction.checked(self.edits).logits

    def chances(self, sampling: Sampling) -> Floats:
        """What the next token is drawn from, which leaves out the vocabulary's padding."""
        logits = self.last_logits[: self.model.tokenizer.vocab_size]
        return sampling.probabilities(logits, self.ids, self.runner.ops)

    def guesses(self, position: int) -> list[tuple[int, float]]:
        """The logit lens at one position: each depth's best token, and its probability."""
        streams = Streams.of(self.model, encoded(self.ids), self.edits, [position], self.streams)
        predictions = [found for *_, found in streams.read_out(range(len(self.streams)))]
        if position == len(self.ids) - 1:  # saves a second product with the unembedding
            self.last_logits = predictions[-1].logits.copy()
        best = [int(prediction.logits.argmax()) for prediction in predictions]
        return [(i, math.exp(p.logprob(i))) for i, p in zip(best, predictions, strict=True)]

    def softmax(self, x: Floats) -> Floats:
        return self.runner.ops.probabilities(np.asarray(x, np.float32))

    @lazy
    def survey(self) -> Survey:
        """A summary of every head. For a long prompt it takes one more pass, when first wanted."""
        if len(self.ids) <= _SHORT:
            return survey(value for name, value in self.kept.items() if name.endswith("pattern"))
        layers = range(self.config.n_layers)
        return survey(self._rerun(layer, "attn.pattern")["attn.pattern"] for layer in layers)

    def _layer(self, layer: int | None) -> int:
        count = self.config.n_layers
        return checks.index("layer", count // 3 if layer is None else layer, count)

    def _rerun(self, layer: int, *taps: str) -> Values:
        self.blocks_rerun += 1
        runner, prefix = self.runner, f"blocks.{layer}."
        sequence = runner.sequence(self.ids, self.edits, runner.taps([prefix + t for t in taps]))
        list(runner.streams([sequence], [layer + 1], layer, runner.ops.array(self.streams[layer])))
        return _within(prefix, sequence.recorded())


def _within(prefix: str, values: Values) -> Values:
    return {name.removeprefix(prefix): x for name, x in values.items() if name.startswith(prefix)}


def norm_name(focus: Focus) -> str:
    return f"block {focus.layer}'s {'first' if focus.norm == 1 else 'second'} norm"


def quoted(label: str) -> str:
    return f"“{label}”"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def capped(x: Any, cap: float | None) -> Any:
    return cap * np.tanh(x / cap) if cap else x


def length(vector: Floats) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))


def principal_plane(points: Floats) -> tuple[Floats, float]:
    """PCA: the points on their first two components, and the share of variance explained."""
    centred = points.astype(np.float64) - points.mean(0)
    left, spreads, _ = np.linalg.svd(centred, full_matrices=False)
    plane = np.zeros((len(points), 2), np.float32)
    plane[:, : len(spreads[:2])] = (left * spreads)[:, :2]
    total = float((spreads**2).sum())
    return plane, float((spreads[:2] ** 2).sum()) / total if total > 1e-12 else 1.0
