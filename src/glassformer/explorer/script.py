"""A Python script that reproduces a view's numbers with the public library."""

from collections.abc import Sequence

from ..core.edits import Edit, WithValue
from ..engine.model import Model, reader_of
from ..tour import STOPS, Focus, Lesson, Stop
from ..tour.ingredients import CONTINUED
from .compare import SWEEPS
from .models import ModelSource
from .view import View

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
        ["{arriving}", "{ln}.normalized", "{ln}.out"],
        "for x in ({arriving}[pos], {ln}_normalized[pos], {ln}_out[pos]):\n"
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
        'print(((mlp_pre[pos] > 0) & (mlp_post[pos] != 0)).sum(), "neurons fire")\n'
        "for neuron in np.argsort(-{outputs})[:7]:\n"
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


_MAP = """\
print(gf.lens.logit_lens(model, ids, pos=pos, edits=edits))
pattern = model.trace(ids, f"blocks.{layer}.attn.pattern", edits=edits)[f"blocks.{layer}.attn.pattern"]
print("the strongest head's weight on each token:", pattern[:, pos].max(0))"""

_WITHOUT = """
for own in (edits, [*edits, gf.Without({!r})]):
    print(model.next(ids, edits=own).top(5))
    print(repr(model.generate(ids, max_tokens={}, temperature=0, ignore_eos=True, edits=own).text))"""


def script(
    lesson: Lesson,
    focus: Focus,
    view: View,
    page: Stop,
    candidates: list[int],
    source: ModelSource,
    standing: Sequence[Edit],
) -> str:
    match view.page:
        case _ if page.data.get("is_waiting"):
            ending = ""
        case "map":
            ending = _MAP
        case "stop" if page.data:
            ending = _stop(lesson, focus, STOPS[view.stop - 1].name)
            if "without" in page.data:
                ending += _WITHOUT.format(page.data["ingredient"]["name"], CONTINUED)
        case "why" if page.data:
            chosen = {"because": view.because, "instead": view.instead}
            if view.because == "none":
                chosen = {"baseline": "mean"}
            elif view.because is not None:
                chosen["because"] = page.data["because"]
            given = "".join(f", {name}={x!r}" for name, x in chosen.items() if x is not None)
            target = f"answers={page.data['answer_id']}{given}"
            ending = f"print(gf.lens.why(model, ids, {target}, edits={_listed(standing)}))"
        case "compare" if page.data:
            ending = _compare(lesson, view, page)
        case _:
            ending = ""
    lines = [
        "import glassformer as gf",
        "",
        _loading(lesson.model, source),
        f"ids = {_ids(lesson, view.prompt, view.added)}",
        f"edits = {_listed(lesson.edits)}",
        f"layer, head, pos = {focus.layer}, {focus.head}, {focus.position}",
        "",
        *_bars(lesson, focus, candidates),
        "",
        ending,
    ]
    if "np." in ending:
        lines.insert(0, "import numpy as np")
    return "\n".join([*lines, ""])


def _loading(model: Model, source: ModelSource) -> str:
    if source.is_given:
        return "# model is the one that you gave to gf.explore"
    if run := source.own_run:
        given = [repr(run.recipe.text)] if run.recipe.text else []
        given += [f"{name}={value!r}" for name, value in run.recipe.options.items()]
        return (
            f"trainer = gf.Trainer({', '.join(given)})\n"
            f"for _ in range({source.step}):  # on another machine, rounding makes a run drift apart\n"
            "    trainer.step()\n"
            "print(trainer.evaluate())\n"
            "model = trainer.to_model()"
        )
    settings = [repr(model.name)]
    if model.revision:
        settings.append(f"revision={model.revision!r}")
    if model.precision not in ("f32", "int16"):  # a site's int16 stands for f32
        settings.append(f"precision={model.precision!r}")
    return f"model = gf.load({', '.join(settings)})"


def _ids(lesson: Lesson, prompt: str, added: list[int]) -> str:
    reader = reader_of(lesson.model)
    ids = list(reader.read(prompt).ids)
    terms = [f"model.tokenizer.encode({prompt!r})"] if prompt else []
    if len(ids) > len(reader.tokenizer.encode(prompt)):
        terms.insert(0, repr(ids[:1]))  # the start token
    return " + ".join([*terms, repr(added)] if added else terms)


def _listed(edits: Sequence[Edit]) -> str:
    """An edit's own repr leaves out its array."""
    spelled = (
        f"Edit.from_json({e.to_json()})" if isinstance(e, WithValue) else repr(e) for e in edits
    )
    return f"[{', '.join(f'gf.{edit}' for edit in spelled)}]"


def _sampling(focus: Focus) -> str:
    defaults = {"temperature": 1, "top_k": 0, "top_p": 1}
    chosen = {name: getattr(focus.sampling, name) for name in defaults}
    return "".join(
        f", {name}={value!r}" for name, value in chosen.items() if value != defaults[name]
    )


def _bars(lesson: Lesson, focus: Focus, candidates: list[int]) -> list[str]:
    """Lines that print the candidates, with the page's own columns."""
    columns = {"before": "model.next(ids)"} if lesson.edits else {}
    columns["prediction"] = "model.next(ids, edits=edits)"
    if sampling := _sampling(focus):
        columns["drawn"] = f"model.next(ids, edits=edits{sampling})"
    cells = " ".join(f"{{{name}.probs[token]:.2%}}" for name in columns)
    return [
        *(f"{name} = {call}" for name, call in columns.items()),
        f"for token in {candidates}:",
        f'    print(f"{cells}", repr(model.tokenizer.token_text(token)))',
    ]


def _stop(lesson: Lesson, focus: Focus, name: str) -> str:
    taps, ending = _STOPS[name]
    link = lesson.survey.longest if name == "why" else None
    group_size = lesson.config.n_heads // lesson.config.n_kv_heads
    widening = lesson.widening_name(focus.layer)
    arriving, ln = lesson.normed(focus)
    taps = [tap.format(arriving=arriving, ln=ln) for tap in taps]
    ending = ending.format(
        arriving=arriving,
        ln=ln,
        seed=focus.seed,
        sampling=_sampling(focus),
        neuron=lesson.neuron(focus) if name == "linear" else None,
        widening=widening,
        outputs="abs(mlp_post[pos])" if widening == "gate" else "mlp_post[pos]",
        group="head" if group_size == 1 else f"head // {group_size}",
        far=f"{link.layer}, {link.head}" if link else "layer, head",
    )
    if not taps:
        return ending
    names = ", ".join(f'f"blocks.{{layer}}.{tap}"' for tap in taps)
    values = [f'{tap.replace(".", "_")} = trace[f"blocks.{{layer}}.{tap}"]' for tap in taps]
    return "\n".join([f"trace = model.trace(ids, [{names}], edits=edits)", *values, ending])


def _compare(lesson: Lesson, view: View, page: Stop) -> str:
    return (
        f"other = {_ids(lesson, view.other or '', view.added)}\n"
        f"answer, rival = {page.data['answer_id']}, {page.data['rival_id']}\n"
        "for prompt in (ids, other):\n"
        "    logits = model.logits(prompt, edits=edits)[-1]\n"
        '    print(f"logit difference: {logits[answer] - logits[rival]:.2f}")\n'
        f"sweep = gf.lens.patch(model, [ids], [other], [(answer, rival)], {SWEEPS[view.over]!r}, "
        "normalize=True, edits=edits)\n"
        "print(sweep)"
    )
