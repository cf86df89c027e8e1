"""A family describes itself: what its forward pass names works everywhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf
from glassformer.engine.model import reader_of, runner_of
from glassformer.engine.running.runner import Runner
from glassformer.models import gpt2, layers

from .. import tiny
from ..conftest import BACKENDS

IDS = tiny.IDS[:7]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_tap_added_in_a_family_file(folder, backend, monkeypatch, tmp_path):
    def mlp(x, w, run):
        pre = run.tap("mine", run.ops.linear(x, w.up))
        run.tap("pairs", pre.reshape(len(x), 2, -1))
        return run.ops.linear(run.ops.activate(pre, w.activation), w.down)

    plain = gf.load(folder, backend=backend)
    expected = plain.trace(IDS)["blocks.1.mlp.pre"]
    silenced = plain.next(IDS, edits=[gf.Zero("blocks.1.mlp.pre", neuron=3)]).probs
    monkeypatch.setattr(gpt2, "mlp", mlp)
    model = gf.load(folder, backend=backend)
    assert model.taps["blocks.1.mlp.mine"].axes == ("pos", "d_mlp")
    assert model.taps["blocks.1.mlp.pairs"].shape(model.config, 7) == (7, 2, 72)
    assert_array_equal(model.next(IDS, edits=[gf.Zero("*.1.mlp.mine", neuron=3)]).probs, silenced)
    model.trace(IDS).save(tmp_path / "trace")
    again = gf.Trace.load(tmp_path / "trace")
    assert_array_equal(again["blocks.1.mlp.mine"], expected)
    assert "blocks.N.mlp.mine" in again._repr_html_()


def test_a_tap_added_behind_a_shortcut(folder, monkeypatch):
    def steps(q, k, v, rule, run, bias):
        run.tap("raw", np.einsum("qhd,khd->hqk", q, k))
        return (
            original(q, k, v, rule, run, bias)
            * run.tap("gate", np.ones(q.shape[:2], "f"))[..., None]
        )

    original, plain = layers.attention_steps, gf.load(folder)
    expected = plain.logits(IDS, edits=[gf.Zero("blocks.1.attn.z", head=2)])
    monkeypatch.setattr(layers, "attention_steps", steps)
    model = gf.load(folder)
    assert_array_equal(model.logits(IDS, edits=[gf.Zero("blocks.1.attn.gate", head=2)]), expected)
    trace = model.generate(IDS, max_tokens=3, ignore_eos=True, taps="*.raw").trace
    assert trace["blocks.0.attn.raw"].shape == (3, 9, 9)


def test_two_taps_of_one_name_are_refused(folder, monkeypatch):
    monkeypatch.setattr(gpt2, "mlp", lambda x, w, run: run.tap("pre", run.tap("pre", x)))
    with pytest.raises(gf.CheckpointError, match=r"two values blocks\.0\.mlp\.pre"):
        gf.load(folder).trace(IDS)


def test_an_attachment_brings_taps_of_its_own(model):
    site = "blocks.1.ln2.normalized"  # which is computed only if someone looks
    own, halves = runner_of(model), {site: lambda x, run: run.tap("half", x / 2) * 2}
    runner = Runner(own.config, own.ops, own.weights, halves)
    attached = gf.Model("attached", None, runner, reader_of(model))
    names = list(attached.taps)
    assert names[names.index(site) + 1] == f"{site}.half"
    assert_allclose(attached.logits(IDS), model.logits(IDS), atol=1e-5)
    assert_allclose(attached.trace(IDS)[f"{site}.half"], model.trace(IDS)[site] / 2, atol=1e-5)
    edited = attached.logits(IDS, edits=[gf.Zero(f"{site}.half", pos=2)])
    assert_allclose(edited, model.logits(IDS, edits=[gf.Zero(site, pos=2)]), atol=1e-5)


def test_a_trace_stops_at_the_last_layer_that_it_records(folder, monkeypatch):
    model, blocks, original = gf.load(folder), [], gpt2.block
    expected = model.trace(IDS).logits
    monkeypatch.setattr(gpt2, "block", lambda *given: blocks.append(1) or original(*given))
    trace = model.trace(IDS, "blocks.1.attn.z")
    assert len(blocks) == 2
    assert_array_equal(trace.logits, expected)


def test_each_head_is_credited_with_what_its_write_adds(any_model):
    """With the norms' scales held, leaving a head's write out lowers the logit by its share."""
    trace = any_model.trace(IDS, ["*", "*.result"])
    parts = gf.lens.attribute(any_model, IDS, 5, centred=False)
    logits = "uncapped_logits" if "uncapped_logits" in trace else "logits"
    held = gf.Replace("ln_final.scale", trace["ln_final.scale"])
    for (layer, head), share in np.ndenumerate(parts.heads):
        write, norm = trace[f"blocks.{layer}.attn.result"][:, head], f"blocks.{layer}.ln1_post"
        if f"{norm}.scale" in trace:
            write = write / trace[f"{norm}.scale"] * any_model.weights[f"{norm}.w"]
        without = any_model.trace(IDS, logits, edits=[gf.Add("blocks.2.resid_post", -write), held])
        assert share == pytest.approx(trace[logits][-1, 5] - without[logits][-1, 5], abs=1e-4)
        assert parts.values[parts.labels.index(f"head {layer}.{head}")] == share
