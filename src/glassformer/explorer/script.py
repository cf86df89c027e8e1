"""A Python script that reproduces a view's numbers with the public library."""

from ..engine.model import reader_of
from ..tour import Focus, Lesson

# For each stop: the taps that it needs within the block, and the lines that print its numbers.
_STOPS: dict[str, tuple[list[str], str]] = {
    "tokens": ([], "for token in ids:\n    print(token, model.tokenizer.token_bytes(token))"),
    "function": ([], "print(len(prediction.probs), prediction.probs.sum())"),
    "iteration": (
        [],
        "options = dict(max_tokens=4, seed={seed}, ignore_eos=True, edits=edits{sampling})\n"
        "print(repr(model.generate(ids, **options).text))",
    ),
    "latent": (
        [],
        'trace = model.trace(ids, "*embed", edits=edits)\n'
        "print(sum(trace.values())[pos])\n"
        "print(gf.lens.nearest(model, ids[pos], 9))",
    ),
    "linear": (
        ["ln2.out", "mlp.pre"],
        'column = model.weights[f"blocks.{{layer}}.mlp.W_{widening}"][:, {neuron}]\n'
        'print("products:", ln2_out[pos] @ column, "the output:", mlp_pre[pos, {neuron}])',
    ),
    "norm": (
        ["resid_pre", "ln1.normalized", "ln1.out"],
        "for x in (resid_pre[pos], ln1_normalized[pos], ln1_out[pos]):\n"
        '    print("mean", x.mean(), "deviation", x.std())',
    ),
    "softmax": (
        [],
        "for temperature in (6, 1, 1 / 6):\n"
        "    best = model.trace(ids, [], edits=edits).logits[pos]\n"
        "    best = np.sort(best)[::-1][:6]\n"
        "    powers = np.exp((best - best[0]) / temperature)\n"
        "    print(temperature, powers / powers.sum())",
    ),
    "mlp": (
        ["mlp.pre", "mlp.post"],
        'print((mlp_pre[pos] > 0).sum(), "neurons fire")\n'
        "for neuron in np.argsort(-mlp_pre[pos])[:7]:\n"
        "    print(neuron, mlp_pre[pos, neuron], mlp_post[pos, neuron])",
    ),
    "why": ([], "print(gf.lens.attention(model, ids, {far}, edits=edits))"),
    "hull": (
        ["attn.pattern", "attn.v"],
        "weights = attn_pattern[head, pos]\nprint(weights, weights @ attn_v[:, {group}])",
    ),
    "weights": (
        ["attn.scores", "attn.pattern"],
        "for key in range(pos + 1):\n"
        "    print(trace.tokens[key], attn_scores[head, pos, key], attn_pattern[head, pos, key])",
    ),
    "causality": (["attn.scores", "attn.pattern"], "print(attn_scores[head], attn_pattern[head])"),
    "heads": (["attn.result"], "print(np.linalg.norm(attn_result[pos], axis=-1))"),
    "stack": ([], "print(gf.lens.logit_lens(model, ids, pos=pos, edits=edits))"),
    "output": ([], "print(np.sort(model.trace(ids, [], edits=edits).logits[pos])[::-1][:5])"),
    "parameters": ([], "print(gf.parameters(model))"),
}


def script(lesson: Lesson, focus: Focus, stop: str, prompt: str, added: list[int]) -> str:
    model, (taps, ending) = lesson.model, _STOPS[stop]
    settings = [repr(model.name)]
    if model.revision:
        settings.append(f"revision={model.revision!r}")
    if model.precision != "f32":
        settings.append(f"precision={model.precision!r}")
    defaults = {"temperature": 1, "top_k": 0, "top_p": 1}
    chosen = {name: getattr(focus.sampling, name) for name in defaults}
    link = lesson.survey.longest if stop == "why" else None
    sharers = model.config.n_heads // model.config.n_kv_heads
    ending = ending.format(
        seed=focus.seed,
        sampling="".join(f", {k}={v!r}" for k, v in chosen.items() if v != defaults[k]),
        neuron=lesson.neuron(focus) if stop == "linear" else None,
        widening=lesson.widening_name(focus.layer),
        group="head" if sharers == 1 else f"head // {sharers}",
        far=f"{link.layer}, {link.head}" if link else "layer, head",
    )
    start = f"model.tokenizer.encode({prompt!r})" if prompt else repr(lesson.ids[:1])
    if prompt and reader_of(model).bos:
        start = f"{lesson.ids[:1]} + {start}"
    lines = [
        "import glassformer as gf",
        "",
        f"model = gf.load({', '.join(settings)})",
        f"ids = {start}" + (f" + {added}" if added else ""),
        f"edits = [{', '.join(f'gf.{edit!r}' for edit in lesson.edits)}]",
        f"layer, head, pos = {focus.layer}, {focus.head}, {focus.position}",
        "",
        "prediction = model.next(ids, edits=edits)",
        "for candidate in prediction.top(10):",
        '    print(f"{candidate.prob:.2%} {candidate.text!r}")',
        "",
    ]
    if "np." in ending:
        lines.insert(0, "import numpy as np")
    if taps:
        names = ", ".join(f'f"blocks.{{layer}}.{tap}"' for tap in taps)
        lines += [f"trace = model.trace(ids, [{names}], edits=edits)"]
        lines += [f'{tap.replace(".", "_")} = trace[f"blocks.{{layer}}.{tap}"]' for tap in taps]
    return "\n".join([*lines, ending, ""])
