"""Attribution, means, marks, paths and head scores at a mask, and on both stacks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf

BLANK, OTHER_BLANK = "a b ___ d e", "a x ___ d e"
PAIR, OTHER_PAIR = gf.Seq2Seq("a6t", "n u"), gf.Seq2Seq("a:t", "n u")


def difference(model, prompt, edits=()):
    logprobs = np.log(model.next(prompt, edits=edits).probs)
    return logprobs[5] - logprobs[9]


@pytest.mark.parametrize("answers", [5, (5, 9)])
@pytest.mark.parametrize("by", ["layer", "head", "neuron"])
def test_attribution_sums_at_a_mask(masked, answers, by):
    found = gf.lens.attribute(masked, BLANK, answers, by=by)
    assert found.values.sum() == pytest.approx(found.logit, abs=1e-3)
    if answers != 5:
        assert found.logit == pytest.approx(difference(masked, BLANK), abs=1e-4)


@pytest.mark.parametrize("answers", [5, (5, 9)])
@pytest.mark.parametrize("of", ["target", "source"])
def test_attribution_sums_on_both_stacks(seq2seq, answers, of):
    found = gf.lens.attribute(seq2seq, PAIR, answers, of=of)
    assert found.values.sum() == pytest.approx(found.logit, abs=1e-3, rel=1e-4)
    assert ("encoder head 0.1" in found.labels) == (of == "source")
    assert ("cross head 0.1" in found.labels) == (of == "target")


def test_an_encoder_heads_part_is_its_direct_path(seq2seq):
    trace, found = seq2seq.trace(PAIR), gf.lens.attribute(seq2seq, PAIR, (5, 9), of="source")
    ends = ("scale", "cross_attn.pattern", "mlp_out", ".attn_out")
    held = [gf.Replace(t, x) for t, x in trace.items() if t.endswith(ends)]
    held = [edit for edit in held if edit.tap != "encoder.blocks.0.attn_out"]
    without = difference(seq2seq, PAIR, [*held, gf.Zero("encoder.blocks.0.attn.z", head=1)])
    assert found.heads[0, 1] == pytest.approx(found.logit - without, abs=1e-3)


def test_marks_and_means_on_both_sides(seq2seq):
    prompts = gf.Prompts([PAIR, gf.Seq2Seq("at6", "a u n")], {"word": "6", "end": "u"})
    tap = "encoder.blocks.1.resid_post"
    rows = [seq2seq.trace(prompt, tap, pos="word")[tap] for prompt in prompts]
    first = seq2seq.trace(PAIR, tap)
    assert_allclose(rows[0][0], first[tap][[t.strip() for t in first.source_tokens].index("6")])
    means = gf.lens.means(seq2seq, prompts, tap, pos="word")
    assert_allclose(means[0][tap], np.mean(rows, 0), atol=1e-5)

    patched = gf.lens.patch(seq2seq, prompts[:1], [OTHER_PAIR], (5, 9), tap, by="mark")
    edit = gf.Replace(tap, rows[0], pos="word")
    (other,) = gf.Prompts([OTHER_PAIR], {"word": ":"})
    assert patched.columns == ["word"]
    assert patched[0, 0] == pytest.approx(difference(seq2seq, other, [edit]), abs=1e-4)
    for wrong in (gf.Zero("embed", pos="word"), gf.Zero("*embed", pos="end")):
        with pytest.raises(gf.InputError, match="A mark in a source"):
            seq2seq.next(prompts[0], edits=[wrong])
    with pytest.raises(gf.InputError, match="both the source and the target"):
        seq2seq.next(gf.Prompts([gf.Seq2Seq("a t", "t")], {"it": "t"})[0])


def test_means_at_a_mask(masked):
    tap, texts = "blocks.1.attn.z", [BLANK, "x y z ___ e"]
    rows = [masked.trace(text, tap, pos="MASK")[tap] for text in texts]
    assert_allclose(
        gf.lens.means(masked, texts, tap, pos="MASK")[0][tap], np.mean(rows, 0), atol=1e-5
    )


def test_what_would_measure_nothing_is_refused(masked, seq2seq):
    with pytest.raises(gf.InputError, match="predicts at its mask"):
        gf.lens.means(masked, [BLANK, OTHER_BLANK], "*.attn.z", pos=-1)
    with pytest.raises(gf.InputError, match="predicts at its mask"):
        gf.lens.attribute(masked, BLANK, 5, pos=-1)
    means = gf.lens.means(seq2seq, [PAIR, OTHER_PAIR], "*.attn.z")
    with pytest.raises(gf.InputError, match=r"no mean of blocks\.0\.cross_attn"):
        gf.lens.patch(seq2seq, [PAIR, OTHER_PAIR], means, (5, 9), direction="noise")


def sent(model, clean, corrupt, sender):
    """Edits that patch head 1 of the sender, with every later head frozen."""
    own, donor = model.trace(corrupt, "*attn.z"), model.trace(clean, sender)
    later = list(own)[list(own).index(sender) + 1 :]
    return [gf.Replace(sender, donor[sender], head=1), *(gf.Replace(t, own[t]) for t in later)]


def received(model, corrupt, edits, tap, **selection):
    value = model.trace(corrupt, tap, edits=edits)[tap]
    return difference(model, corrupt, [gf.Replace(tap, value, **selection)])


def test_paths_at_a_mask(masked):
    arguments, edits = (
        (masked, BLANK, OTHER_BLANK, (5, 9)),
        sent(masked, BLANK, OTHER_BLANK, "blocks.0.attn.z"),
    )
    assert gf.lens.path_patch(*arguments)[0, 1] == pytest.approx(
        difference(masked, OTHER_BLANK, edits), abs=1e-4
    )
    assert gf.lens.path_patch(*arguments, to=[(1, 0)], into="k")[0, 1] == pytest.approx(
        received(masked, OTHER_BLANK, edits, "blocks.1.attn.k", head=0), abs=1e-4
    )
    assert gf.lens.path_patch(*arguments, to=[(1, "mlp")])[0, 1] == pytest.approx(
        received(masked, OTHER_BLANK, edits, "blocks.1.mlp.post"), abs=1e-4
    )


@pytest.mark.parametrize(
    ("sender", "to", "tap"),
    [
        ("encoder.blocks.0.attn.z", ("cross", 1, 0), "blocks.1.cross_attn.v"),
        ("encoder.blocks.0.attn.z", ("encoder", 1, 0), "encoder.blocks.1.attn.v"),
        ("blocks.0.cross_attn.z", (1, 0), "blocks.1.attn.v"),
    ],
)
def test_paths_on_both_stacks(seq2seq, sender, to, tap):
    paths = gf.lens.path_patch(seq2seq, PAIR, OTHER_PAIR, (5, 9), to=[to], into="v")
    expected = received(seq2seq, OTHER_PAIR, sent(seq2seq, PAIR, OTHER_PAIR, sender), tap, head=0)
    assert paths[paths.rows.index(sender), 1] == pytest.approx(expected, abs=1e-4)
    assert abs(expected - paths.corrupt) > 1e-5


def test_head_scores_count_from_the_right_places(masked, seq2seq):
    def shifted(by):
        return lambda x: np.broadcast_to(np.eye(*x.shape[1:], by, np.float32), x.shape).copy()

    def scores(model, tap, by, kind, **options):
        edits = [gf.Apply(f"{tap}.pattern", shifted(by))]
        return (
            gf.lens.head_scores(model, kind, length=6, edits=edits, **options).values[:, 0].tolist()
        )

    assert scores(masked, "blocks.1.attn", -5, "induction")[1] == 1
    assert scores(seq2seq, "encoder.blocks.1.attn", -6, "duplicate_token", stack="encoder")[1] == 1
    assert scores(seq2seq, "blocks.1.attn", -1, "previous_token")[1] == 1
    trace = seq2seq.trace(gf.Seq2Seq([7, 8], [7, 8]), "embed")
    offset = trace.source_ids.index(8) - trace.ids.index(7)
    assert scores(seq2seq, "blocks.1.cross_attn", offset, "induction", stack="cross")[1] == 1


def test_a_masked_models_one_stack_may_be_called_its_encoder(masked):
    named = gf.lens.attention(masked, BLANK, 1, kind="encoder")
    assert repr(named) == repr(gf.lens.attention(masked, BLANK, 1))
    scores = gf.lens.head_scores(masked, length=6, stack="encoder")
    assert_allclose(scores.values, gf.lens.head_scores(masked, length=6).values)


def test_a_title_names_an_encoders_mlp(seq2seq):
    swept = gf.lens.path_patch(seq2seq, PAIR, OTHER_PAIR, (5, 9), to=[("encoder", 1, "mlp")])
    assert swept.title.endswith("to the MLP of encoder block 1")
