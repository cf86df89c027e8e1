"""Direct logit attribution: how much each part of the model added to one logit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Unpack, cast
from weakref import WeakKeyDictionary

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import edits_of_each
from ..core.marks import EncodedPrompt
from ..core.weights import Floats
from ..display.figures import BLUE, ORANGE, Axes, Result
from ..display.table import Table
from ..display.tabular import columns_of
from ..engine.model import Model, PassOptions, runner_of
from ..engine.prompts.reader import about_prompt
from ..engine.running.memory import check_fits
from ..engine.running.passes import recorded_taps
from ..support import checks
from ..support.errors import InputError
from .answers import Answers, read_answers
from .interventions.experiment import OneOrMore, read_prompts
from .metrics import Metric
from .stacks import attentions_of, chosen_positions
from .stream import By, Shares, Stream, taps_to_split

_SHOWN = 15
_ROW_WEIGHT = 8  # of a row with all that is recorded of it, the logits above all
_MEAN_ROWS = WeakKeyDictionary[Model, np.ndarray]()


class Part(NamedTuple):
    label: str
    value: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Parts(Result):
    """A number that is split into `values`, one for each of `labels`."""

    values: Floats
    labels: list[str]
    title: str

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attribution(Parts):
    """`values`, one for each of `labels`, sum to `logit`. Of several prompts, all are means."""

    logit: float  # the model's own logit, or difference of two
    # [layer, head], of the decoder's own attention, or with of="source" the encoder's
    heads: Floats
    neurons: Floats  # [layer, neuron], likewise
    cross_heads: Floats | None  # [layer, head]
    per_prompt: Floats  # [prompt, part]


def attribute(
    model: Model,
    prompt: OneOrMore,
    answers: Answers | None = None,
    *,
    metric: Literal["logit", "logit_difference"] | None = None,
    by: By = "head",
    pos: int | str | None = None,
    of: Literal["target", "source"] = "target",
    centred: bool = True,
    **options: Unpack[PassOptions],
) -> Attribution:
    """Split an answer's logit, or the logit difference of a pair, among the parts.

    The residual stream is a sum of writes, and with every norm's scale held at its true value, the
    logit is linear in it. A part counts as far as later edits let it through. Biases are parts too,
    and so is whatever the edits add. If the logits are soft-capped, the parts are those of the
    uncapped logit, and "soft cap" is the remainder. The neurons of a masked model's last layer,
    `transform`, are held at their true ratio of output to input.

    Args:
        prompt: One, or a list with answers for each, whose parts are averaged.
        pos: By default the last position, or the mask.
        of: With "source", what cross-attention adds is split among the encoder's parts, with its
            attention weights held.
        centred: Softmax ignores what raises every logit alike. So for one answer, each part is
            measured against the mean logit, and that mean is one more part, "offset".
    """
    edits_of = edits_of_each(options.get("edits"))
    require_support(model.config, "attribute", edits_of)
    checks.choice("by", by, ("layer", "head", "neuron"))
    checks.keywords(options, PassOptions)
    if any(not attached.error for attached in model.saes.values()):
        raise InputError(
            "attribute follows the model's own parts, so it needs SAEs with error=True."
        )
    runner, texts = runner_of(model), read_prompts(model, prompt, options)
    sides = ("target", "source") if texts[0].source else ("target",)
    of_source = checks.choice("of", of, sides) == "source"
    positions = [_position(model, texts, index, pos) for index in range(len(texts))]
    tokens = _answer_tokens(model, texts, positions, answers, metric)

    taps = ["*logits", _normed(model), *({"transform", "ln_stack.out"} & model.taps.keys())]
    taps += [_last_stream(model), *(["*.cross_attn.pattern"] if of_source else [])]
    edits = [edits_of(index) for index in range(len(texts))]
    record = [runner.taps([*taps, *taps_to_split(model, own)]) for own in edits]
    check_fits(model.config, record[0], [max(text.rows for text in texts)])
    sequences = map(runner.sequence, texts, edits, record)
    logits, rows, units = [], [], defaultdict[str, Any](float)
    for index, values in enumerate(recorded_taps(runner, sequences, _ROW_WEIGHT)):
        with about_prompt(index, len(texts)):
            stream = Stream(model, values, texts[index], edits[index], has_all_units=True)
            readout = _Readout(stream, positions[index])
            logit, shares = readout.split(tokens[index], by, centred, of_source)
        logits.append(logit)
        rows.append(shares.in_order())
        for sublayer, each in shares.units.items():
            units[sublayer] += each / len(texts)

    labels = list(dict.fromkeys(label for row in rows for label in row))
    per_prompt = np.array([[row.get(label, 0) for label in labels] for row in rows])
    means, logit = per_prompt.mean(0), float(np.mean(logits))
    names = " over ".join(repr(model.tokenizer.token_text(token)) for token in tokens[0])
    if len(texts) > 1:
        names = "each answer over its rival" if len(tokens[0]) > 1 else "each answer"
        names += f", on average over {len(texts):,} prompts"
    title = f"What makes the logit of {names}, {logit:.3f}"
    if "offset" in labels:
        title += f": {logit - means[labels.index('offset')]:+.3f} from the mean logit"

    def stacked(sublayers: list[str]) -> Floats:
        return np.array([units[sublayer] for sublayer in sublayers], np.float32)

    attentions = attentions_of(model, "encoder" if of_source else "decoder")
    return Attribution(
        values=means.astype(np.float32),
        labels=labels,
        logit=logit,
        title=title,
        heads=stacked(attentions),
        neurons=stacked([name.replace("attn", "mlp") for name in attentions]),
        cross_heads=stacked(attentions_of(model, "cross")) if texts[0].source else None,
        per_prompt=per_prompt.astype(np.float32),
    )


def _position(
    model: Model, texts: Sequence[EncodedPrompt], index: int, pos: int | str | None
) -> int:
    with about_prompt(index, len(texts)):
        if pos is None:
            return runner_of(model).sequence(texts[index]).predicting(1).start
        if len(found := chosen_positions(model, texts[index], pos)) > 1:
            raise InputError(f"pos must be one position here, and {pos!r} is {len(found)}.")
        return found[0]


def _answer_tokens(
    model: Model,
    texts: Sequence[EncodedPrompt],
    positions: Sequence[int],
    answers: Any,
    metric: Any,
) -> list[list[int]]:
    """For each prompt, the right token and any wrong one that the metric uses."""
    if answers is None:
        raise InputError("Give answers=, such as ' Mary' or (' Mary', ' John').")
    has_wrong = read_answers(model, answers, len(texts), True)[0].wrong is not None
    before = [replace(t, ids=t.ids[: pos + 1]) for t, pos in zip(texts, positions, strict=True)]
    name = metric or ("logit_difference" if has_wrong else "logit")
    is_masked = model.config.kind == "masked"
    chosen = Metric(model, name, answers, len(texts), prompts=() if is_masked else before)
    if chosen.tokens is None or any(isinstance(s, list) for own in chosen.expected for s in own):
        raise InputError(
            "Only one token's 'logit', or the 'logit_difference' of two, is a sum of parts. For "
            "another metric or a set of answers, use why or patch."
        )
    return [cast("list[int]", list(own)[: 1 if name == "logit" else 2]) for own in chosen.expected]


def _last_stream(model: Model) -> str:
    return f"blocks.{model.config.n_layers - 1}.resid_post"


def _normed(model: Model) -> str:
    """The tap that is unembedded."""
    return "ln_final.out" if "ln_final.out" in model.taps else _last_stream(model)


class _Readout:
    """Follows one position's logit back to the residual stream."""

    def __init__(self, stream: Stream, pos: int) -> None:
        self._stream, self._model, self._values = stream, stream.model, stream.values
        self._pos, self._rows = pos, slice(pos, pos + 1)

    def split(
        self, tokens: list[int], by: By, centred: bool, of_source: bool
    ) -> tuple[float, Shares]:
        model, values, signs = self._model, self._values, np.array([1, -1][: len(tokens)])
        with np.errstate(invalid="ignore"):
            logit = float(values["logits"][self._pos, tokens].astype(np.float64) @ signs)
        if not math.isfinite(logit):
            raise InputError(
                f"That logit is {logit}, which has no parts. The edits are {list(self._stream.edits)}."
            )
        gain = self._gain("logits")
        weights = signs * (gain * self._gain("uncapped_logits"))[tokens]
        scale = getattr(runner_of(model).weights, "output_scale", 1.0)
        row = scale * weights @ _unembedding_rows(model, tokens)
        more = {}
        if "b_U" in model.weights:
            more["logit bias"] = float(model.weights["b_U"].ravel()[tokens] @ weights)
        if centred and len(tokens) == 1:
            mean_row = scale * weights[0] * _mean_unembedding(model)
            row = row - mean_row
            more["offset"] = float(values[_normed(model)][self._pos] @ mean_row)
            if "b_U" in model.weights:
                mean_bias = weights[0] * float(model.weights["b_U"].mean())
                more["logit bias"] -= mean_bias
                more["offset"] += mean_bias
        if "uncapped_logits" in values:
            uncapped = values["uncapped_logits"][self._pos, tokens].astype(np.float64)
            cap = cast("float", runner_of(model).architecture.logit_cap)
            change = cap * np.tanh(uncapped / cap) - uncapped
            more["soft cap"] = float(change @ (signs * gain[tokens]))

        shares = self._from_the_top(row[None], by, more)
        if of_source:
            self._into_the_encoder(shares, by)
        if self._stream.edits:
            more["edits"] = logit - sum(shares.parts.values()) - sum(more.values())
        shares.parts = dict(reversed(more.items())) | shares.parts
        return logit, shares

    def _gain(self, name: str) -> Floats:
        return np.broadcast_to(
            self._stream.gain(name, self._rows).ravel(), self._model.config.vocab_size
        )

    def _from_the_top(self, direction: np.ndarray, by: By, more: dict[str, float]) -> Shares:
        stream, rows, last = self._stream, self._rows, _last_stream(self._model)
        if "transform" not in self._values:
            return stream.split(last, rows, direction, by, "ln_final")
        weights = self._model.weights
        matrix, bias = weights["transform.W"], weights.get("transform.b", 0)
        direction, more["ln_final bias"] = stream.through_norm("ln_final", rows, direction)
        inputs = self._values.get("ln_stack.out", self._values[last])[rows] @ matrix + bias
        ratios = np.divide(
            self._values["transform"][rows], inputs, np.zeros_like(inputs), where=inputs != 0
        )
        direction = direction * ratios
        more["transform bias"] = float((direction * bias).sum())
        return stream.split(last, rows, direction @ matrix.T, by, "ln_stack")

    def _into_the_encoder(self, shares: Shares, by: By) -> None:
        """Puts the encoder's parts in the place of cross-attention's."""
        weights, stream = self._model.weights, self._stream
        source = slice(0, len(stream.prompt.source))
        direction = np.zeros((source.stop, self._model.config.d_model))
        biases = 0.0
        for name in attentions_of(self._model, "cross"):
            inner = shares.directions[name][0]
            reads = weights[f"{name}.W_O"] @ inner * stream.gain(f"{name}.z", self._rows)[0]
            pattern = self._values[f"{name}.pattern"][:, self._pos].T  # [source, head]
            at_values = pattern[..., None] * reads * stream.gain(f"{name}.v", source)
            direction += np.einsum("shc,hdc->sd", at_values, weights[f"{name}.W_V"], optimize=True)
            if f"{name}.b_V" in weights:
                of_values = (at_values * weights[f"{name}.b_V"]).sum()
                biases += of_values + inner @ weights[f"{name}.b_O"]
        encoder = stream.split("encoder.out", source, direction, by)
        kept = {label: x for label, x in shares.parts.items() if not label.startswith("cross ")}
        if biases:
            kept["cross attn biases"] = float(biases)
        for label, share in encoder.parts.items():
            kept[label] = kept.get(label, 0) + share
        shares.parts = kept
        shares.units |= encoder.units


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
