"""Edges and circuits, each against plain edited runs."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf
from examples.ioi_circuit import ANSWERS, CLEAN, CORRUPT

from ...conftest import load, needs_native
from ...sae_reference import FOLDER

PROMPT, OTHER = "a <b> cd", "a <x> ce"


def test_the_inputs_of_heads_and_mlps(any_model):
    block, other = "blocks.1", any_model.trace(OTHER)
    assert not [name for name in other if name.endswith(("_input", "mlp_in"))]
    seen = any_model.trace(PROMPT, ["*_input", "*.mlp_in", "logits"])
    assert_array_equal(seen.logits, any_model.logits(PROMPT))
    stream = "resid_mid" if f"{block}.resid_mid" in other else "resid_pre"
    same = {f"attn.{kind}_input": ("resid_pre", f"attn.{kind}", 1) for kind in "qkv"}
    for tap, (source, effect, head) in (same | {"mlp_in": (stream, "mlp.post", None)}).items():
        value = other[f"{block}.{source}"]
        ours = gf.Replace(f"{block}.{tap}", value, head=head)
        plain = gf.Replace(f"{block}.{effect}", other[f"{block}.{effect}"], head=head)
        assert_allclose(*(any_model.logits(PROMPT, edits=[e]) for e in (ours, plain)), atol=2e-4)


def test_all_edges_are_faithful_and_none_is_not(any_model):
    edges = gf.lens.edges(any_model, [PROMPT, "xyz"], [OTHER, "xaz"], (5, 9), steps=2)
    assert edges.top(len(edges)).faithfulness == pytest.approx(1, abs=2e-3)
    assert edges.top(0).faithfulness == pytest.approx(0, abs=2e-3)
    circuit = pickle.loads(pickle.dumps(edges)).top(20)
    assert "logits" in "".join(ElementTree.fromstring(edges.top(len(edges)).svg()).itertext())
    assert len(circuit.to_frame()) == 20


def test_an_edges_score_is_the_slope_of_patching_it(model):
    edges = gf.lens.edges(model, PROMPT, OTHER, (5, 9), steps=1)
    clean, corrupt = (
        model.trace(text, "*.result")["blocks.0.attn.result"] for text in (PROMPT, OTHER)
    )
    change = 0.01 * (clean - corrupt)[:, 1]
    ahead, behind = (
        model.logits(PROMPT, edits=[gf.Add("blocks.2.attn.v_input", c, head=2)])[-1]
        for c in (change, -change)
    )
    slope = ((ahead - behind)[5] - (ahead - behind)[9]) / 0.02
    place = edges.targets.index("head 2.2 v"), edges.sources.index("head 0.1")
    assert edges.scores[place] == pytest.approx(slope, rel=0.03, abs=5e-4)


@needs_native
@pytest.mark.slow
def test_the_indirect_object_circuit(gpt2):
    edges = gf.lens.edges(gpt2, CLEAN, CORRUPT, ANSWERS, bos=True)
    assert len(edges) == 32_491
    faithfulness = edges.top(300).faithfulness
    print(f"the faithfulness of 300 edges: {faithfulness:.3f}")
    assert faithfulness >= 0.75


def test_edges_keep_their_own_answers(folder):
    answers = [(5, 9)]
    edges = gf.lens.edges(gf.load(folder), ["abc"], ["xbc"], answers, 1)
    before = edges.top(10).faithfulness
    answers[0] = (5, 11)
    assert edges.top(10).faithfulness == before


def test_a_circuit_of_ones_own_is_a_plain_patched_run(model):
    task = (model, PROMPT, OTHER, (5, 9))
    rest = gf.lens.circuit(*task, edges=[("mlp 2", "logits")]).complement()
    patch = gf.Replace("blocks.2.mlp_out", model.trace(OTHER)["blocks.2.mlp_out"])
    logits = model.logits(PROMPT, edits=[patch])[-1]
    assert rest.metric == pytest.approx(logits[5] - logits[9], abs=1e-3)
    assert {edge[:2] for edge in gf.lens.circuit(*task, nodes=["mlp 1"]).edges} == {
        ("embed", "mlp 1"),
        ("embed", "logits"),
        ("mlp 1", "logits"),
    }
    with pytest.raises(gf.InputError, match="mlp 2"):
        gf.lens.circuit(*task, edges=[("mlp 2", "mlp 1")])


def test_pruning_and_other_prompts(model):
    path = [("embed", "head 0.1 v"), ("head 0.1", "logits")]
    stray = [("embed", "mlp 1"), ("mlp 0", "logits")]
    circuit = gf.lens.circuit(model, PROMPT, OTHER, (5, 9), edges=path + stray)
    assert {edge[:2] for edge in circuit.pruned().edges} == set(path)
    assert circuit.pruned().metric == pytest.approx(circuit.metric, abs=1e-3)
    fresh = gf.lens.circuit(model, "xyz", "xaw", (7, 8), edges=path + stray)
    assert circuit.evaluate("xyz", "xaw", (7, 8)).faithfulness == fresh.faithfulness


def test_the_faithfulness_curve(model):
    edges = gf.lens.edges(model, PROMPT, OTHER, (5, 9), steps=1)
    curve = edges.curve()
    assert_allclose(curve.values, [edges.top(n).faithfulness for n in curve.sizes], atol=1e-4)
    shares = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
    widths, gaps = np.diff(shares), np.abs(1 - curve.values)
    assert curve.cpr == pytest.approx(widths @ (curve.values[1:] + curve.values[:-1]) / 2)
    assert curve.cmd == pytest.approx(widths @ (gaps[1:] + gaps[:-1]) / 2)


def test_edges_refuse_an_sae(folder):
    model = load(folder).with_sae(gf.load_sae(FOLDER / "standard"), check_fit=False)
    with pytest.raises(gf.InputError, match="features cannot be in it"):
        gf.lens.edges(model, PROMPT, OTHER, (5, 9), steps=1)


@needs_native
@pytest.mark.slow
def test_the_circuit_holds_on_other_templates(gpt2):
    frames = [
        "Then, {} and {} had a long argument, and afterwards {} said to",
        "While {} and {} were working at the school, {} gave a book to",
        "Friends {} and {} found a ring at the station. {} handed it to",
    ]
    names = [("Paul", "Anna"), ("Kate", "Mark")]
    cases = [(f, a, b, *order) for f in frames for a, b in names for order in ((a, b), (b, a))]
    clean = [frame.format(a, b, giver) for frame, a, b, giver, _ in cases]
    corrupt = [frame.format(a, b, receiver) for frame, a, b, _, receiver in cases]
    answers = [(f" {receiver}", f" {giver}") for *_, giver, receiver in cases]
    found = gf.lens.edges(gpt2, CLEAN, CORRUPT, ANSWERS, bos=True).top(500).pruned()
    held_out = found.evaluate(clean, corrupt, answers)
    rest = held_out.complement().faithfulness
    print(f"{len(found)} edges: {held_out.faithfulness:.3f}, and the others: {rest:.3f}")
    assert held_out.faithfulness > 0.8
    assert abs(rest) < 0.1
