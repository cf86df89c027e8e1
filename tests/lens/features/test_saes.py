"""Sparse autoencoders: against their own packages, and as taps."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import glassformer as gf

from ...conftest import load
from ...sae_reference import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore:This SAE explains")

PROMPT = "banana"
NAMES = sorted(path.name for path in FOLDER.iterdir())


def attach(model, name="standard", error=True, **options):
    with_sae = model.with_sae(gf.load_sae(FOLDER / name, **options), error)
    return with_sae, *list(with_sae.saes.items())[-1]


def with_config(tmp_path, name="standard", **changes):
    folder = shutil.copytree(FOLDER / name, tmp_path / "sae", dirs_exist_ok=True)
    entries = json.loads((FOLDER / name / "cfg.json").read_text()) | changes
    (folder / "cfg.json").write_text(json.dumps(entries))
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_features_and_output_are_their_packages(model, name):
    expected = load_file(FOLDER / name / "expected.safetensors")
    model, tap, attached = attach(model, name, error=False)
    source, site = attached.sae.source, attached.sae.site
    after = {"resid_pre": "1.ln1.mean", "resid_post": "2.resid_pre", "z": "1.attn_out"}
    x = expected["x"].reshape(model.taps[source].shape(model.config, 6))
    trace = model.trace(PROMPT[:2] + "1234", ["*", tap], edits=[gf.Replace(source, x)])
    assert_allclose(trace[tap], expected["acts"], atol=1e-4)
    kind, out = site.rpartition(".")[2], expected["out"]
    if kind == "mlp_out":
        assert_allclose(trace["blocks.1.resid_post"] - trace["blocks.1.resid_mid"], out, atol=1e-4)
        return
    if kind == "z":
        weights = model.weights
        out = out @ weights["blocks.1.attn.W_O"].reshape(36, 36) + weights["blocks.1.attn.b_O"]
    out = out.mean(-1, keepdims=True) if kind == "resid_pre" else out
    assert_allclose(trace[f"blocks.{after[kind]}"], out, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_with_the_error_nothing_changes(model, name):
    with_sae, tap, attached = attach(model, name)
    # The same taps, because torch rounds a fused step and its parts differently.
    plain = model.trace(PROMPT, [attached.sae.source, attached.sae.site, "logits"])
    assert_array_equal(with_sae.trace(PROMPT, [tap, "logits"]).logits, plain.logits)
    assert tap not in model.taps


@pytest.mark.parametrize("name", ["standard", "h.1.mlp"])
def test_an_edit_of_a_feature_moves_the_stream_along_its_direction(model, name):
    with_sae, tap, attached = attach(model, name)
    edit, same = gf.Add(tap, 2.0, feature=7), gf.Add(attached.sae.site, 2 * attached.sae.W_dec[7])
    assert_allclose(
        with_sae.logits(PROMPT, edits=[edit]), model.logits(PROMPT, edits=[same]), atol=1e-4
    )
    options = {"temperature": 0, "max_tokens": 4}
    ids = with_sae.generate(PROMPT, edits=[edit], **options).ids
    assert ids == model.generate(PROMPT, edits=[same], **options).ids


def test_sweeps_and_harvests_reach_features(folder):
    model, tap, _ = attach(load(folder), "topk")
    swept = gf.lens.patch(model, "abc", "xbc", ("a", "b"), tap, by="feature", direction="noise")
    feature = swept.top(1)[0].column
    edit = gf.Replace(tap, model.trace("xbc", tap)[tap], feature=feature)
    logits = model.logits("abc", edits=[edit])[-1]
    a, b = model.tokenizer.encode("ab")
    assert swept[0, feature] == pytest.approx(logits[a] - logits[b], abs=1e-5)
    assert swept[0, feature] != swept.clean
    assert len(gf.lens.top_examples(model, ["abc"], tap)) == 48


def test_several_and_pickled(folder):
    model, first, _ = attach(load(folder), "transcoder")
    model, second, _ = attach(model, "standard")
    again = pickle.loads(pickle.dumps(model))
    for tap in (first, second):
        assert_array_equal(again.trace(PROMPT, tap)[tap], model.trace(PROMPT, tap)[tap])
    with pytest.raises(gf.InputError, match="already"):
        attach(model, "topk")


def test_the_centred_stream(folder, tmp_path):
    model, site = load(folder), "blocks.1.resid_pre"
    older = {"metadata": None, "hook_point": "blocks.1.hook_resid_pre", "model_name": "gpt2-small"}
    sae = gf.load_sae(with_config(tmp_path, **older))
    assert sae.centred
    assert not gf.load_sae(with_config(tmp_path, metadata=None, hook_name=site)).centred
    trace = model.with_sae(sae).trace(PROMPT, f"{site}*")
    x = trace[site] - trace[site].mean(-1, keepdims=True)
    expected = np.maximum((x - sae.b_dec) @ sae.W_enc + sae.b_enc, 0)
    assert_allclose(trace[f"{site}.sae.acts"], expected, atol=1e-4)


@pytest.mark.filterwarnings("error:This SAE explains")
def test_a_mismatch_shows_in_the_variance_explained(folder):
    model, sae = load(folder), gf.load_sae(FOLDER / "heads", site="blocks.1.resid_pre")
    both = np.hstack([np.eye(36), -np.eye(36)]).astype(np.float32)
    zeros = np.zeros(72, np.float32)
    perfect = replace(sae, W_enc=both, W_dec=both.T, b_enc=zeros, b_dec=zeros[:36])
    fits = gf.lens.variance_explained(model.with_sae(perfect), ["in the hall"])
    assert fits == {"blocks.1.resid_pre.sae.acts": pytest.approx(1)}
    with pytest.warns(gf.GlassformerWarning, match="This SAE explains -"):
        model.with_sae(sae)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("standard", {"architecture": "gated"}),
        ("standard", {"normalize_activations": "layer_norm"}),
        ("standard", {"activation_fn_str": "tanh-relu"}),
        ("h.1", {"activation": "groupmax"}),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, name, change):
    with pytest.raises(gf.CheckpointError, match=next(iter(change))):
        gf.load_sae(with_config(tmp_path, name, **change))


def test_an_sae_for_another_place(folder, tmp_path):
    with pytest.raises(gf.CheckpointError, match="which tap"):
        gf.load_sae(with_config(tmp_path, "h.1"))
    with pytest.raises(gf.InputError, match="takes 36 numbers"):
        attach(load(folder), site="blocks.1.mlp.post")
