"""Direct logit attribution: how much each part of the model added to one logit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Unpack, cast
from weakref import WeakKeyDictionary

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import SELECTORS, Add, Apply, Edit, Noise, Replace, Zero, edits_of_each, reusable
from ..core.marks import EncodedPrompt
from ..core.weights import Floats
from ..display.figures import BLUE, ORANGE, Axes, Result
from ..display.table import Table
from ..display.tabular import columns_of
from ..engine.model import Model, PassOptions, reader_of, runner_of
from ..engine.prompts.reader import Prompt
from ..engine.traces.recording import positions_in
from ..engine.traces.trace import Trace
from ..support import checks
from ..support.errors import InputError
from .answers import Answers
from .metrics import Metric

_SHOWN = 15
# The taps between a sublayer's output and the logits.
_DOWNSTREAM_TAPS = ("resid_pre", "resid_mid", "resid_post", ".mean", ".normalized", ".out")
# For each sublayer: its units, their activations and outgoing weights, its bias, any norm after it.
_SUBLAYERS = {
    "attn": ("head", "z", "W_O", "b_O", "ln1_post"),
    "mlp": ("neuron", "post", "W_out", "b_out", "ln2_post"),
}
_MEAN_ROWS = WeakKeyDictionary[Model, np.ndarray]()


class Part(NamedTuple):
    label: str
    value: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attribution(Result):
    """`values`, one for each of `labels`, sum to `logit`."""

    values: Floats
    labels: list[str]
    logit: float  # the model's own logit, or difference of two
    title: str
    heads: Floats  # [layer, head]
    neurons: Floats  # [layer, neuron]

    def top(self, count: int = 5) -> list[Part]:
        """The parts that matter most, for or against. The offset changes no probability."""
        order = np.argsort(-np.abs(self.values), kind="stable")
        order = order[np.array(self.labels)[order] != "offset"][: checks.whole("count", count, 0)]
        return [Part(self.labels[i], float(self.values[i])) for i in order]

    def _columns(self) -> dict[str, Any]:
        return {"part": self.labels, "value": self.values}

    def _summary(self) -> list[Part]:
        parts = self.top(_SHOWN)
        others = len(self.values) - len(parts) - self.labels.count("offset")
        rest = float(self.values.sum(dtype=np.float64)) - self._offset - sum(p.value for p in parts)
        return [*parts, Part(f"the other {others:,}", rest)] if others else parts

    @property
    def _offset(self) -> float:
        return float(self.values[self.labels.index("offset")]) if "offset" in self.labels else 0.0

    def _table(self) -> Table:
        return Table.of(self.title, columns_of(self._summary(), ("value", "label")), value="+.3f")

    def _draw(self, axes: Axes) -> None:
        labels, values = zip(*reversed(self._summary()), strict=True)
        bars = axes.barh(labels, values, color=[BLUE if v >= 0 else ORANGE for v in values])
        axes.bar_label(bars, fmt="{:+.2f}", padding=3, size=11)
        axes.set(title=self.title, xlabel="direct contribution")
        axes.margins(x=0.12, y=0.02)


def attribute(
    model: Model,
    prompt: Prompt,
    answers: Answers | None = None,
    *,
    metric: Literal["logit", "logit_difference"] | None = None,
    by: Literal["layer", "head", "neuron"] = "head",
    pos: int | str = -1,
    centred: bool = True,
    **options: Unpack[PassOptions],
) -> Attribution:
    """Split an answer's logit at `pos`, or the logit difference of a pair, among the parts.

    The residual stream is a sum of writes, and with the final norm's scale held at its true value,
    the logit is linear in it. A part counts as far as later edits let it through. Biases are parts
    too, and so is whatever the edits add. Any other norm's scale is held likewise. If the logits
    are soft-capped, the parts are those of the uncapped logit, and "soft cap" is the remainder.

    Softmax ignores what raises every logit alike. So for one answer, each part is measured against
    the mean logit, and that mean is one more part, "offset". `centred=False` leaves it in the parts.
    """
    if "edits" in options:
        options["edits"] = reusable(options["edits"])
    require_support(model.config, "attribute", options.get("edits"))
    checks.choice("by", by, ("layer", "head", "neuron"))
    checks.keywords(options, PassOptions)
    encoded = reader_of(model).read(prompt, options)
    if len(found := positions_in(encoded, pos)) > 1:
        raise InputError(f"pos must be one position here, and {pos!r} is {len(found)}.")
    pos, before = found[0], EncodedPrompt(encoded.ids[: found[0] + 1])
    chosen = Metric.of_one_prompt(model, metric, answers, "logit", before)
    if chosen.tokens is None or any(isinstance(side, list) for side in chosen.expected[0]):
        raise InputError(
            "Only one token's 'logit', or the 'logit_difference' of two, is a sum of parts. For "
            "another metric or a set of answers, use why or patch."
        )
    tokens = cast("list[int]", list(chosen.expected[0])[: 1 if chosen.name == "logit" else 2])
    runner, edits = runner_of(model), edits_of_each(options.get("edits"))(0)
    edited = [tap.name for tap in runner.taps(edit.tap for edit in edits)]
    taps = ["*embed", "*.attn.z", "*.mlp.post", "*_out", "*.scale", "ln_final.out", "*logits"]
    taps += [name for name in edited if name.endswith("attn.result")]
    taps += [
        tap.name for tap in runner.taps(_applied(edits)) if tap.name.endswith(_DOWNSTREAM_TAPS)
    ]
    trace = model.trace(prompt, taps, **cast("PassOptions", {**options, "edits": edits}))
    signs = np.array([1, -1][: len(tokens)])
    with np.errstate(invalid="ignore"):
        logit = float(trace.logits[pos, tokens].astype(np.float64) @ signs)
    if not math.isfinite(logit):
        raise InputError(f"That logit is {logit}, which has no parts. The edits are {list(edits)}.")

    readout = _Readout(model, trace, pos, tokens, signs, centred and len(tokens) == 1)
    heads, neurons, parts = readout.split(by)
    if "uncapped_logits" in trace:
        uncapped = trace["uncapped_logits"][pos, tokens].astype(np.float64)
        cap = cast("float", runner.architecture.logit_cap)
        change = cap * np.tanh(uncapped / cap) - uncapped
        parts["soft cap"] = float(change @ (signs * readout.edit_gain("logits")[tokens]))
    if any(not attached.error for attached in model.saes.values()):
        raise InputError(
            "attribute follows the model's own parts, so it needs SAEs with error=True."
        )
    if edits:
        parts["edits"] = logit - sum(parts.values())
    names = " over ".join(repr(model.tokenizer.token_text(token)) for token in tokens)
    title = f"What makes the logit of {names}, {logit:.3f}"
    if "offset" in parts:
        title += f": {logit - parts['offset']:+.3f} from the mean logit"
    return Attribution(
        values=np.array(list(parts.values()), np.float32),
        labels=list(parts),
        logit=logit,
        title=title,
        heads=heads.astype(np.float32),
        neurons=neurons.astype(np.float32),
    )


class _Readout:
    """Follows a logit back through the model, as a direction in the residual stream."""

    def __init__(
        self,
        model: Model,
        trace: Trace,
        pos: int,
        tokens: list[int],
        signs: np.ndarray,
        centred: bool,
    ) -> None:
        self._model, self._trace, self._pos = model, trace, pos
        self._runner = runner_of(model)
        self._applied = {tap.name for tap in self._runner.taps(_applied(trace.edits))}
        # Each edit is x -> a * x + b, and this keeps only the a. For Apply, 1 unless it gave 0.
        scalings = [
            Zero(e.tap, **{name: getattr(e, name) for name in SELECTORS})
            if isinstance(e, Replace)
            else e
            for e in trace.edits
            if not isinstance(e, Add | Noise | Apply)
        ]
        self._scaled = self._runner.sequence(trace.ids, scalings)

        reaching = self.edit_gain("logits") * self.edit_gain("uncapped_logits")
        self._row = (signs * reaching[tokens]) @ _unembedding_rows(model, tokens)
        self._mean_row = reaching[tokens[0]] * _mean_unembedding(model) if centred else None
        if self._mean_row is not None:
            self._row = self._row - self._mean_row
        self._direction = self._through_norm("ln_final", self._row)

    def _through_norm(self, norm: str, direction: np.ndarray) -> np.ndarray:
        """The direction at a norm's input, with its scale held. The model may have no such norm."""
        if f"{norm}.scale" not in self._trace:
            return direction
        direction = direction * self.edit_gain(f"{norm}.out")
        direction *= self._model.weights[f"{norm}.w"]
        direction *= self.edit_gain(f"{norm}.normalized") / self._trace[f"{norm}.scale"][self._pos]
        if self._runner.architecture.centres(norm):  # so a write's mean counts for nothing
            direction -= direction.mean() * self.edit_gain(f"{norm}.mean")
        return np.asarray(direction)

    def split(self, by: str) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
        """Each head's share, each neuron's, and the parts by their labels."""
        direction = self._direction
        heads, neurons = [], []
        parts: dict[str, float] = {}
        for layer in reversed(range(self._model.config.n_layers)):
            direction = direction * self.edit_gain(f"blocks.{layer}.resid_post")
            shares, mlp = self._sublayer(layer, "mlp", direction, by == "neuron")
            neurons.append(shares)
            direction = direction * self.edit_gain(f"blocks.{layer}.resid_mid")
            shares, attn = self._sublayer(layer, "attn", direction, by != "layer")
            heads.append(shares)
            direction = direction * self.edit_gain(f"blocks.{layer}.resid_pre")
            parts = attn | mlp | parts
        tables = [name for name in self._trace if name.endswith("embed")]
        parts = {name: float(self._trace[name][self._pos] @ direction) for name in tables} | parts
        if "ln_final.b" in self._model.weights:
            row = self._row * self.edit_gain("ln_final.out")
            parts["ln_final bias"] = float(row @ self._model.weights["ln_final.b"])
        if self._mean_row is not None:
            parts["offset"] = float(self._trace["ln_final.out"][self._pos] @ self._mean_row)
        return np.array(heads[::-1]), np.array(neurons[::-1]), parts

    def _sublayer(
        self, layer: int, kind: str, direction: np.ndarray, by_unit: bool
    ) -> tuple[np.ndarray, dict[str, float]]:
        unit, activations, outgoing, bias, norm = _SUBLAYERS[kind]
        prefix, weights, trace = f"blocks.{layer}.{kind}", self._model.weights, self._trace
        inner = self._through_norm(
            f"blocks.{layer}.{norm}", direction * self.edit_gain(f"{prefix}_out")
        )
        if f"{prefix}.result" in trace:
            shares = trace[f"{prefix}.result"][self._pos] @ inner
        else:
            reads = np.einsum("...d,d", weights[f"{prefix}.{outgoing}"], inner)
            shares = trace[f"{prefix}.{activations}"][self._pos] * reads
            shares = shares.reshape(len(shares), -1).sum(-1)
        if not by_unit:
            return shares, {f"{kind} {layer}": float(trace[f"{prefix}_out"][self._pos] @ direction)}
        parts = {f"{unit} {layer}.{i}": share for i, share in enumerate(shares.tolist())}
        if f"{prefix}.{bias}" in weights:
            parts[f"{kind} {layer} bias"] = float(weights[f"{prefix}.{bias}"] @ inner)
        return shares, parts

    def edit_gain(self, name: str) -> np.ndarray:
        """The factor by which the edits multiply each entry of a tap."""
        if name not in self._model.taps:
            return np.ones(1)
        ops = self._runner.ops
        ones = np.ones(self._model.taps[name].shape(self._model.config, 1), np.float32)
        passed: np.ndarray = ops.numpy(self._scaled.edited(name, ops.array(ones), self._pos))[0]
        return passed * (self._trace[name][self._pos] != 0) if name in self._applied else passed


def _applied(edits: Sequence[Edit]) -> list[str]:
    return [edit.tap for edit in edits if isinstance(edit, Apply)]


def _mean_unembedding(model: Model) -> np.ndarray:
    """The direction of the mean logit."""
    if model not in _MEAN_ROWS:
        columns = model.weights["W_U"][:, : model.tokenizer.vocab_size]
        _MEAN_ROWS[model] = columns.mean(1, dtype=np.float64)
    return _MEAN_ROWS[model]


def _unembedding_rows(model: Model, tokens: list[int]) -> np.ndarray:
    """The unembedding's rows as the backend holds them, with any rounding from quantization."""
    ops, unembed = runner_of(model).ops, runner_of(model).weights.unembed
    identity = ops.array(np.eye(model.config.d_model, dtype=np.float32))
    return ops.numpy(ops.unembed(identity, ops.select(unembed, tokens))).T.astype(np.float64)
