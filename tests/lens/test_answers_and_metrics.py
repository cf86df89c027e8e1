"""Every lens names its target, its metric and its shared options in the same way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf
from glassformer import lens

from ..conftest import load

PROMPT, OTHER, PAIR = "a <b> cd", "a <x> ce", (5, 9)
EDITS = [gf.Zero("blocks.0.attn.z", head=1), gf.Add("blocks.1.resid_pre", 0.25, pos=-1)]


def margin(logits, right, wrong):
    return logits[right] - 2 * logits[wrong]


@pytest.mark.parametrize("answers", [PAIR, ({5, 6}, {9})])
@pytest.mark.parametrize(
    "name", ["logit_difference", "logit", "logprob", "prob", "prob_difference"]
)
def test_a_metric_is_the_same_number_in_every_lens(model, name, answers):
    target = {"answers": answers, "metric": name, "edits": EDITS}
    clean = lens.sweep(model, PROMPT, {"none": []}, **target).clean
    tolerance = 0 if model.backend == "native" else 1e-4
    found = [
        lens.gradients(model, PROMPT, taps="embed", **target).metric,
        np.float32(lens.why(model, PROMPT, parts=4, **target).metric),
        lens.edges(model, PROMPT, OTHER, steps=1, **target).clean,
    ]
    assert_allclose(found, clean, rtol=0, atol=tolerance)
    assert lens.logit_lens(model, PROMPT, **target)[-1, -1] == pytest.approx(clean, abs=1e-4)


def test_a_function_of_the_answers_is_a_metric_too(model):
    clean = lens.sweep(model, PROMPT, {"none": []}, margin, answers=PAIR).clean
    for found in (lens.gradients, lens.why):
        value = found(model, PROMPT, answers=PAIR, metric=margin).metric
        assert value == pytest.approx(clean, abs=1e-4)


def test_attribute_refuses_what_is_no_sum(folder):
    for target in ({"answers": 5, "metric": "prob"}, {"answers": {5, 6}}):
        with pytest.raises(gf.InputError, match="sum of parts"):
            lens.attribute(load(folder), PROMPT, **target)


def test_kl_by_depth_ends_at_zero(folder):
    kl = lens.logit_lens(load(folder), PROMPT, metric="kl").values
    assert (kl[:-1] > 0).all()
    assert_allclose(kl[-1], 0, atol=1e-6)


def test_edges_follow_edits_and_positions(model):
    edges = lens.edges(model, PROMPT, OTHER, PAIR, 1, edits=EDITS)
    assert edges.top(len(edges)).faithfulness == pytest.approx(1, abs=2e-3)
    assert edges.top(0).faithfulness == pytest.approx(0, abs=2e-3)
    assert not np.nan_to_num(edges.scores[:, edges.sources.index("head 0.1")]).any()
    early, late = (
        lens.edges(model, PROMPT, OTHER, PAIR, 1, edits=EDITS, pos=pos)
        for pos in (slice(None, -1), -1)
    )
    assert_allclose(early.scores + late.scores, edges.scores, atol=1e-4)
    assert early.top(len(early)).faithfulness == pytest.approx(1, abs=2e-3)
    with pytest.raises(gf.InputError, match="changes the edges themselves"):
        lens.edges(model, PROMPT, OTHER, PAIR, edits=[gf.Scale("blocks.1.resid_pre", 2)])


def test_pos_chooses_what_is_looked_at(folder):
    model = load(folder)
    whole, part = (lens.gradients(model, PROMPT, answers=5, pos=pos) for pos in (None, [2]))
    assert_array_equal(part["embed"], whole["embed"][[2]])
    assert_array_equal(part["blocks.0.attn.pattern"], whole["blocks.0.attn.pattern"][:, [2]])
    assert {part.pos for part in lens.why(model, PROMPT, baseline="mean", pos=2).parts} == {2}


def test_head_scores_follow_edits(folder):
    blind = gf.Zero("blocks.1.attn.pattern", head=2)
    plain, edited = (lens.head_scores(load(folder), length=8, edits=e) for e in ((), [blind]))
    assert plain[1, 2] > 0 == edited[1, 2]
    assert_array_equal(plain[0], edited[0])


def test_paths_by_position(folder):
    arguments = load(folder), PROMPT, OTHER, PAIR
    assert_array_equal(
        lens.path_patch(*arguments, over="mlp", by="position"),
        lens.path_patch(*arguments, over="mlp", by="position"),
    )
