"""Why a head looks where it does, how heads compose, and metrics that read a tap or a span."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf

from ..conftest import log_softmax, needs_native

PROMPT, OTHER = "a <b> cdef", "a <x> cdef"


def assert_sums(model, prompt, tap, layer, head, query, key, **options):
    scores = model.trace(prompt, tap, edits=options.get("edits", ()))[tap][head, query]
    for centred in (True, False):
        found = gf.lens.attribute_attention(
            model, prompt, layer, head, query=query, key=key, centred=centred, **options
        )
        for side in (found.by_query, found.by_key):
            parts = dict(zip(side.labels, side.values, strict=True))
            assert abs(parts.get("edits", 0)) < 1e-3  # so that no remainder hides a mistake
            assert sum(parts.values()) == pytest.approx(scores[key], abs=1e-3, rel=1e-4)
            assert parts.get("offset", 0) == pytest.approx(
                scores[np.isfinite(scores)].mean() if centred else 0, abs=1e-3, rel=1e-4
            )


@pytest.mark.parametrize("by", ["layer", "head", "neuron"])
def test_the_parts_sum_to_the_score(any_model, by):
    assert_sums(any_model, PROMPT, "blocks.2.attn.scores", 2, 1, 7, 5, by=by)


def test_edits_that_scale_are_followed(any_model):
    edits = [gf.Scale("blocks.1.resid_pre", 0.5), gf.Scale("blocks.2.attn.k", 2, pos=5)]
    edits.append(gf.Zero("blocks.0.attn.z", head=1))
    assert_sums(any_model, PROMPT, "blocks.2.attn.scores", 2, 1, 7, 5, edits=edits)


def test_a_part_is_what_the_score_loses_without_it(any_model):
    tap, trace = "blocks.2.attn.scores", any_model.trace(PROMPT)
    held = [
        gf.Replace(t, trace[t]) for t in trace if t.endswith(("scale", "mlp_out", "1.attn_out"))
    ]
    found = gf.lens.attribute_attention(any_model, PROMPT, 2, 1, query=7, key=5, centred=False)
    if "soft cap" in found.by_key.labels:
        pytest.skip("The parts are those of the uncapped score.")
    for side, pos in ((found.by_query, 7), (found.by_key, 5)):
        edits = [*held, gf.Zero("blocks.0.attn.z", head=1, pos=pos)]
        without = any_model.trace(PROMPT, tap, edits=edits)[tap][1, 7, 5]
        part = side.values[side.labels.index("head 0.1")]
        assert part == pytest.approx(found.score - without, abs=1e-3)


def test_scores_at_a_mask(masked):
    assert_sums(masked, "a cat ___ on it", "blocks.1.attn.scores", 1, 1, 2, 4)


@pytest.mark.parametrize(
    ("kind", "tap"),
    [
        ("encoder", "encoder.blocks.1.attn"),
        ("decoder", "blocks.1.attn"),
        ("cross", "blocks.1.cross_attn"),
    ],
)
def test_scores_on_both_stacks(seq2seq, kind, tap):
    assert_sums(seq2seq, gf.Seq2Seq("a cat sat", "und auf"), f"{tap}.scores", 1, 1, 2, 1, kind=kind)


def test_a_hidden_key_is_refused(model):
    with pytest.raises(gf.InputError, match="cannot see"):
        gf.lens.attribute_attention(model, PROMPT, 1, 0, query=2, key=5)


@pytest.mark.parametrize("kind", "qkv")
def test_composition_is_its_definition(any_model, kind):
    found = gf.lens.composition(any_model, kind)
    first = gf.lens.ov(any_model, 0, 1, folded=True)
    qk, ov = (matrix(any_model, 2, 1, folded=True) for matrix in (gf.lens.qk, gf.lens.ov))
    second = {"q": qk, "k": qk.T, "v": ov}[kind]
    expected = np.linalg.norm(first @ second) / np.linalg.norm(first) / np.linalg.norm(second)
    assert found.into(2, 1)[0, 1] == pytest.approx(expected, rel=1e-4)
    assert not found.values[1, :, :2].any()
    assert found.top(1)[0][2] == found.values.max()


def test_folded_matrices_act_on_the_normalized_stream(model):
    trace, layer = model.trace(PROMPT), "blocks.1"
    change = np.diff(trace[f"{layer}.ln1.normalized"], axis=0)
    written = (
        np.diff(trace[f"{layer}.attn.v"][:, 2], axis=0) @ model.weights[f"{layer}.attn.W_O"][2]
    )
    centred = written - written.mean(1, keepdims=True)
    assert_allclose(change @ gf.lens.ov(model, 1, 2, folded=True), centred, atol=1e-4)


def test_copying_scores_are_of_the_full_circuit(model):
    size, weights = model.tokenizer.vocab_size, model.weights
    out = weights["ln_final.w"][:, None] * weights["W_U"][:, :size]
    circuit = weights["W_E"][:size] @ gf.lens.ov(model, 1, 2, folded=True) @ out
    eigenvalues = np.linalg.eigvals(circuit - circuit.mean(1, keepdims=True, dtype=float))
    expected = eigenvalues.sum().real / np.abs(eigenvalues).sum()
    assert gf.lens.head_scores(model, "copying")[1, 2] == pytest.approx(expected, abs=1e-3)


@needs_native
def test_gpt2s_known_heads(gpt2):
    """The copying score is TransformerLens's."""
    tokens = np.random.default_rng(0).integers(1000, 40_000, 20).tolist()
    found = gf.lens.attribute_attention(gpt2, tokens * 2, 5, 5, query=35, key=16, bos=True)
    assert found.by_key.top(1)[0].label == "head 4.11"
    assert gf.lens.head_scores(gpt2, "copying")[10, 7] == pytest.approx(-0.11, abs=0.01)


def attention_to_the_mark(model, prompt, edits=()):
    return model.trace(prompt, edits=edits)["blocks.2.attn.pattern"][1, -1, 2:4].sum()


def loss_of_the_end(model, prompt, edits=()):
    ids, logits = model.tokenizer.encode(prompt), model.logits(prompt, edits=edits)
    return -np.mean([log_softmax(logits[pos - 1])[ids[pos]] for pos in (-3, -2, -1)])


PROBES = [
    (gf.lens.TapValue("blocks.2.attn.pattern", head=1, key="it"), attention_to_the_mark),
    (gf.lens.Loss(slice(-3, None)), loss_of_the_end),
]


@pytest.mark.parametrize(("metric", "plain"), PROBES)
def test_a_metric_reads_a_tap_or_a_span(model, metric, plain):
    clean = gf.Prompts([PROMPT], {"it": [[2, 3]]})
    patched = gf.lens.patch(model, clean, [OTHER], metric=metric)
    assert patched.clean == pytest.approx(plain(model, PROMPT), abs=1e-5)
    for layer in range(3):
        tap = f"blocks.{layer}.attn.z"
        edit = gf.Replace(tap, model.trace(PROMPT, tap)[tap], head=2)
        assert patched[layer, 2] == pytest.approx(plain(model, OTHER, [edit]), abs=1e-5)
    estimated = gf.lens.attribution_patch(model, clean, [OTHER], metric=metric)
    assert np.corrcoef(estimated.values.ravel(), patched.values.ravel())[0, 1] > 0.9

    tap, step = "blocks.0.mlp_out", np.zeros(model.config.d_model)
    step[3] = 0.02
    up, down = (plain(model, PROMPT, [gf.Add(tap, sign * step, pos=-2)]) for sign in (1, -1))
    gradient = gf.lens.gradients(model, clean[0], metric, tap)[tap][-2, 3]
    assert gradient == pytest.approx((up - down) / 0.04, rel=0.05, abs=1e-4)


def test_a_path_to_the_logits_reaches_every_position_of_a_loss(model):
    last = model.tokenizer.encode(PROMPT)[-1]
    by_loss = gf.lens.path_patch(model, PROMPT, OTHER, metric=gf.lens.Loss(-1))
    by_answer = gf.lens.path_patch(model, PROMPT[:-1], OTHER[:-1], last, metric="logprob")
    assert_allclose(by_loss.values, -by_answer.values, atol=1e-5)


def test_mistakes_in_a_metric_are_named(model):
    for metric, message in [
        (gf.lens.TapValue("*.attn.z"), "one tap"),
        (gf.lens.TapValue("blocks.0.attn.pattern"), "which key"),
        (gf.lens.TapValue("logits"), "after the blocks"),
        (gf.lens.Loss(0), "after the first"),
    ]:
        with pytest.raises(gf.InputError, match=message):
            gf.lens.sweep(model, PROMPT, {"none": []}, metric)


def test_attribution_over_many_prompts_is_the_mean(model):
    prompts, answers = ["abc", "defgh"], [(5, 9), (7, 3)]
    many = gf.lens.attribute(model, prompts, answers)
    each = [gf.lens.attribute(model, *own) for own in zip(prompts, answers, strict=True)]
    assert_allclose(many.per_prompt, [own.values for own in each], atol=1e-5)
    assert_allclose(many.heads, np.mean([own.heads for own in each], 0), atol=1e-5)
    assert many.logit == pytest.approx(many.values.sum(), abs=1e-4)
