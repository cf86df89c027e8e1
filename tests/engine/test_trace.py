import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import glassformer as gf
from glassformer.io.writing import replacing
from glassformer.support import machine

from .. import reference, tiny

EDITS = [
    gf.Zero("blocks.0.attn.z", head=1, pos=slice(1, None)),
    gf.Add("embed", np.arange(36) / 36),
    gf.Apply("blocks.1.mlp.post", np.tanh, neuron=[1, 2]),
]


def test_selecting_taps(model):
    on_request = ("attn.result", "attn.q_input", "attn.k_input", "attn.v_input", "mlp_in")
    left_out = set(model.taps) - set(model.trace("a"))
    assert left_out == {f"blocks.{n}.{tap}" for n in range(3) for tap in on_request}
    trace = model.trace("a", ["blocks.*.attn.hook_attn_scores", "hook_embed"])
    assert list(trace) == ["embed", *(f"blocks.{n}.attn.scores" for n in range(3))]
    assert trace["hook_embed"] is trace["embed"]
    assert trace.get("pos_embed") is None
    with pytest.raises(gf.InputError, match="did not record pos_embed"):
        trace["pos_embed"]
    with pytest.raises(gf.InputError, match="Did you mean 'embed'"):
        trace["embedd"]


def test_a_trace_too_large_is_refused_before_it_starts(gpt2, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 1e9)
    monkeypatch.setattr("glassformer.engine.running.runner.Runner.streams", None)
    with pytest.raises(gf.InputError, match=r"would take 3\.0 GB, and 1\.0 GB .*taps=\["):
        gpt2.trace([1] * 1024)


def test_saving_and_loading(model, tmp_path):
    trace = model.trace("naïve", ["*.pattern", "embed"], edits=EDITS)
    trace.save(tmp_path / "t.safetensors")
    loaded = gf.Trace.load(tmp_path / "t.safetensors")
    assert (loaded.model, loaded.prompt, loaded.ids) == (model.name, "naïve", trace.ids)
    assert list(loaded) == list(trace)
    for name in trace:
        assert_array_equal(loaded[name], trace[name], strict=True)
    assert_array_equal(loaded.logits, trace.logits)
    assert loaded.edits[:2] == trace.edits[:2]
    with pytest.raises(gf.InputError, match="only the name of Apply's function, tanh"):
        model.logits("naïve", edits=loaded.edits)


def test_a_version_1_file_opens():
    trace = gf.Trace.load(reference.RECORDED / "trace-v1.safetensors")
    assert (trace.prompt, trace.config.n_layers, trace.edits[:2]) == ("ab", 3, tuple(EDITS[:2]))
    embeddings = tiny.weights(tiny.BASE)["transformer.wte.weight"][trace.ids]
    assert_allclose(trace["embed"], embeddings + np.arange(36) / 36, atol=1e-6)
    assert trace.logits.shape == (2, tiny.VOCAB)


def test_files_that_are_no_trace(folder, tmp_path):
    save_file({}, tmp_path / "later", {"glassformer.trace": json.dumps({"version": 99})})
    messages = {
        tmp_path / "later": "later Glassformer",
        tmp_path / "absent": "Cannot read",
        folder / "config.json": "Cannot read",
        folder / "model.safetensors": "not a Glassformer trace",
    }
    for path, message in messages.items():
        with pytest.raises(gf.InputError, match=message):
            gf.Trace.load(path)


def test_files_are_written_whole_or_not_at_all(tmp_path):
    (tmp_path / "a").write_text("old")

    def fail_halfway():
        with replacing(tmp_path / "a") as partial:
            partial.write_text("ne")
            raise OSError(28, "No space left")

    with pytest.raises(gf.InputError, match="No space left"):
        fail_halfway()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_weights_by_name_reproduce_the_taps(model):
    trace, w = model.trace(tiny.IDS[:5], ["*", "*.result"]), model.weights
    x = trace["blocks.1.ln1.out"]
    for part in "QKV":
        projected = np.einsum("pm,hmd->phd", x, w[f"blocks.1.attn.W_{part}"])
        expected = trace[f"blocks.1.attn.{part.lower()}"]
        assert_allclose(projected + w[f"blocks.1.attn.b_{part}"], expected, atol=1e-5)
    writes = np.einsum("phd,hdm->phm", trace["blocks.1.attn.z"], w["blocks.1.attn.W_O"])
    assert_allclose(writes, trace["blocks.1.attn.result"], atol=1e-5)
    assert_allclose(trace["ln_final.out"] @ w["W_U"], trace.logits, atol=1e-4)
    assert sum(w[name].size for name in w) - w["W_U"].size == gf.parameters(model).total
    with pytest.raises(gf.InputError, match=r"Did you mean 'blocks\.1\.attn\.W_"):
        w["blocks.1.attn.WQ"]
