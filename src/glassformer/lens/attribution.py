"""Direct logit attribution: how much each part of the model added to one logit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Unpack

import numpy as np

from ..core import checks
from ..core.weights import Floats
from ..engine.model import Model, PassOptions, runner_of
from ..engine.prompts import Prompt
from ..engine.trace import Trace
from ..text import notebook
from .arguments import index, one_token
from .figures import BLUE, ORANGE, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 15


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
        """The parts that matter most, for or against."""
        order = np.argsort(-np.abs(self.values), kind="stable")[: checks.whole("count", count, 0)]
        return [Part(self.labels[i], float(self.values[i])) for i in order]

    def _summary(self) -> list[Part]:
        parts = self.top(_SHOWN)
        others = len(self.values) - _SHOWN
        rest = float(self.values.sum(dtype=np.float64)) - sum(part.value for part in parts)
        return [*parts, Part(f"the other {others:,}", rest)] if others > 0 else parts

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"{v:+9.3f}  {label}" for label, v in self._summary())])

    def _repr_html_(self) -> str:
        peak = float(np.abs(self.values).max()) or 1.0
        rows = [(label, notebook.Shaded(f"{v:+.3f}", v / peak)) for label, v in self._summary()]
        return notebook.table(self.title, ["part", "adds"], rows)

    def _draw(self, axes: "Axes") -> None:
        labels, values = zip(*reversed(self._summary()), strict=True)
        bars = axes.barh(labels, values, color=[BLUE if v >= 0 else ORANGE for v in values])
        axes.bar_label(bars, fmt="{:+.2f}", padding=3, size=11)
        axes.set(title=self.title, xlabel="direct contribution")
        axes.margins(x=0.12, y=0.02)


def attribute(
    model: Model,
    prompt: Prompt,
    answer: str | int,
    wrong: str | int | None = None,
    *,
    by: Literal["layer", "head", "neuron"] = "head",
    pos: int = -1,
    **options: Unpack[PassOptions],
) -> Attribution:
    """Split the answer's logit at `pos`, less the wrong answer's if one is given, among the parts.

    The residual stream is a sum of writes, and with the final norm's scale held at its true value,
    the logit is linear in it. Biases are parts too, and so is whatever an edit put there directly.
    """
    checks.choice("by", by, ("layer", "head", "neuron"))
    tokens = [one_token(model, text) for text in (answer, wrong) if text is not None]
    signs = np.array([1, -1][: len(tokens)])
    layers = range(model.config.n_layers)
    taps = ["*embed", "*.attn.z", "*.mlp.post", "*_out", "ln_final.scale", "logits"]
    trace = model.trace(prompt, taps, **options)
    pos = index("pos", pos, len(trace.ids))
    logit = float(trace.logits[pos, tokens].astype(np.float64) @ signs)
    answer_row = signs @ _unembedding_rows(model, tokens)
    direction = answer_row * model.weights["ln_final.w"] / trace["ln_final.scale"][pos]
    if runner_of(model).anatomy.centres("ln_final"):  # so a write's mean counts for nothing
        direction -= direction.mean()

    def through(name: str, weight: str) -> np.ndarray:
        """Each unit's activation times what its outgoing weights add along the direction."""
        weights = (model.weights[f"blocks.{n}.{weight}"] for n in layers)
        reads = (np.einsum("...d,d", outgoing, direction) for outgoing in weights)
        return np.array([trace[f"blocks.{n}.{name}"][pos] * read for n, read in enumerate(reads)])

    heads = through("attn.z", "attn.W_O").sum(-1)
    neurons = through("mlp.post", "mlp.W_out")
    parts = {name: _write(trace, name, pos, direction) for name in trace if name.endswith("embed")}
    for n in layers:
        for sublayer, unit, shares, bias in (
            ("attn", "head", heads[n], f"blocks.{n}.attn.b_O"),
            ("mlp", "neuron", neurons[n], f"blocks.{n}.mlp.b_out"),
        ):
            whole = _write(trace, f"blocks.{n}.{sublayer}_out", pos, direction)
            if by not in (unit, "neuron"):
                parts[f"{sublayer} {n}"] = whole
                continue
            parts |= {f"{unit} {n}.{i}": share for i, share in enumerate(shares.tolist())}
            if trace.edits:
                parts[f"{sublayer} {n} bias"] = whole - float(shares.sum())
            elif bias in model.weights:
                parts[f"{sublayer} {n} bias"] = float(model.weights[bias] @ direction)
    if "ln_final.b" in model.weights:
        parts["ln_final bias"] = float(answer_row @ model.weights["ln_final.b"])
    if trace.edits:
        parts["edits"] = logit - sum(parts.values())
    names = " over ".join(repr(model.tokenizer.token_text(token)) for token in tokens)
    return Attribution(
        values=np.array(list(parts.values()), np.float32),
        labels=list(parts),
        logit=logit,
        title=f"What makes the logit of {names}, {logit:.3f}",
        heads=heads.astype(np.float32),
        neurons=neurons.astype(np.float32),
    )


def _unembedding_rows(model: Model, tokens: list[int]) -> np.ndarray:
    """The unembedding's rows as the backend holds them, which below f32 is not as the file does."""
    ops, unembed = runner_of(model).ops, runner_of(model).weights.unembed
    identity = ops.array(np.eye(model.config.d_model, dtype=np.float32))
    return ops.numpy(ops.unembed(identity, ops.select(unembed, tokens))).T.astype(np.float64)


def _write(trace: Trace, name: str, pos: int, direction: np.ndarray) -> float:
    return float(trace[name][pos] @ direction)
