"""Changed weights, saved models, and what directions and heads do."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf
from glassformer.engine.model import runner_of

from ..conftest import load

PROMPT = "in the hall"


def changed(model, names):
    random = np.random.default_rng(0)
    changes = {n: model.weights[n] + random.normal(0, 0.1, model.weights[n].shape) for n in names}
    return model.with_weights(changes), changes


def test_every_weight_can_be_changed_and_saved(any_model, tmp_path):
    before = any_model.logits(PROMPT)
    names = [
        name for name in any_model.weights if not name.startswith(("blocks.0", "blocks.2", "W_E"))
    ]
    edited, changes = changed(any_model, names[::2])
    edited.save(tmp_path / "saved")
    again = gf.load(tmp_path / "saved", backend=any_model.backend)
    for name, old in any_model.weights.items():
        assert_allclose(again.weights[name], changes.get(name, old), atol=1e-6)
    assert_allclose(edited.logits(PROMPT), again.logits(PROMPT), atol=1e-5)
    assert_array_equal(any_model.logits(PROMPT), before)


def test_a_changed_weight_acts_as_the_edit_that_it_amounts_to(any_model):
    name = "blocks.1.attn.W_O"
    weights = any_model.weights[name].copy()
    weights[2] = 0
    edited = pickle.loads(pickle.dumps(any_model.with_weights({name: weights})))
    expected = any_model.logits(PROMPT, edits=[gf.Zero("blocks.1.attn.z", head=2)])
    assert_allclose(edited.logits(PROMPT), expected, atol=1e-4)


def test_unchanged_weights_are_shared(model):
    edited, _ = changed(model, ["blocks.1.mlp.W_out"])
    old, new = (runner_of(m).weights.blocks[1].mlp for m in (model, edited))
    assert (new.up.loaded is old.up.loaded, new.down.loaded is old.down.loaded) == (True, False)


def test_refusals(folder):
    with pytest.raises(gf.InputError, match=r"shape \[36\]"):
        load(folder).with_weights({"ln_final.w": [1.0]})
    with pytest.raises(gf.InputError, match="exists already"):
        load(folder).save(folder)


@pytest.mark.oracle
@pytest.mark.parametrize("table", ["W_U", "blocks.0.attn.W_K"])
def test_transformers_loads_a_saved_model(family_folder, table, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    edited, _ = changed(load(family_folder), [table, "blocks.1.mlp.W_in", "ln_final.w"])
    edited.save(tmp_path)
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    logits = theirs(torch.tensor([edited.tokenizer.encode(PROMPT)])).logits[0].detach()
    assert_allclose(edited.logits(PROMPT), logits, atol=1e-3)


@pytest.mark.torch
def test_a_trainable_gives_a_model_of_its_present_weights(folder, tmp_path):
    trainable = gf.Trainable(folder)
    next(iter(trainable.parameters.values())).data *= 2
    expected = trainable.logits([PROMPT])[0].detach()
    model = trainable.to_model()
    next(iter(trainable.parameters.values())).data *= 2
    model.save(tmp_path)
    assert_allclose(gf.load(tmp_path).logits(PROMPT), expected, atol=1e-4)


def test_unembed(any_model):
    trace = any_model.trace(PROMPT)
    x = trace["blocks.2.resid_post"]
    assert_allclose(any_model.unembed(x), trace.logits, atol=1e-4)
    assert any_model.unembed(x)[-1].top(1)[0].id == any_model.next(PROMPT).top(1)[0].id
    bias = any_model.weights.get("ln_final.b", np.zeros(len(x.T))) @ any_model.weights["W_U"]
    linear = np.asarray(any_model.unembed(x, linear=True)) / trace["ln_final.scale"]
    assert_allclose(linear + bias, trace.get("uncapped_logits", trace.logits), atol=1e-3)


def test_translators(model):
    random = np.random.default_rng(0)
    matrix, bias = random.normal(size=(36, 36)), random.normal(size=36)
    lens = gf.lens.logit_lens(model, PROMPT, translators=[None, (matrix, bias), np.negative])
    trace = model.trace(PROMPT)
    expected = [trace["blocks.1.resid_pre"] @ matrix + bias, -trace["blocks.2.resid_pre"]]
    assert_allclose([lens.logits(1), lens.logits(2)], model.unembed(expected), atol=1e-3)
    assert_allclose(lens.logits(), trace.logits, atol=1e-4)


def test_ov_and_qk(any_model):
    biases = [name for name in any_model.weights if name.endswith((".b_Q", ".b_K", ".b_V"))]
    model = any_model.with_weights({name: 0 * any_model.weights[name] for name in biases})
    trace = model.trace(PROMPT, ["blocks.1.*", "blocks.1.attn.result"])
    x, head, group = (
        trace["blocks.1.ln1.out"],
        2,
        2 * model.config.n_kv_heads // model.config.n_heads,
    )
    written = trace["blocks.1.attn.pattern"][head] @ x @ gf.lens.ov(model, 1, head)
    assert_allclose(written, trace["blocks.1.attn.result"][:, head], atol=1e-3)
    products = trace["blocks.1.attn.q"][:, head] @ trace["blocks.1.attn.k"][:, group].T
    assert_allclose(x @ gf.lens.qk(model, 1, head) @ x.T, products, atol=1e-3)
