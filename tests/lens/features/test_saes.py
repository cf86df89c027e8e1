"""Sparse autoencoders: against their own packages, and as taps."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import glassformer as gf

from ...conftest import load
from ...sae_reference import FOLDER

PROMPT = "banana"
NAMES = sorted(path.name for path in FOLDER.iterdir())


def attach(model, name="standard", error=True, **options):
    with_sae = model.with_sae(gf.load_sae(FOLDER / name, **options), error, check_fit=False)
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
    trace = model.with_sae(sae, check_fit=False).trace(PROMPT, f"{site}*", bos=True)
    x = trace[site] - trace[site].mean(-1, keepdims=True)
    expected = np.maximum((x - sae.b_dec) @ sae.W_enc + sae.b_enc, 0)
    assert_allclose(trace[f"{site}.sae.acts"], expected, atol=1e-4)


def test_a_mismatch_shows_in_the_variance_explained(folder):
    model, sae = load(folder), gf.load_sae(FOLDER / "heads", site="blocks.1.resid_pre")
    both = np.hstack([np.eye(36), -np.eye(36)]).astype(np.float32)
    zeros = np.zeros(72, np.float32)
    perfect = replace(sae, W_enc=both, W_dec=both.T, b_enc=zeros, b_dec=zeros[:36])
    fits = gf.lens.variance_explained(model.with_sae(perfect), ["in the hall"])
    assert fits == {"blocks.1.resid_pre.sae.acts": pytest.approx(1)}
    with pytest.raises(gf.InputError, match="This SAE explains -"):
        model.with_sae(sae)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("standard", {"architecture": "gated"}),
        ("standard", {"normalize_activations": "covariance_whitening"}),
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


def features(model, sae, **options):
    with_sae = model.with_sae(sae, check_fit=False)
    (tap,) = with_sae.saes
    trace = with_sae.trace(PROMPT, [tap, sae.source], **options)
    return trace[sae.source], trace[tap]


@pytest.mark.parametrize("kind", ["expected_average_only_in", True])
def test_a_factor_that_is_not_in_the_weights_must_be_given(folder, tmp_path, kind):
    path, plain = (
        with_config(tmp_path, normalize_activations=kind),
        gf.load_sae(FOLDER / "standard"),
    )
    with pytest.raises(gf.CheckpointError, match="norm_scaling_factor"):
        gf.load_sae(path)
    sae = gf.load_sae(path, norm_scaling_factor=0.25)
    x, acts = features(load(folder), sae)
    assert_allclose(
        acts, np.maximum((x / 4 - plain.b_dec) @ plain.W_enc + plain.b_enc, 0), atol=1e-4
    )
    assert_allclose(acts @ sae.W_dec + sae.b_dec, 4 * (acts @ plain.W_dec + plain.b_dec), atol=1e-3)
    with pytest.raises(gf.CheckpointError, match="Leave it out"):
        gf.load_sae(FOLDER / "standard", norm_scaling_factor=2)


@pytest.mark.parametrize("name", ["layer_norm", "constant_norm_rescale"])
def test_an_edit_of_a_normalized_sae_is_scaled_back(model, name):
    def stream(error, edits):
        with_sae, tap, _ = attach(model, name, error)
        made = [gf.Add(tap, 2.0, feature=7)] if edits else []
        return with_sae.trace(PROMPT, "blocks.1.ln1.mean", edits=made)["blocks.1.ln1.mean"]

    moves = [stream(error, True) - stream(error, False) for error in (True, False)]
    assert_allclose(*moves, atol=1e-4)


def test_an_older_sparsify_transcoder(folder, tmp_path):
    path = shutil.copytree(FOLDER / "h.1.mlp", tmp_path / "h.1.mlp")
    entries = json.loads((path / "cfg.json").read_text())
    del entries["transcode"]
    (path / "cfg.json").write_text(json.dumps(entries))
    sae = gf.load_sae(path)
    assert (sae.source, sae.site) == ("blocks.1.ln2.out", "blocks.1.mlp_out")
    assert sae.b_in is sae.b_dec
    (path / "cfg.json").write_text(json.dumps(entries | {"skip_connection": False}))
    assert gf.load_sae(path).source == "blocks.1.mlp_out"
    assert (
        gf.load_sae(path, site=("blocks.0.ln2.out", "blocks.0.mlp_out")).site == "blocks.0.mlp_out"
    )
    (tmp_path / "config.json").write_text('{"transcode": true}')
    assert gf.load_sae(path).source == "blocks.1.ln2.out"


@pytest.mark.parametrize(
    ("place", "source", "site"),
    [
        (
            "gemma-scope-2b-pt-res/layer_1/width_16k/average_l0_7/params.npz",
            "resid_post",
            "resid_post",
        ),
        ("gemma-scope-2b-pt-att/layer_1/width_16k/canonical/params.npz", "attn.z", "attn.z"),
        (
            "gemma-scope-2b-pt-transcoders/layer_1/width_16k/a/params.npz",
            "ln2.normalized",
            "mlp_out",
        ),
        ("gemma-scope-2-1b-pt/mlp_out/layer_1_width_16k/params.safetensors", "mlp_out", "mlp_out"),
        (
            "gemma-scope-2-1b-pt/transcoder/layer_1_width_16k/params.safetensors",
            "ln2.out",
            "mlp_out",
        ),
    ],
)
def test_gemma_scope(folder, tmp_path, place, source, site):
    w, file = load_file(FOLDER / "jumprelu" / "sae_weights.safetensors"), tmp_path / place
    file.parent.mkdir(parents=True)
    if file.suffix == ".npz":
        np.savez(file, **w)
    else:
        save_file({name.lower(): value for name, value in w.items()}, file)
    sae = gf.load_sae(file.parent)
    assert (sae.source, sae.site) == (f"blocks.1.{source}", f"blocks.1.{site}")
    x, acts = features(load(folder), sae, bos=True)
    pre = x.reshape(len(x), -1) @ w["W_enc"] + w["b_enc"]
    assert_allclose(acts, np.maximum(pre, 0) * (pre > w["threshold"]), atol=1e-4)
    assert_array_equal(features(load(folder), sae)[1], acts)  # it was trained with the start token
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(gf.CheckpointError, match="damaged"):
        gf.load_sae(file.parent)


@pytest.mark.parametrize(
    "change", [{"d_sae": None, "expansion_factor": None}, {"hook_name": 3, "d_in": [1]}]
)
def test_a_damaged_config(tmp_path, change):
    with pytest.raises(gf.CheckpointError):
        gf.load_sae(with_config(tmp_path, **change))


def test_a_fit_that_is_nan(folder):
    sae = gf.load_sae(FOLDER / "standard")
    with pytest.raises(gf.InputError, match="explains nan%"):
        load(folder).with_sae(replace(sae, b_dec=sae.b_dec * np.nan))
