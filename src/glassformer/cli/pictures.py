"""Each stop of the tour, drawn in a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ..core.weights import Floats
from ..display.text import percent, sanitized
from ..tour import Focus
from .drawing import ACCENT, SHOWN_PARTS, bar, table

Data = dict[str, Any]
Picture = Iterator[RenderableType]

_SHADES = "·░▒▓█"
_SHADES_KEY = "·· under 3%   ░░ under 15%   ▒▒ under 35%   ▓▓ under 65%   ██ more"


def _numbers(values: Floats) -> str:
    return " ".join(f"{value:+7.3f}" for value in values)


def _vectors(vectors: dict[str, Floats]) -> Table:
    rows = ((name, _numbers(v[:5]), Text(f"… {len(v):,}", "dim")) for name, v in vectors.items())
    return table("", "", "", rows=rows)


def _shade(weight: float) -> Text:
    level = int(np.searchsorted([0.03, 0.15, 0.35, 0.65], weight))
    return Text(_SHADES[level] * 2, ACCENT if level else "dim")


def _tokens(data: Data, focus: Focus) -> Picture:
    own, *others = data["vocabularies"]
    rows = ((t["label"], str(t["id"]), bytes.fromhex(t["bytes"]).hex(" ")) for t in own["tokens"])
    yield table("token", ">id", "bytes", rows=rows)
    if own["count"] > len(own["tokens"]):
        yield Text(f"… and {own['count'] - len(own['tokens']):,} more", "dim")
    for other in others:
        yield f"{other['name']}: " + "  ".join(f"{t['label']}={t['id']}" for t in other["tokens"])


def _function(data: Data, focus: Focus) -> Picture:
    top = data["top"]
    rows = [(c["label"], percent(c["prob"]), bar(c["prob"] / top[0]["prob"])) for c in top]
    rest = percent(max(0, 1 - sum(c["prob"] for c in top)))
    yield table("next", ">probability", "", rows=[*rows, ("all others", rest, Text())])


def _iteration(data: Data, focus: Focus) -> Picture:
    result = table(">text so far", "drawn", ">its chance", ">rank")
    for step in data["steps"]:
        drawn = Text(step["label"], ACCENT)
        result.add_row(step["context"][-36:], drawn, percent(step["prob"]), f"{step['rank']:,}")
    yield result


def _latent(data: Data, focus: Focus) -> Picture:
    added = {} if data["position"] is None else {"+ position": data["position"], "= x": data["sum"]}
    yield _vectors({"token": data["token"], **added})
    near = ((n["label"], f"{n['similarity']:.2f}") for n in data["neighbours"][:5])
    yield table("nearest", ">cosine", rows=near)


def _linear(data: Data, focus: Focus) -> Picture:
    yield _vectors(
        {"inputs": data["x"], "× weights": data["column"], "= products": data["products"]}
    )
    total, mapped = data["products"].sum(), data["mapped"]
    biased = ""
    if data["bias"] is not None:
        biased = f"; with the bias, {data['bias']:+.3f}, {data['result']:.3f}"
    yield f"The products sum to {total:.3f}{biased}."
    yield (
        f"With a = {data['pair'][0]} and b = {data['pair'][1]}, and no bias:\n"
        f"f(a) = {mapped['a']:.3f}, f(b) = {mapped['b']:.3f}, f(a + b) = {mapped['sum']:.3f}, "
        f"f(2a) = {mapped['double']:.3f}"
    )


def _norm(data: Data, focus: Focus) -> Picture:
    result = table("", "", ">mean", ">deviation")
    for step in data["steps"]:
        first = f"{_numbers(step['values'][:3])} …"
        result.add_row(step["name"], first, f"{step['mean']:z.3f}", f"{step['deviation']:.3f}")
    yield result


def _softmax(data: Data, focus: Focus) -> Picture:
    flat, plain, sharp = data["columns"]
    result = table("token", ">x", ">exp(x)", ">softmax(x)", ">of 6x", ">of x/6")
    for i, label in enumerate(data["labels"]):
        probs = (percent(column["probs"][i]) for column in (plain, sharp, flat))
        result.add_row(label, f"{plain['x'][i]:.3f}", f"{plain['exp'][i]:.3f}", *probs)
    yield result


def _mlp(data: Data, focus: Focus) -> Picture:
    names = ["pre", "bent", "post"] if data["gated"] else ["pre", "bent"]
    peak = max(1e-9, *(neuron["bent"] for neuron in data["top"]))
    rows: Iterable[Sequence[str | Text]] = (
        (str(n["neuron"]), *(f"{n[name]:.3f}" for name in names), bar(max(0, n["bent"]) / peak, 24))
        for n in data["top"]
    )
    headers = [">before", f">after {data['name']}", ">after × its partner"][: len(names)]
    yield table(">neuron", *headers, "", rows=rows)


def _why(data: Data, focus: Focus) -> Picture:
    example = data["illustration"]
    english, german = (Text(" ".join(example[language])) for language in ("english", "german"))
    english.highlight_words(["get up"], f"bold {ACCENT}")
    german.highlight_words(["stehe", "auf"], f"bold {ACCENT}")
    caption = Text("An illustration, not the model's numbers:", "dim")
    yield Text("\n").join([caption, english, german])
    if real := data["real"]:
        shares = real["pattern"][real["query"] - real["start"]][: real["query"] - real["start"] + 1]
        yield _shares(f"head {real['layer']}.{real['head']} reads", real["labels"], shares)


def _shares(header: str, labels: Sequence[str], shares: Floats) -> Table:
    shown = sorted(np.argsort(-shares, kind="stable")[:10])
    rows = ((labels[i], percent(shares[i]), bar(float(np.clip(shares[i], 0, 1)))) for i in shown)
    return table(header, ">weight", "", rows=rows)


def _hull(data: Data, focus: Focus) -> Picture:
    yield _shares("value of", data["labels"], data["weights"])
    yield _vectors({"the mixture, z": data["z"]})


def _weights(data: Data, focus: Focus) -> Picture:
    result = table("key", ">|q|", ">|k|", ">cos θ", ">dot", ">score", ">weight")
    for row in data["rows"]:
        numbers = (f"{row[name]:.2f}" for name in ("length", "cosine", "dot", "score"))
        result.add_row(row["label"], f"{data['length']:.2f}", *numbers, percent(row["weight"]))
    yield result


def _causality(data: Data, focus: Focus) -> Picture:
    positions, rows = data["positions"], []
    for query, label, weights in zip(positions, data["labels"], data["weights"], strict=True):
        first = query + 1 - (data["window"] or query + 1)
        pairs = zip(positions, weights, strict=True)
        cells = [_shade(w) if key >= first else Text("××") for key, w in pairs if key <= query]
        rows.append((str(query), label, Text(" ").join(cells)))
    yield table(">", ">query", "keys, in the same order", rows=rows)
    outside = "   ×× before the band" if data["window"] else ""
    yield Text(_SHADES_KEY + outside, "dim")


def _heads(data: Data, focus: Focus) -> Picture:
    peak = max(write["length"] for write in data["writes"]) or 1
    result = table(">head", "looks most at", ">weight", ">write", "")
    for head, write in enumerate(data["writes"]):
        numbers = f"{write['weight']:.0%}", f"{write['length']:.2f}"
        result.add_row(str(head), write["label"], *numbers, bar(write["length"] / peak, 20))
    yield result


def _stack(data: Data, focus: Focus) -> Picture:
    column = focus.position - data["start"]
    rows = (
        (depth, labels[column], percent(probs[column]), bar(float(probs[column]), 24))
        for depth, labels, probs in zip(data["depths"], data["labels"], data["probs"], strict=True)
    )
    yield table("after", "best guess", ">probability", "", rows=rows)


def _output(data: Data, focus: Focus) -> Picture:
    rows = ((row["label"], f"{row['logit']:.3f}", percent(row["prob"])) for row in data["rows"])
    yield table("token", ">logit", ">probability", rows=rows)
    result = table("after", "best guess", ">", "what came", ">")
    for row in data["every"]:
        came = (row["actual"], percent(row["actual_prob"])) if row["actual"] else ()
        result.add_row(row["label"], row["guess"], percent(row["prob"]), *came)
    yield result


def _parameters(data: Data, focus: Focus) -> Picture:
    result = table("model", ">parameters", ">embeddings", ">feed-forward", ">attention")
    for model in data["models"]:
        shares = (f"{model['shares'][part]:.1%}" for part in SHOWN_PARTS)
        result.add_row(sanitized(model["name"]), f"{model['total']:,}", *shares)
    yield result


PICTURES: dict[str, Callable[[Data, Focus], Picture]] = {
    draw.__name__.removeprefix("_"): draw
    for draw in (
        *(_tokens, _function, _iteration, _latent, _linear, _norm, _softmax, _mlp),
        *(_why, _hull, _weights, _causality, _heads, _stack, _output, _parameters),
    )
}
