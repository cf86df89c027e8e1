"""The later families: real checkpoints, and that the tools work on every family."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import glassformer as gf

from .. import reference, tiny
from ..conftest import log_softmax, needs_native

IDS = tiny.IDS[:7]


def test_scores_follow_from_named_weights_and_turned_taps(any_model):
    config, weights, trace = any_model.config, any_model.weights, any_model.trace(IDS)
    x, groups = (
        trace["blocks.1.ln1.out"],
        np.arange(config.n_heads) * config.n_kv_heads // config.n_heads,
    )
    for name in "QKV":
        made = np.einsum("pm,hmd->phd", x, weights[f"blocks.1.attn.W_{name}"]) + weights.get(
            f"blocks.1.attn.b_{name}", 0
        )
        assert_allclose(made, trace[f"blocks.1.attn.{name.lower()}"], atol=1e-5)
    attn = any_model._runner.architecture.blocks[1].attn
    q, k = (trace[f"blocks.1.attn.{name}"] for name in attn.compared)
    scores = np.einsum("hd,khd->hk", q[-1], k[:, groups]) * attn.rule.scale
    if cap := attn.rule.soft_cap:
        scores = cap * np.tanh(scores / cap)
    if attn.alibi:
        scores -= np.outer(attn.alibi.slopes, np.arange(len(k))[::-1])
    assert_allclose(scores[:, -5:], trace["blocks.1.attn.scores"][:, -1, -5:], atol=1e-5)


def test_lenses(any_model):
    logits = any_model.logits(IDS)
    assert_allclose(gf.lens.logit_lens(any_model, IDS).logits(), logits, atol=1e-4)
    for by in ("layer", "head", "neuron"):
        parts = gf.lens.attribute(any_model, IDS, (5, 9), by=by)
        assert parts.values.sum() == pytest.approx(logits[-1, 5] - logits[-1, 9], abs=1e-3)
    corrupt, tap = [*IDS[:3], 1, *IDS[4:]], "blocks.1.attn.z"
    patched = any_model.logits(corrupt, edits=[gf.Replace(tap, any_model.trace(IDS)[tap], head=2)])[
        -1
    ]
    assert gf.lens.patch(any_model, IDS, corrupt, (5, 9))[1, 2] == pytest.approx(
        patched[5] - patched[9], abs=1e-4
    )
    paths = gf.lens.path_patch(any_model, IDS, corrupt, (5, 9), [(2, 2)], into="k")
    assert abs(paths[1, 0] - paths.corrupt) > 1e-4 > abs(paths[2, 0] - paths.corrupt)


def test_edited_generation_needs_no_cache(any_model):
    options = {
        "max_tokens": 8,
        "temperature": 0,
        "edits": [gf.Scale("*.attn.k", 3, head=1, pos=slice(2, 10))],
    }
    assert (
        any_model.generate(IDS, **options).ids
        == any_model.generate(IDS, cache=False, **options).ids
    )


def test_parameters_are_those_in_the_file(family_folder):
    tensors = load_file(family_folder / "model.safetensors")
    assert gf.parameters(family_folder).total == sum(tensor.size for tensor in tensors.values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "model_type 'mamba' is not supported"),
        (
            {"rope_scaling": {"type": "dynamic", "factor": 2}},
            "rope_type 'dynamic' is not supported",
        ),
        ({"rope_parameters": {"rope_type": "linear"}}, "in rope_parameters: factor must be"),
        ({"partial_rotary_factor": 0.5}, "over 4 of a head's 8"),
        ({"num_key_value_heads": 3}, "4 heads do not divide into 3 groups"),
    ],
)
def test_refusals(tmp_path, changes, message):
    path = tiny.write(tmp_path, model_type="llama") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(gf.CheckpointError, match=message):
        gf.load(tmp_path)


@pytest.mark.parametrize(
    "types", [[[["global"], 2]], [[["banded"], 3]], "local", [[["local"], 10**12]]]
)
def test_each_block_needs_a_kind_of_attention(tmp_path, types):
    with pytest.raises(gf.CheckpointError, match="for each of the 3 blocks"):
        gf.load(tiny.write(tmp_path, model_type="gpt_neo", attention_types=types))


def test_no_edit_lets_a_position_see_past_its_window(tmp_path):
    model, tap = gf.load(tiny.write(tmp_path, model_type="gpt_neo")), "blocks.1.attn.pattern"
    for edit in (gf.Replace("blocks.1.attn.scores", 0), gf.Replace(tap, 1)):
        assert (model.trace(IDS, tap, edits=[edit])[tap][0, -1] > 0).tolist() == [
            0,
            0,
            1,
            1,
            1,
            1,
            1,
        ]


@pytest.mark.oracle
def test_live_gpt_neo_past_its_window(data):
    name = reference.LATER_MODELS["gpt-neo"]
    text = data("wikitext2-test.txt").read_text(encoding="utf-8")[:4000]
    ids = gf.load_tokenizer(name).encode(text)[:600]
    expected = reference.logprobs(reference.load(name), ids)
    for backend in ("native", "numpy", "torch"):
        error = np.abs(log_softmax(gf.load(name, backend=backend).logits(ids)) - expected).max()
        print(f"{backend}: {error:.1e}")
        assert error <= 5e-3


def test_the_text_part_of_gemma3(tmp_path):
    text = tiny.write(tmp_path / "text", model_type="gemma3_text")
    whole = tiny.write(tmp_path / "whole", model_type="gemma3_text")
    config = {"model_type": "gemma3", "text_config": tiny.BASES["gemma3_text"], "vision_config": {}}
    (whole / "config.json").write_text(json.dumps(config))
    tensors = {f"language_model.{n}": t for n, t in load_file(text / "model.safetensors").items()}
    save_file(tensors | {"vision_tower.x": tiny.noise("x", 3)}, whole / "model.safetensors")
    assert_array_equal(gf.load(whole).logits(IDS), gf.load(text).logits(IDS))


@pytest.mark.parametrize("prefix", ["model.", "module.", "_orig_mod.module."])
def test_a_wrappers_prefix(family_folder, tmp_path, prefix):
    file = shutil.copytree(family_folder, tmp_path / "wrapped") / "model.safetensors"
    save_file({prefix + name: tensor for name, tensor in load_file(file).items()}, file)
    assert_array_equal(gf.load(file.parent).logits(IDS), gf.load(family_folder).logits(IDS))


def test_attribution_through_added_norms_and_a_cap(tmp_path):
    model = gf.load(tiny.write(tmp_path, model_type="gemma2"))
    trace = model.trace(IDS)
    best = int(trace.logits[-1].argmax())
    parts = gf.lens.attribute(model, IDS, best, by="head")
    shares = dict(zip(parts.labels, parts.values, strict=True))
    taken_off = trace["logits"][-1, best] - trace["uncapped_logits"][-1, best]
    assert abs(taken_off) > 1e-3
    assert shares["soft cap"] == pytest.approx(taken_off, abs=1e-5)
    assert parts.values.sum() == pytest.approx(trace["logits"][-1, best], abs=1e-4)


def test_a_tap_of_another_family_is_explained(tmp_path):
    with pytest.raises(gf.InputError, match="side by side"):
        gf.load(tiny.write(tmp_path, model_type="gpt_neox")).trace(IDS, "*.resid_mid")


@needs_native
def test_poor_rounding_gets_a_warning(tmp_path):
    with pytest.warns(gf.GlassformerWarning, match="round poorly"):
        gf.load(tiny.write(tmp_path, model_type="gpt_neox"), precision="int8")


@pytest.mark.oracle
@pytest.mark.parametrize("name", reference.LATER_MODELS.values())
def test_live_real_checkpoints(name, data):
    oracle, model = reference.load(name), gf.load(name)
    ids = model.tokenizer.encode(data("wikitext2-test.txt").read_text(encoding="utf-8")[:6000])[
        :1024
    ]
    expected = log_softmax(reference.logprobs(oracle, ids))
    divergence = (np.exp(expected) * (expected - log_softmax(model.logits(ids)))).sum(-1).mean()
    print(f"{name}: mean KL {divergence:.1e}")
    assert divergence <= 1e-4
    for length in (5, 100):
        ours = model.generate(ids[:length], max_tokens=48, temperature=0, ignore_eos=True)
        assert ours.ids == reference.greedy(oracle, ids[:length], 48).tolist()
    assert gf.parameters(name).total == oracle.num_parameters()


@pytest.mark.oracle
def test_live_lost_and_normalized_text():
    pythia, smollm2 = (gf.load_tokenizer(reference.LATER_MODELS[n]) for n in ("pythia", "smollm2"))
    text = "cafe\u0301 bar"
    assert [text[token.start : token.end] for token in pythia.tokens(text)][-1] == " bar"
    with pytest.warns(gf.GlassformerWarning, match=r"U\+0004"):
        smollm2.encode("a\x04b")


def test_a_post_norm_opt_works_with_the_lenses_and_refuses_what_needs_norms_first(tmp_path):
    folder = tiny.write(tmp_path / "opt", **tiny.VARIANTS["opt projected"])
    model, ids = gf.load(folder), tiny.IDS[:6]
    parts = gf.lens.attribute(model, ids, (3, 4))
    assert parts.values.sum() == pytest.approx(
        np.diff(model.logits(ids)[-1, [4, 3]]).item(), abs=1e-4
    )
    assert gf.lens.why(model, "the cat sat in the", baseline="zero").parts
    assert gf.parameters(model).total == sum(
        x.size for x in load_file(folder / "model.safetensors").values()
    )
    model.save(tmp_path / "saved")
    assert np.array_equal(gf.load(tmp_path / "saved").logits(ids), model.logits(ids))
    with pytest.raises(gf.InputError, match="needs a norm before each sublayer"):
        gf.lens.edges(model, ids, ids[::-1], 3)


@pytest.mark.parametrize(
    ("config", "total"),  # as published with each model
    [
        ({"model_type": "opt"}, 125_239_296),
        (
            {
                "model_type": "opt",
                "hidden_size": 1024,
                "num_hidden_layers": 24,
                "num_attention_heads": 16,
                "ffn_dim": 4096,
                "word_embed_proj_dim": 512,
                "do_layer_norm_before": False,
            },
            331_196_416,
        ),
        ({"model_type": "xglm"}, 564_463_616),
        (
            {"model_type": "bloom", "n_embed": 1024, "n_layer": 24, "num_attention_heads": 16},
            559_214_592,
        ),
    ],
)
def test_real_shapes_have_their_known_sizes(tmp_path, config, total):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert gf.parameters(tmp_path).total == total
