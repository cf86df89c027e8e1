"""A model without one of its ingredients: as an edit, and as a trained variant."""

import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.cli.edits import parse_edits
from glassformer.core.config import INGREDIENTS
from glassformer.engine.running import batching
from glassformer.explorer.models import ModelList
from glassformer.explorer.replies import answer
from glassformer.explorer.view import View

from .. import tiny
from ..conftest import command, log_softmax

IDS = tiny.IDS[:11]
SMALL = {"n_layers": 2, "n_heads": 2, "d_model": 16, "context": 16, "device": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore:Without the mask")


def by_hand(weights, ids, name, layers):
    """GPT-2 in a few lines that share nothing with the product."""

    def norm(x, at, is_gone):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x if is_gone else unit * weights[f"{at}.w"] + weights[f"{at}.b"]

    x = weights["W_E"][ids].astype(float) + (name != "positions") * weights["W_pos"][: len(ids)]
    for n in range(sum(key.endswith("W_Q") for key in weights)):
        gone, at = name if layers is None or n in layers else None, f"blocks.{n}"
        h = norm(x, f"{at}.ln1", gone == "norm")
        q, k, v = (
            h @ weights[f"{at}.attn.W_{s}"] + weights[f"{at}.attn.b_{s}"][:, None] for s in "QKV"
        )
        scores = q @ k.mT / (1 if gone == "scaling" else q.shape[-1] ** 0.5)
        scores = scores if gone == "mask" else np.where(np.tri(len(ids)), scores, -np.inf)
        moved = (np.exp(log_softmax(scores)) @ v @ weights[f"{at}.attn.W_O"]).sum(0)
        x = (gone != "residual") * x + moved + weights[f"{at}.attn.b_O"]
        h = (
            norm(x, f"{at}.ln2", gone == "norm") @ weights[f"{at}.mlp.W_in"]
            + weights[f"{at}.mlp.b_in"]
        )
        h = h if gone == "activation" else h / 2 * (1 + np.tanh(0.7978846 * (h + 0.044715 * h**3)))
        if gone != "mlp":
            x = (
                (gone != "residual") * x
                + h @ weights[f"{at}.mlp.W_out"]
                + weights[f"{at}.mlp.b_out"]
            )
    return norm(x, "ln_final", name == "norm" and layers is None) @ weights["W_U"]


def assert_close(found, expected):
    assert_allclose(found, expected, atol=2e-4 * max(1, np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize("name", INGREDIENTS)
def test_against_a_pass_by_hand(model, name):
    for layers in [None] if name == "positions" else [None, [1]]:
        found = model.logits(IDS, edits=gf.Without(name, layers=layers))
        assert_close(found, by_hand(model.weights, IDS, name, layers))


@pytest.mark.parametrize("name", INGREDIENTS)
def test_no_shortcut_changes_the_answer(family_folder, name, monkeypatch):
    model, edits, options = gf.load(family_folder), [gf.Without(name)], {"bos": False}
    if name == "scaling" and model.config.family == "gpt_neo":
        with pytest.raises(gf.InputError, match="no scaling"):
            model.next(IDS, edits=edits)
        return
    whole, plain = (model.logits(IDS, edits=own, **options) for own in (edits, ()))
    assert np.abs(whole - plain).max() > 1e-3
    assert_close(model.trace(IDS, "*", edits=edits, **options).logits, whole)
    monkeypatch.setattr(batching, "ROWS_PER_PASS", 4)
    assert_close(model.next(IDS, edits=edits, **options).probs, np.exp(log_softmax(whole[-1])))
    monkeypatch.undo()
    scores = model.score_many([IDS] * 3, edits=lambda i: edits * (i == 1), **options)
    for found, logits in zip(scores, (plain, whole, plain), strict=True):
        assert_close(found.logprobs, log_softmax(logits)[range(len(IDS) - 1), IDS[1:]])

    ids = list(IDS)
    for _ in range(3):
        ids.append(int(model.logits(ids, edits=edits, **options)[-1, : tiny.VOCAB].argmax()))
    assert (
        model.generate(
            IDS, max_tokens=3, temperature=0, ignore_eos=True, edits=edits, **options
        ).ids
        == ids[-3:]
    )
    swept = gf.lens.sweep(model, IDS, {"it": edits}, answers=(5, 9), **options)
    assert_close(swept["it"], whole[-1, 5] - whole[-1, 9])
    gradients = gf.lens.gradients(model, IDS, answers=(5, 9), taps="embed", edits=edits, **options)
    assert_close(gradients.metric, whole[-1, 5] - whole[-1, 9])


def test_beams_see_later_tokens_too(folder):
    model, edits = gf.load(folder), [gf.Without("mask")]
    best = model.generate(IDS, beams=2, max_tokens=3, edits=edits)
    steps = [
        log_softmax(model.logits(IDS + best.ids[:i], edits=edits))[-1, token]
        for i, token in enumerate(best.ids)
    ]
    assert_close(best.logprobs, steps)


@pytest.mark.parametrize("name", sorted(set(INGREDIENTS) - {"mask", "scaling"}))
def test_the_other_kinds_of_model(seq2seq_folder, name):
    model, pair = gf.load(seq2seq_folder), gf.Seq2Seq([5, 9, 12, 7], [8, 6, 11])
    trace = model.trace(pair, "*", edits=gf.Without(name))
    assert np.abs(trace.logits - model.logits(pair)).max() > 1e-3
    assert_close(
        model.next(pair, edits=gf.Without(name)).probs, np.exp(log_softmax(trace.logits[-1]))
    )


def test_without_positions_or_a_mask_order_is_lost(family_folder):
    model, edits = gf.load(family_folder), [gf.Without("positions"), gf.Without("mask")]
    assert_close(
        *(
            model.logits(ids, edits=edits, bos=False)[::step]
            for ids, step in ((IDS, 1), (IDS[::-1], -1))
        )
    )


def test_the_tour_follows_an_edit(folder):
    edits = ("--edit", "without scaling,norm")
    result = command(
        "explain", "the cat", "-m", folder, *edits, "--stop", 6, "--stop", 11, "--json"
    )
    norm, weights = (json.loads(line)["data"] for line in result.stdout.splitlines())
    assert (norm, weights["divisor"]) == ({}, 1)


def test_edits_from_a_generator_outlast_the_check_for_ingredients(folder):
    model, edits = gf.load(folder), [gf.Zero("blocks.0.mlp_out")]
    found = gf.lens.attribute(model, IDS, 5, edits=iter(edits))
    assert_close(found.logit, model.logits(IDS, edits=edits)[-1, 5])
    student = gf.Trainable(folder, backend="numpy")
    assert student.loss([IDS], edits=iter(edits)).item() == student.loss([IDS], edits=edits).item()


def test_scoring_says_that_the_answers_are_seen(folder):
    model, edits = gf.load(folder), [gf.Without("mask", layers=0)]
    for score in (gf.Model.score, gf.surprisal, gf.perplexity):
        with pytest.warns(gf.GlassformerWarning, match="sees the token"):
            score(model, "the cat in the hall", edits=edits)
    with warnings.catch_warnings(action="error"):
        model.generate(IDS, max_tokens=2, edits=edits)


def test_its_forms_and_refusals(folder, masked_folder, tmp_path):
    model, edit = gf.load(folder), gf.Without("norm", layers=[0, 1])
    assert parse_edits("without norm layers=0,1") == [edit] == [gf.Edit.from_json(edit.to_json())]
    assert repr(edit) == "Without('norm', layers=(0, 1))"
    model.trace(IDS, "embed", edits=edit).save(tmp_path / "trace.safetensors")
    assert gf.Trace.load(tmp_path / "trace.safetensors").edits == (edit,)
    for call, message in [
        (lambda: gf.Without("attention"), "positions"),
        (lambda: gf.Without("mlp", pos=1), "takes layers"),
        (lambda: model.next(IDS, edits=gf.Without("mlp", layers=7)), "out of range"),
        (
            lambda: model.next(IDS, edits=gf.Without("positions", layers=1)),
            "before the first layer",
        ),
        (lambda: gf.load(masked_folder).logits([5, 9], edits=gf.Without("mask")), "no mask"),
        (lambda: gf.lens.attribute(model, IDS, edits=edit), "without its norm"),
    ]:
        with pytest.raises(gf.InputError, match=message):
            call()


@pytest.fixture(params=[*INGREDIENTS, "mlp,residual"])
def variant(request, tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat in the hall. " * 40)
    report = gf.train(
        tmp_path / "text.txt", tmp_path / "out", without=request.param, steps=8, **SMALL
    )
    return request.param, tmp_path / "out", report


def test_a_variant_loads_as_it_was_trained(variant):
    name, folder, report = variant
    model = gf.load(folder)
    text = ("the cat sat in the hall. " * 40)[900:]
    windows = [model.tokenizer.encode(text[i : i + 17]) for i in range(0, len(text) - 1, 16)]
    losses = [-np.log(model.next(x[:n]).probs[x[n]]) for x in windows for n in range(1, len(x))]
    assert np.mean(losses) == pytest.approx(report.held_out_loss, rel=1e-4)
    completion = model.generate("the", max_tokens=3, temperature=0, ignore_eos=True)
    assert (
        completion.ids[-1]
        == model.logits(model.tokenizer.encode("the") + completion.ids[:-1])[-1].argmax()
    )
    if "residual" not in name:
        parts = gf.lens.attribute(model, "the ca", "t")
        assert parts.values.sum() == pytest.approx(
            model.logits("the ca")[-1, model.tokenizer.encode("t")[0]], abs=1e-4
        )
    assert (gf.parameters(model).feed_forward == 0) == ("mlp" in name)

    explorer = ModelList.of([model])
    for view in [{"page": "map"}, *({"stop": stop} for stop in range(2, 17))]:
        assert name.split(",")[0] in answer(explorer, View(prompt="the cat", **view))["warning"]
    skipped = {"positions": 4, "norm": 6, "activation": 8, "mlp": 5, "mask": 12, "residual": 14}
    for own in skipped.keys() & name.split(","):
        assert answer(explorer, View(prompt="the cat", stop=skipped[own]))["stop"]["data"] == {}
    model.save(folder / "again")
    assert (gf.load(folder / "again").logits("the") == model.logits("the")).all()


def test_a_fine_tuned_variant_of_any_family(family_folder, tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat in the hall. " * 99)
    gf.train(
        tmp_path / "text.txt",
        tmp_path / "out",
        start_from=family_folder,
        without="norm,mlp",
        steps=0,
        context=8,
    )
    model, edits = gf.load(tmp_path / "out"), [gf.Without("norm"), gf.Without("mlp")]
    assert_close(model.logits(IDS), gf.load(family_folder).logits(IDS, edits=edits))
    assert_close(gf.lens.attribute(model, IDS, 5).values.sum(), model.logits(IDS)[-1, 5])


@pytest.mark.oracle
def test_transformers_refuses_a_variant(tmp_path):
    from transformers import AutoModelForCausalLM, GPT2LMHeadModel

    assert command("train", "--task", "copy", "--steps", 1, "--out", tmp_path).returncode == 0
    for loader in (AutoModelForCausalLM, GPT2LMHeadModel):
        with pytest.raises(ValueError, match="glassformer"):
            loader.from_pretrained(tmp_path)
