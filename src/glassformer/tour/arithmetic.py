"""How one number was made, from its real operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core.weights import Floats
from ..support import checks
from ..support.ranking import top_indices
from .lesson import Focus, Lesson, capped, norm_name, quoted

_TERMS_SHOWN = 8

Row = list[str | float | None]


@dataclass(frozen=True)
class Working:
    title: str
    formula: str
    steps: list[tuple[str, float]]  # the last is the result, worked out here
    actual: float  # what the model has there
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def agrees(self) -> bool:
        return math.isclose(self.steps[-1][1], self.actual, rel_tol=1e-3, abs_tol=1e-3)


def linear(lesson: Lesson, focus: Focus, neuron: int) -> Working:
    checks.whole("neuron", neuron, 0, lesson.config.d_mlp - 1)
    values, at = lesson.block(focus.layer), focus.position
    weight, bias = lesson.widening(focus.layer)
    rows, total = _products(values["ln2.out"][at], weight[:, neuron])
    steps = [("All the products, added", total)]
    if bias is not None:
        steps += [("The bias", float(bias[neuron])), ("Together", total + float(bias[neuron]))]
    return Working(
        f"Output {neuron} of block {focus.layer}'s widening map, for {quoted(lesson.labels[at])}",
        "Σ input × weight" if bias is None else "Σ input × weight + bias",
        steps,
        float(values["mlp.pre"][at, neuron]),
        ["i", "input", "× weight", "= product"],
        rows,
    )


def norm(lesson: Lesson, focus: Focus, index: int) -> Working:
    checks.whole("index", index, 0, lesson.config.d_model - 1)
    values, at = lesson.block(focus.layer), focus.position
    arriving, ln = lesson.normed(focus)
    x, w = values[arriving][at].astype(float), getattr(lesson.architecture.blocks[focus.layer], ln)
    is_rms = not lesson.architecture.centres(f"blocks.{focus.layer}.{ln}")
    gain = float(w.weight.read()[index])
    steps = [("It arrives as", x[index])]
    if not is_rms:
        steps.append((f"Less the mean of all {len(x):,}, {x.mean():.4f}", x[index] - x.mean()))
    size = math.sqrt((np.mean(x**2) if is_rms else x.var()) + w.epsilon)
    name = "root mean square" if is_rms else "standard deviation"
    steps.append((f"Divided by the vector's {name}, {size:.4f}", steps[-1][1] / size))
    steps.append((f"Times its learned gain, {gain:.4f}", steps[-1][1] * gain))
    if w.bias:
        bias = float(w.bias.read()[index])
        steps.append((f"Plus its learned bias, {bias:.4f}", steps[-1][1] + bias))
    return Working(
        f"Number {index} of {quoted(lesson.labels[at])}, through {norm_name(focus)}",
        "x / √mean(x²) × gain" if is_rms else "(x − mean) / deviation × gain + bias",
        steps,
        float(values[f"{ln}.out"][at, index]),
    )


def score(lesson: Lesson, focus: Focus, key: int) -> Working:
    checks.whole("key", key, lesson.first_key(focus), focus.position)
    values, at, head = lesson.block(focus.layer), focus.position, focus.head
    scale = lesson.rule(focus.layer).scale
    queries, keys, _ = lesson.qkv(focus)
    rows, total = _products(queries[at], keys[key])
    steps = [("All the products, added", total), (f"Divided by {1 / scale:.4g}", total * scale)]
    formula = f"Σ query × key / {1 / scale:.4g}"
    if slope := lesson.slope(focus):
        formula += f" − {slope:.3g} × distance"
        steps.append((f"Less {slope:.3g} × {at - key}", total * scale - slope * (at - key)))
    return Working(
        f"The score of {_pair(lesson, focus, key)}",
        formula,
        _with_cap(steps, lesson.rule(focus.layer).soft_cap),
        float(values["attn.scores"][head, at, key]),
        ["i", "query", "× key", "= product"],
        rows,
    )


def weight(lesson: Lesson, focus: Focus, key: int) -> Working:
    first = lesson.first_key(focus)
    checks.whole("key", key, first, focus.position)
    values, at, head = lesson.block(focus.layer), focus.position, focus.head
    scores = values["attn.scores"][head, at, : at + 1]
    powers = np.exp(scores.astype(float) - scores.max())
    shown = sorted({key, *(i for i in top_indices(scores, _TERMS_SHOWN) if i >= first)})
    best = scores.max()
    rows: list[Row] = [[lesson.labels[i], scores[i], scores[i] - best, powers[i]] for i in shown]
    return Working(
        f"The weight of {_pair(lesson, focus, key)}",
        "exp(score − best) / Σ exp(score − best)",
        [
            (f"The exp of {quoted(lesson.labels[key])}", powers[key]),
            ("All of them, added", powers.sum()),
            ("Its share", powers[key] / powers.sum()),
        ],
        float(values["attn.pattern"][head, at, key]),
        ["key", "score", "− best", "exp"],
        rows + _remainder(powers, shown),
    )


def mix(lesson: Lesson, focus: Focus, index: int) -> Working:
    checks.whole("index", index, 0, lesson.config.d_head - 1)
    values, at, head = lesson.block(focus.layer), focus.position, focus.head
    shares, offers = values["attn.pattern"][head, at, : at + 1], lesson.qkv(focus)[2][: at + 1]
    rows, total = _products(shares, offers[:, index], lesson.labels)
    return Working(
        f"Number {index} of head {focus.layer}.{head}'s mixture, for {quoted(lesson.labels[at])}",
        "Σ weight × value",
        [("All the products, added", total)],
        float(values["attn.z"][at, head, index]),
        ["from", "weight", "× value", "= product"],
        rows,
    )


def logit(lesson: Lesson, focus: Focus, token: int) -> Working:
    checks.whole("token", token, 0, lesson.config.vocab_size - 1)
    values = lesson.output(range(focus.position, focus.position + 1))
    name = "embedding" if lesson.architecture.is_tied else "output row"
    row = lesson.runner.weights.unembed.weight.read(token, token + 1)[0]
    rows, total = _products(values["ln_final.out"][0], row)
    return Working(
        f"The logit of {quoted(lesson.label(token))} after {quoted(lesson.labels[focus.position])}",
        f"Σ final vector × {name}",
        _with_cap([("All the products, added", total)], lesson.architecture.logit_cap),
        float(values["logits"][0, token]),
        ["i", "final", f"× {name}", "= product"],
        rows,
    )


WORKINGS: dict[str, Callable[[Lesson, Focus, int], Working]] = {
    work.__name__: work for work in (linear, norm, score, weight, mix, logit)
}


def _with_cap(steps: list[tuple[str, float]], cap: float | None) -> list[tuple[str, float]]:
    if not cap:
        return steps
    return [*steps, (f"Bent to {cap:g} × tanh(that / {cap:g})", capped(steps[-1][1], cap))]


def _products(a: Floats, b: Floats, names: Sequence[str] = ()) -> tuple[list[Row], float]:
    """The largest terms of a dot product and one row for the rest, and their total."""
    products = a.astype(float) * b
    shown = top_indices(np.abs(products), _TERMS_SHOWN)
    rows: list[Row] = [[names[i] if names else str(i), a[i], b[i], products[i]] for i in shown]
    return rows + _remainder(products, shown), float(products.sum())


def _remainder(terms: np.ndarray, shown: list[int]) -> list[Row]:
    rest = np.delete(terms, shown)
    name = f"the other {len(rest):,}" if len(rest) > 1 else "the other"
    return [[name, None, None, rest.sum()]] if len(rest) else []


def _pair(lesson: Lesson, focus: Focus, key: int) -> str:
    query, found = quoted(lesson.labels[focus.position]), quoted(lesson.labels[key])
    return f"{found} for {query}, in head {focus.layer}.{focus.head}"
