"""An edit means one thing, and every lens honours it."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf

from .. import tiny
from ..conftest import log_softmax
from ..tiny import noise

IDS = tiny.IDS[:7]
P = "When John and Mary went to the shops, John gave the bag to"
Z = "blocks.1.attn.z"
SELECTOR_OF = {"pos": "pos", "query": "pos", "head": "head", "d_mlp": "neuron"}


@st.composite
def edits_of(draw, model):
    """An edit with shuffled selectors, the same with sorted ones, and what it does to its tap."""
    tap = model.taps[draw(st.sampled_from(list(model.taps)))]
    shape, selectors = tap.shape(model.config, len(IDS)), {}
    mask = np.ones(shape, bool)
    for axis, (name, size) in enumerate(zip(tap.axes, shape, strict=True)):
        if name in SELECTOR_OF and draw(st.booleans()):
            order = draw(st.permutations(range(size)))
            chosen = order[: draw(st.sampled_from([size, 1, 2]))]
            selectors[SELECTOR_OF[name]] = chosen
            np.moveaxis(mask, axis, 0)[np.setdiff1d(range(size), chosen)] = False
    value = 1 + abs(noise(tap.name, *shape))  # so that a norm's scale stays away from zero
    kinds = [(gf.Add, value, lambda x: x + value), (gf.Replace, value, lambda x: value)]
    kinds += [(gf.Scale, 0.5, lambda x: x * 0.5), (gf.Apply, lambda x: x * 2, lambda x: x * 2)]
    kind, argument, change = draw(st.sampled_from(kinds))
    ordered = {name: sorted(chosen) for name, chosen in selectors.items()}
    edits = [kind(tap.name, argument, **chosen) for chosen in (selectors, ordered)]
    return *edits, lambda x: np.where(mask, change(x), x)


@given(data=st.data())
@pytest.mark.slow
def test_each_lens_agrees_with_a_plain_edited_run(any_model, data):
    model, (edit, in_order, change) = any_model, data.draw(edits_of(any_model))
    logits, trace = model.logits(IDS, edits=[edit]), model.trace(IDS, edit.tap, edits=[edit])
    assert_array_equal(logits, model.logits(IDS, edits=[in_order]))
    before = model.trace(IDS, edit.tap)[edit.tap]
    is_seen = model.trace(IDS, f"blocks.{model.taps[edit.tap].layer or 0}.attn.scores")
    is_seen = np.isfinite(*is_seen.values()) if "key" in model.taps[edit.tap].axes else ...
    assert_allclose(trace[edit.tap][is_seen], change(before)[is_seen], atol=1e-5, rtol=1e-5)

    logprobs, close = log_softmax(logits), {"atol": 3e-4, "rtol": 1e-4}
    assert_allclose(trace.logits, logits, **close)
    assert_allclose(model.next(IDS, edits=[edit]).probs, np.exp(logprobs[-1]), **close)
    positions = data.draw(st.lists(st.integers(0, 6), min_size=1, max_size=4))
    lens = gf.lens.logit_lens(model, IDS, answers=5, pos=positions, edits=[edit])
    assert_allclose(lens.values[-1], np.exp(logprobs[positions, 5]), **close)
    assert_allclose(lens.logits(), logits[positions], **close)
    pattern = model.trace(IDS, "blocks.2.attn.pattern", edits=[edit])["blocks.2.attn.pattern"]
    assert_array_equal(gf.lens.attention(model, IDS, 2, 1, edits=[edit]).values, pattern[1])
    parts = gf.lens.attribute(model, IDS, (5, 9), by="neuron", pos=positions[0], edits=[edit])
    assert_allclose(parts.logit, logits[positions[0], 5] - logits[positions[0], 9], **close)
    assert_allclose(parts.values.sum(), parts.logit, atol=2e-3)
    if isinstance(edit, gf.Scale):  # which adds nothing of its own
        assert abs(parts.values[parts.labels.index("edits")]) < 2e-3


def test_a_value_of_the_whole_taps_shape_is_the_whole_tap(gpt2):
    z = "blocks.9.attn.z"
    other = gpt2.trace(P.replace("John gave", "Mary gave"), z)[z]
    logits = gpt2.logits(P, edits=[gf.Replace(z, other, head=list(range(11, -1, -1)))])[-1]
    assert logits[5335] - logits[1757] == pytest.approx(1.569, abs=2e-3)


def test_a_selection_that_could_be_misread_is_refused(model):
    edit = gf.Replace(Z, noise("v", 2, 3, 12), pos=[4, 1], head=[2, 1, 0])
    with pytest.raises(gf.InputError, match=r"head axis .* may be in the order that you listed"):
        model.next(IDS, edits=[edit])


def test_an_index_that_is_given_twice_counts_once(model):
    twice, once = (model.logits(IDS, edits=[gf.Add(Z, 1, pos=p)]) for p in ([6, -1, 6], 6))
    assert_array_equal(twice, once)


@pytest.mark.parametrize(
    "edit",
    [
        gf.Zero("blocks.1.attn.result", head=2),
        gf.Zero("blocks.1.attn_out"),
        gf.Apply("blocks.1.resid_post", lambda x: x * 0),
        gf.Replace("blocks.2.resid_pre", noise("stream", 36)),
    ],
    ids=lambda edit: edit.tap,
)
def test_a_head_whose_write_is_removed_gets_no_credit(model, edit):
    assert abs(gf.lens.attribute(model, IDS, 5).heads[1, 2]) > 0.01
    assert gf.lens.attribute(model, IDS, 5, edits=[edit]).heads[1, 2] == 0


def test_the_logit_lens_honours_a_function_of_all_positions(model):
    edit = gf.Apply("ln_final.out", lambda x, first: x - x.mean(0) + first, reads=["embed"])
    lens = gf.lens.logit_lens(model, IDS, pos=[5, 2], edits=[edit])
    assert_allclose(lens.logits(), model.logits(IDS, edits=[edit])[[5, 2]], atol=1e-4)


def test_a_query_with_no_key_attends_to_nothing(any_model):
    hide_first = np.array([-np.inf, 0, 0, 0, 0, 0, 0])
    edits = [gf.Add("*.attn.scores", hide_first)]
    trace = any_model.trace(IDS, edits=edits)
    assert not trace["blocks.1.attn.pattern"][:, 0].any()
    assert_allclose(trace["blocks.1.attn.pattern"][:, 1:].sum(-1), 1, atol=1e-5)
    assert np.isfinite(any_model.score(IDS, edits=edits).logprobs).all()


@pytest.mark.parametrize(
    "edit",
    [
        gf.Zero("blocks.0.ln1.scale", pos=4),
        gf.Replace("blocks.1.attn.v", np.inf, pos=4, head=1),
        gf.Replace("blocks.1.attn.k", np.inf, pos=4),
    ],
    ids=repr,
)
def test_a_broken_position_leaves_its_past_alone(any_model, edit):
    logits = any_model.logits(IDS, edits=[edit])
    exactness = 0 if any_model.backend == "native" else 1e-4
    assert_allclose(logits[:4], any_model.logits(IDS)[:4], atol=exactness, rtol=0)
    assert np.isnan(logits[4:]).all()
    with pytest.raises(gf.InputError, match=rf"at position 4 are not finite.*{edit.tap}"):
        any_model.score(IDS, edits=[edit])
    for lens in (gf.lens.logit_lens, lambda *given, **more: gf.lens.attribute(*given, 5, **more)):
        with pytest.raises(gf.InputError, match=edit.tap):
            lens(any_model, IDS, edits=[edit])


def test_weights_are_read_only(model):
    for weight in model.weights.values():
        with pytest.raises(ValueError, match="read-only"):
            weight[...] = 0


def test_penalties_that_overflow_are_reported(model):
    with pytest.raises(gf.InputError, match="not finite"):
        model.generate(IDS, repetition_penalty=0.5, edits=[gf.Replace("logits", 3e38)])
