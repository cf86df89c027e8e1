import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf
from glassformer.cli.edits import parse_edits
from glassformer.core.hooks import Hooks
from glassformer.models import layers

from .. import tiny
from ..conftest import command, needs_native
from ..tiny import noise

IDS = tiny.IDS[:7]
Z, PATTERN, STREAM = "blocks.1.attn.z", "blocks.1.attn.pattern", "blocks.1.resid_pre"


def assert_same(model, first, second):
    """Bit for bit on the native backend, and within rounding on NumPy."""
    assert_allclose(first, second, rtol=0, atol=0 if model.backend == "native" else 1e-4)


def check_every_tap(model, ids, monkeypatch):
    visits, original = [], Hooks.visit

    def spy(self, name, x, *rest):
        visits.append((name, tuple(x.shape), model._runner.ops.numpy(x).dtype))
        return original(self, name, x, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Hooks, "visit", spy)
        plain = model.trace(ids, list(model.taps)).logits
    shapes = {name: tap.shape(model.config, len(ids)) for name, tap in model.taps.items()}
    assert visits == [(name, shape, np.float32) for name, shape in shapes.items()]
    for name, shape in shapes.items():
        edited = model.logits(ids, edits=[gf.Add(name, noise(name, *shape))])
        assert np.abs(edited - plain).max() > 1e-3, name


def test_each_tap_fires_once_with_its_shape_and_can_be_edited(any_model, monkeypatch):
    check_every_tap(any_model, IDS, monkeypatch)


@pytest.mark.slow
def test_the_same_on_gpt2(gpt2, monkeypatch):
    check_every_tap(gpt2, [464, 3290, 318], monkeypatch)


def test_an_edit_that_changes_nothing_changes_nothing(model):
    trace = model.trace(IDS, list(model.taps))
    edits = [gf.Replace(name, value) for name, value in trace.items()]
    assert_same(model, model.logits(IDS, edits=edits), model.logits(IDS))


def test_selections(model):
    def after(edit):
        return model.trace(IDS, edit.tap, edits=[edit])[edit.tap]

    z, expected = model.trace(IDS, Z)[Z], model.trace(IDS, Z)[Z]
    expected[np.ix_([0, 6], [2, 0])] = 0
    assert_array_equal(after(gf.Zero(Z, pos=[0, -1], head=[2, 0])), expected)
    assert_array_equal(
        after(gf.Scale(Z, 2, pos=slice(-2, None))), z * np.c_[[1] * 5 + [2] * 2][..., None]
    )
    post = after(gf.Replace("blocks.0.mlp.post", 9, neuron=range(3, 5), pos=1))
    assert np.argwhere(post == 9).tolist() == [[1, 3], [1, 4]]


@pytest.mark.parametrize(
    ("shape", "selection", "index"),
    [
        ((7, 3, 12), {"head": 1}, np.s_[:, 1]),  # the whole tap, as from another trace
        ((7, 3, 12), {"pos": 2, "head": 1}, np.s_[2, 1]),
        ((3, 12), {"head": 1}, np.s_[:, 1]),  # a mean over positions
        ((3, 12), {"pos": -1}, np.s_[-1]),
        ((12,), {"pos": [1, 2]}, np.s_[1:3]),
    ],
)
def test_a_value_shaped_like_the_tap(model, shape, selection, index):
    value, expected = noise("v", *shape), model.trace(IDS, Z)[Z]
    expected[index] = np.broadcast_to(value, expected.shape)[index]
    assert_array_equal(model.trace(IDS, Z, edits=[gf.Replace(Z, value, **selection)])[Z], expected)


@pytest.mark.parametrize(
    ("selection", "index"),
    [({"head": 1}, np.s_[:, 1]), ({"pos": [4, 2]}, [4, 2]), ({"pos": slice(5, None)}, np.s_[5:])],
)
def test_a_value_shaped_like_the_selection(model, selection, index):
    expected = model.trace(IDS, Z)[Z]
    expected[index] = value = noise("v", *expected[index].shape)
    assert_array_equal(model.trace(IDS, Z, edits=[gf.Replace(Z, value, **selection)])[Z], expected)


def test_no_edit_reveals_the_future(model):
    for tap in (PATTERN, "blocks.1.attn.scores"):
        edits = [gf.Replace(tap, 0.5)]
        assert not np.triu(model.trace(IDS, PATTERN, edits=edits)[PATTERN], 1).any()
        assert_same(model, model.logits(IDS, edits=edits)[:3], model.logits(IDS[:3], edits=edits))


def test_editing_a_result_is_editing_its_head(model):
    through_z, through_result = (
        model.logits(IDS, edits=[gf.Zero(tap, head=2)]) for tap in (Z, "blocks.1.attn.hook_result")
    )
    assert_allclose(through_z, through_result, atol=1e-4)


def rescore(scores, q, k):
    return np.einsum("qhd,khd->hqk", np.tanh(q), k)


EDITS = [
    gf.Zero(Z, head=1),
    gf.Zero("blocks.*.mlp.post", neuron=slice(0, 70), pos=-1),
    gf.Scale("blocks.0.attn.k", 3, pos=[2, 8]),
    gf.Scale("blocks.2.attn.v", -1, pos=slice(3, None)),
    gf.Add(STREAM, noise("steer", 36)),
    gf.Add("blocks.2.resid_post", noise("prompt only", 7, 36)),
    gf.Add("blocks.2.attn.scores", noise("scores", 3, 7, 7)),
    gf.Scale(PATTERN, 0.5, head=0, pos=9),
    gf.Scale("blocks.2.attn.result", 2, head=2),
    gf.Scale("ln_final.scale", 2),
    gf.Add("logits", noise("bias", tiny.VOCAB), pos=slice(8, None)),
    gf.Apply(STREAM, np.tanh, pos=slice(1, None)),
    gf.Apply("blocks.2.mlp_out", np.add, reads=["embed"], pos=8),
    gf.Apply("blocks.0.attn.scores", rescore, reads=["attn.q", "attn.k"]),
]


@given(edits=st.lists(st.sampled_from(EDITS), min_size=1, max_size=3))
def test_edited_generation_is_the_same_cached_or_batched(model, edits):
    options = {"edits": edits, "max_tokens": 6, "seed": 2, "ignore_eos": True}
    cached = model.generate(IDS, **options)
    others = [model.generate(IDS, cache=False, **options)]
    others += model.generate_many([IDS[::-1], IDS, IDS], **options)[1:2]
    for other in others:
        assert other.ids == cached.ids
        assert_same(model, other.logprobs, cached.logprobs)


def test_edited_generation_on_gpt2(gpt2):
    edits = [gf.Zero("blocks.9.attn.z", head=9), gf.Scale("blocks.3.attn.pattern", 2, pos=-1)]
    options = {"max_tokens": 8, "temperature": 0}
    prompt = "When John and Mary went to the shops, John gave the bag to"
    edited = gpt2.generate(prompt, edits=edits, **options)
    again = gpt2.generate(prompt, edits=edits, cache=False, **options)
    assert_same(gpt2, edited.logprobs, again.logprobs)
    assert edited.logprobs != gpt2.generate(prompt, **options).logprobs


def test_every_method_takes_edits(model):
    edits = EDITS[:2] + EDITS[4:7]
    logits = model.logits(IDS, edits=edits)
    probs = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    assert_allclose(model.next(IDS, edits=edits).probs, probs[-1], rtol=1e-4)
    assert_allclose(
        np.exp(model.score(IDS, edits=edits).logprobs), probs[range(6), IDS[1:]], rtol=1e-4
    )
    assert_same(model, model.trace_many([IDS[::-1], IDS], [], edits=edits)[1].logits, logits)


@pytest.mark.parametrize("cache", [True, False])
def test_taps_are_recorded_during_generation(model, cache):
    completion = model.generate(IDS, max_tokens=5, seed=1, taps="*", cache=cache, ignore_eos=True)
    expected = model.trace(IDS + completion.ids[:-1])
    assert list(completion.trace) == list(expected)
    for name, value in expected.items():
        assert_same(model, completion.trace[name], value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: gf.Zero("blocks.1.attn.patern"), "Did you mean 'blocks.1.attn.pattern'"),
        (lambda: gf.Zero("blocks.1.ln1"), "Did you mean 'blocks.1.ln1.mean'"),
        (lambda: gf.Zero("blocks.3.attn.z"), "from 0 to 2"),
        (lambda: gf.Zero(Z, head=3), "head 3 is out of range: use 0 to 2"),
        (lambda: gf.Zero(Z, pos=7), "pos 7 is out of range: use 0 to 6, or -7 to -1"),
        (lambda: gf.Zero(Z, pos=slice(9, 12)), "selects nothing"),
        (lambda: gf.Zero(Z, neuron=1), "only by pos and head"),
        (lambda: gf.Zero(Z, head=1.5), "whole number"),
        (lambda: gf.Add(Z, np.ones(5)), r"\[5\] does not fit.*\[7, 3, 12\]"),
        (lambda: gf.Add(Z, np.ones((3, 12)), head=1, pos=[0, 1, 2]), "in two ways"),
        (lambda: gf.Add(Z, "1"), "array of numbers"),
        (lambda: gf.Scale(Z, float("nan")), "finite"),
        (lambda: gf.Apply(Z, lambda x: None), r"must return an array of shape \[7, 3, 12\]"),
        (lambda: gf.Apply(Z, np.add, reads="mlp.pre"), "earlier taps"),
        (lambda: "zero", "edits takes"),
    ],
)
def test_mistakes_say_what_is_valid(model, edit, message):
    with pytest.raises(gf.InputError, match=message):
        model.logits(IDS, edits=[edit()])


def test_edits_are_values():
    vector = np.ones(3)
    edit = gf.Add(Z, vector, head=[1])
    vector[0] = 5
    assert edit == gf.Add("blocks.1.attn.hook_z", [1, 1, 1], head=(1,))
    assert edit != gf.Replace(Z, [1, 1, 1], head=[1])
    assert repr(edit) == "Add('blocks.1.attn.z', <array [3]>, head=(1,))"
    with pytest.raises(ValueError, match="read-only"):
        edit.value[0] = 2


@pytest.mark.parametrize(
    "edit", [edit for edit in EDITS if not isinstance(edit, gf.Apply)], ids=repr
)
def test_json_round_trip(edit):
    assert parse_edits(json.dumps(edit.to_json())) == [edit]


def test_edits_on_the_command_line(folder, tmp_path):
    np.save(tmp_path / "v.npy", noise("steer", 36))
    (tmp_path / "edits.txt").write_text("scale blocks.2.attn.v factor=-1 pos=3:\r\n\r\n")
    flags = [
        f"add {STREAM} value={tmp_path / 'v.npy'}",
        f"zero {Z} head=1",
        f"@{tmp_path}/edits.txt",
    ]
    result = command(
        "next", "abcdefg", "-m", folder, "--json", *(f"--edit={flag}" for flag in flags)
    )
    expected = gf.load(folder).next("abcdefg", edits=[EDITS[4], EDITS[0], EDITS[3]]).top(10)
    assert json.loads(result.stdout)["top"] == [candidate._asdict() for candidate in expected]


@pytest.mark.parametrize(
    "text",
    ["{", "[1]", '{"op": "apply"}', "scale embed", "zero embed colour=1", "zero embed pos=a"],
)
def test_edits_that_cannot_be_parsed(text):
    with pytest.raises(gf.InputError):
        parse_edits(text)


@needs_native
def test_a_neighbours_edit_leaves_attention_fused(folder, monkeypatch):
    runner, lengths, original = gf.load(folder)._runner, [], layers.attention_steps
    monkeypatch.setattr(
        layers, "attention_steps", lambda q, *rest: lengths.append(len(q)) or original(q, *rest)
    )
    edits = [gf.Zero(PATTERN, head=0), gf.Zero("blocks.0.attn.result", head=0)]
    logits = runner.logits([runner.sequence(IDS[:2], edits), runner.sequence(IDS)])
    assert lengths[-1:] == [2]
    assert len(IDS) not in lengths
    assert_array_equal(logits[2:], runner.logits([runner.sequence(IDS)]))
