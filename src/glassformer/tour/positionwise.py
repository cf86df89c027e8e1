"""Stops 4 to 8: the pieces that work on one position alone."""

import math
from typing import Any

import numpy as np

from ..core.weights import Floats
from ..display.text import percent, visible
from ..lens.nearest import embeddings, neighbours, similarities
from ..support.ranking import top_indices
from .lesson import Focus, Lesson, Stop, counted, length, norm_name, principal_plane, quoted

_FORMULAS = {"gelu": "GELU", "gelu_tanh": "GELU", "relu": "ReLU", "silu": "SiLU"}


def latent(lesson: Lesson, focus: Focus) -> Stop:
    model, at = lesson.model, focus.position
    token, width = lesson.ids[at], lesson.config.d_model
    # High ids are rare words, which spread out; common ones all fall on one spot.
    rarest = sorted({lesson.ids[p] for p in lesson.window(at, 16)} - {token}, reverse=True)
    centres = [token, *rarest[:4]]
    scores = similarities(model, embeddings(model, centres))
    close = [n for n in neighbours(model, scores[0], 9) if n.id != token][:8]
    groups = dict(zip(centres, range(len(centres)), strict=True))
    for group, row in enumerate(scores):
        groups = dict.fromkeys(top_indices(row, 4), group) | groups
    vectors = embeddings(model, list(groups))
    plane, kept = principal_plane(
        vectors / np.maximum(np.linalg.norm(vectors, axis=1)[:, None], 1e-30)
    )
    places = lesson.kept.get("pos_embed")
    place = "Its place in the text is not part of it: this model brings that in during attention."
    formula = "x = token_table[id]"
    if places is not None:
        table = "a second table" if "W_pos" in model.weights else "a fixed table of sinusoids"
        place = f"Its place in the text, {at}, picks {width:,} more from {table}, "
        place += "and the two are added."
        formula += " + position_table[position]"
    elif "ln_embed.out" in model.taps:
        formula, place = "x = norm(token_table[id])", f"They then go through a norm. {place}"
    growth = length(lesson.kept["embed"][at]) / (length(embeddings(model, [token])[0]) or 1)
    if math.isclose(growth, math.sqrt(width), rel_tol=1e-3) and width > 1:
        formula = formula.replace("[id]", f"[id] × √{width}")
        place = f"This model multiplies them all by √{width}. {place}"
    return Stop(
        [
            f"Each id picks a row from a learned table, so {quoted(lesson.labels[at])} becomes "
            f"{width:,} numbers: a point in a space with that many directions. {place}",
            "No single number means anything, but tokens that are used alike lie close together. "
            f"The nearest here is {quoted(visible(close[0].text))}.",
        ],
        formula,
        {
            "label": lesson.labels[at],
            "token": lesson.kept["embed"][at],
            "position": None if places is None else places[at],
            "sum": lesson.streams[0][at],
            "neighbours": [{"label": visible(n.text), "similarity": n.similarity} for n in close],
            "points": [
                {"label": lesson.label(i), "x": x, "y": y, "group": group, "own": i in centres}
                for (i, group), (x, y) in zip(groups.items(), plane, strict=True)
            ],
            "kept": kept,
        },
    )


def linear(lesson: Lesson, focus: Focus) -> Stop:
    values = lesson.block(focus.layer)
    at = focus.position
    neuron = lesson.neuron(focus)
    weight, bias = lesson.widening(focus.layer)
    x, result = values["ln2.out"][at], float(values["mlp.pre"][at, neuron])
    other = at - 1 if at else min(1, len(lesson.ids) - 1)
    y, ops = values["ln2.out"][other], lesson.runner.ops
    unbiased = lesson.architecture.blocks[focus.layer].mlp.up.without_bias()
    mapped = ops.numpy(ops.linear(ops.array(np.stack([x, y, x + y, 2 * x])), unbiased))[:, neuron]
    first = max(0, min(neuron - 4, weight.shape[1] - 9))
    adding, remark, bias_term = "and add them up.", "This one has no bias to add.", ""
    if bias is not None:
        adding, bias_term = "add them up, and add a bias.", " + bⱼ"
        remark = "The bias only shifts the result afterwards."
    return Stop(
        [
            f"Nearly all of the model is tables of weights. This one, in block {focus.layer}, has "
            f"{weight.shape[0]:,} rows and {weight.shape[1]:,} columns, and turns that many inputs "
            "into that many outputs.",
            f"Each output has its own column: multiply every input by its weight, {adding} "
            f"For {quoted(lesson.labels[at])}, output {neuron} comes to {result:.3f}.",
            "The map is linear: adding inputs adds the outputs, and doubling an input doubles them. "
            + remark,
        ],
        f"yⱼ = x₁·W₁ⱼ + x₂·W₂ⱼ + …{bias_term}",
        {
            "x": x,
            "neuron": neuron,
            "column": weight[:, neuron],
            "products": x * weight[:, neuron],
            "bias": None if bias is None else bias[neuron],
            "result": result,
            "shape": weight.shape,
            "first": first,
            "corner": weight[:6, first : first + 9],
            "outputs": values["mlp.pre"][at, first : first + 9],
            "pair": [lesson.labels[at], lesson.labels[other]],
            "mapped": dict(zip(("a", "b", "sum", "double"), mapped, strict=True)),
        },
    )


def norm(lesson: Lesson, focus: Focus) -> Stop:
    values, at = lesson.block(focus.layer), focus.position
    arriving, ln = lesson.normed(focus)
    x, scale = values[arriving][at], values[f"{ln}.scale"][at, 0]
    normalized, out = values[f"{ln}.normalized"][at], values[f"{ln}.out"][at]
    steps = {"The vector that arrives": x}
    if not lesson.architecture.centres(f"blocks.{focus.layer}.{ln}"):
        steps |= {"Divide by the root mean square": normalized, "Learned scale": out}
        recipe = f"divide by the root mean square, {scale:.3f}. This RMS norm takes off no mean"
        learned, formula = "scale", "y = x / √mean(x²) · gain"
    else:
        mean = values[f"{ln}.mean"][at, 0]
        steps |= {"Subtract the mean": x - mean, "Divide by the spread": normalized}
        steps |= {"Learned scale and shift": out}
        recipe = f"subtract the mean, {mean:.3f}, and divide by the standard deviation, {scale:.3f}"
        learned, formula = "scale and shift", "y = (x − mean) / deviation · gain + bias"
    return Stop(
        [
            "Vectors grow and drift on their way through the model, so each layer first puts its "
            "input in balance, like weighing a load before a flight.",
            f"For {quoted(lesson.labels[at])} in {norm_name(focus)}: {recipe}. Then each of the "
            f"{len(x):,} numbers gets a learned {learned} of its own.",
        ],
        formula,
        {
            "steps": [
                {"name": name, "values": v, "mean": v.mean(dtype=np.float64), "deviation": v.std()}
                for name, v in steps.items()
            ]
        },
    )


def softmax(lesson: Lesson, focus: Focus) -> Stop:
    logits = lesson.logits(focus.position)
    best = top_indices(logits, 6)
    shifted = logits - logits.max()

    def column(name: str, factor: float) -> dict[str, Any]:
        x = shifted[best] * np.float32(factor)
        return {
            "name": name,
            "temperature": 1 / factor,
            "x": x,
            "exp": np.exp(x),
            "total": np.exp(x).sum(),
            "probs": lesson.softmax(x),
            "among_all": lesson.softmax(shifted * factor)[best[0]],
        }

    columns = [column("x / 6", 1 / 6), column("x", 1), column("6x", 6)]
    flat, plain, sharp = (percent(c["probs"][0]) for c in columns)
    return Stop(
        [
            "Softmax turns any scores into probabilities: raise e to each, total the results, and "
            f"divide by the total. Here it is on the six best scores after "
            f"{quoted(lesson.labels[focus.position])}, as if there were no others. Only differences "
            "count, so the best is set to 0.",
            f"Scale matters. The leader gets {plain}, but {sharp} if the scores are multiplied by 6, "
            f"and {flat} if they are divided by 6. That dial is called temperature.",
        ],
        "pᵢ = exp(xᵢ) / (exp(x₁) + exp(x₂) + …)",
        {"labels": [lesson.label(i) for i in best], "columns": columns, "vocab": len(logits)},
    )


def mlp(lesson: Lesson, focus: Focus) -> Stop:
    values, at, ops = lesson.block(focus.layer), focus.position, lesson.runner.ops
    pre, post = values["mlp.pre"][at], values["mlp.post"][at]
    weights = lesson.architecture.blocks[focus.layer].mlp
    activation = weights.activation
    name, firing = _FORMULAS[activation], int(((pre > 0) & (post != 0)).sum())
    top = lesson.firing_most(focus, 7)
    if lesson.neuron(focus) not in top:
        top[-1] = lesson.neuron(focus)
    inputs: Floats = np.linspace(min(-4, *pre[top]), max(3, *pre[top]), 81, dtype=np.float32)
    bent = ops.numpy(ops.activate(ops.array(pre[None]), activation))[0]
    curve = ops.numpy(ops.activate(ops.array(inputs[None]), activation))[0]
    biased = f"blocks.{focus.layer}.mlp.b_out" in lesson.model.weights
    gate, wide, narrow = (f"·W_{n} + b_{n}" if biased else f"·W_{n}" for n in ("gate", "in", "out"))
    squashing = "sets negative ones to 0"
    if curve.min() < 0:
        squashing = f"squashes negative ones, to between {curve.min():.2f} and 0".replace("-", "−")
    ending = "A second map narrows them again."
    neurons = f"{name}(x{wide})"
    if weights.gated:
        ending = (
            "Each is then multiplied by its partner from a second widening map, which makes it a "
            "gate, and a third map narrows them again."
        )
        neurons = f"({name}(x{gate}) × (x{wide}))"
    if lesson.has(focus.layer, "ln2_post.out"):
        ending += " This model then puts the result through one more norm."
    return Stop(
        [
            f"A linear map widens the {lesson.config.d_model:,} numbers to {len(pre):,}, called "
            f"neurons. {name} lets positive ones through and {squashing}. {ending}",
            "That bend is what lets the model do more than one linear map could. For "
            f"{quoted(lesson.labels[at])} in block {focus.layer}, {counted(firing, 'neuron')} "
            f"{'fires' if firing == 1 else 'fire'}, which is {firing / len(pre):.0%} of them."
            + _negative_neurons(pre, post),
        ],
        f"y = {neurons}{narrow}",
        {
            "name": name,
            "gated": weights.gated,
            "x": values["ln2.out"][at],
            "pre": pre,
            "post": post,
            "out": values["mlp_out"][at],
            "neuron": lesson.neuron(focus),
            "curve": {"x": inputs, "y": curve},
            "top": [{"neuron": i, "pre": pre[i], "bent": bent[i], "post": post[i]} for i in top],
        },
    )


def _negative_neurons(pre: Floats, post: Floats) -> str:
    """Each is small, but there are many, and a gate's partner may be large."""
    share = (length(post[pre < 0]) / (length(post) or 1)) ** 2
    if share < 0.2:
        return ""
    return f" The others are not silent: together they have {share:.0%} of the outputs' sum of squares."
