"""Marks, edits for each prompt, and sweeps: each against plain edited runs."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf

from ...conftest import load, log_softmax, needs_native

TEXTS = ["1 2 3 2 4", "56 2 2", "7 8 9 0 2 1 2"]
OTHERS = ["9 2 3 7 4", "50 3 2", "7 1 9 0 5 1 2"]
PROMPTS = gf.Prompts(TEXTS, marks={"S": gf.Substring("2", 0), "END": -1, "TWO": [[0, 1]] * 3})
S = [2, 3, 8]
Z, STREAM, PATTERN = "blocks.1.attn.z", "blocks.1.resid_pre", "blocks.1.attn.pattern"
A, B = 64, 65


def difference(model, prompt, edits=()):
    logits = model.logits(prompt, edits=edits)[-1]
    return logits[A] - logits[B]


def test_marks_stand_for_positions(model):
    edits = [gf.Zero(Z, pos="S"), gf.Scale(PATTERN, 2, pos="END", key=["S", "TWO"])]
    results = zip(
        model.next_many(PROMPTS, edits=edits, bos=True),
        model.score_many(PROMPTS, edits=edits, bos=True),
        model.generate_many(PROMPTS, edits=edits, bos=True, max_tokens=3, temperature=0),
        strict=True,
    )
    for text, s, (distribution, scores, completion) in zip(TEXTS, S, results, strict=True):
        plain = [gf.Zero(Z, pos=s + 1), gf.Scale(PATTERN, 2, pos=-1, key=[s + 1, 0, 1])]
        options = {"edits": plain, "bos": True}
        assert_allclose(distribution.probs, model.next(text, **options).probs, atol=1e-5)
        assert_allclose(scores.logprobs, model.score(text, **options).logprobs, atol=1e-4)
        assert completion.ids == model.generate(text, max_tokens=3, temperature=0, **options).ids


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"S": "2"}, "Prompt 0: '2' occurs 2 times"),
        ({"S": "x"}, "does not occur"),
        ({"S": [1, 2]}, "has 2 values, and there are 3"),
        ({"S": 7}, "Prompt 1: The mark 'S' must be"),
        ({"T": 1}, "'S' is no position and no mark: this prompt has only 'T'"),
    ],
)
def test_marks_that_cannot_be_placed(folder, marks, message):
    with pytest.raises(gf.InputError, match=message):
        load(folder).next_many(gf.Prompts(TEXTS, marks), edits=[gf.Zero(Z, pos="S")])


def test_samples_of_one_prompt_keep_their_own_edits(model):
    def edits(index):
        return [gf.Add("logits", 99 * (np.arange(model.config.vocab_size) == A + index))]

    completions = model.generate_many(["x", "x"], edits=edits, max_tokens=1)
    assert [completion.ids for completion in completions] == [[A], [B]]


@pytest.mark.parametrize("rows", [3, 1024])
def test_a_trace_of_some_positions(model, rows, monkeypatch, tmp_path):
    monkeypatch.setattr("glassformer.engine.running.batching.ROWS_PER_PASS", rows)
    whole = model.trace(TEXTS[2])
    part = model.trace_many(PROMPTS, pos=["END", "S", 1], key="TWO")[2]
    part.save(tmp_path / "trace")
    part = gf.Trace.load(tmp_path / "trace")
    assert (part.positions, part.key_positions) == ([12, 8, 1], [0, 1])
    assert_allclose(part[Z], whole[Z][[12, 8, 1]], atol=1e-5)
    assert_allclose(part[PATTERN], whole[PATTERN][:, [12, 8, 1], :2], atol=1e-5)
    assert_allclose(part.logits, whole.logits[[12, 8, 1]], atol=1e-4)


def test_keys_are_selected_as_numpy_would(model):
    before = model.trace(TEXTS[0], PATTERN)[PATTERN]
    edit = gf.Replace(PATTERN, [0.25, 0.5], head=1, pos=6, key=[4, 2])
    before[1, 6, [4, 2]] = 0.25, 0.5
    assert_array_equal(model.trace(TEXTS[0], PATTERN, edits=[edit])[PATTERN], before)


def test_noise_depends_only_on_the_seed_and_the_place(model):
    def added(**options):
        edit = gf.Edit.from_json(gf.Noise("embed", 2, **options).to_json())
        return (
            model.trace("b" * 70, "embed", edits=[edit])["embed"] - model.trace("b" * 70)["embed"]
        )

    assert added().std() == pytest.approx(2, rel=0.05)
    assert_array_equal(added(pos=5)[5], added()[5])
    assert np.abs(added(seed=1) - added()).min() > 0


POSITIONS = st.sampled_from([None, 0, 3, -1, "S", ["END", "S"], slice("S", None), slice(1, 3)])
TAPS = [
    "embed",
    "blocks.0.attn.k",
    Z,
    PATTERN,
    STREAM,
    "blocks.2.mlp.post",
    "*.mlp_out",
    "ln_final.out",
    "logits",
]


def mixing(x, *reads):
    return x - x.mean() + sum(read.mean() for read in reads)


EDITS = st.one_of(
    st.builds(gf.Scale, st.sampled_from(TAPS), st.just(0.5), pos=POSITIONS),
    st.builds(gf.Apply, st.sampled_from(TAPS), st.just(mixing), pos=POSITIONS),
    st.builds(gf.Noise, st.sampled_from(["embed", Z]), st.just(1), pos=POSITIONS),
    st.builds(gf.Zero, st.just(PATTERN), pos=POSITIONS, key=POSITIONS),
    st.builds(
        gf.Apply,
        st.just(PATTERN),
        st.just(mixing),
        pos=POSITIONS,
        reads=st.sampled_from(["attn.k", "blocks.0.mlp_out"]),
    ),
)


@needs_native
@given(st.lists(st.lists(EDITS, max_size=2), min_size=1, max_size=4), st.lists(EDITS, max_size=1))
def test_each_cell_equals_a_plain_edited_run(family_folder, cells, background):
    model = load(family_folder)
    swept = gf.lens.sweep(model, PROMPTS, dict(enumerate(cells)), answers=(A, B), edits=background)
    plain = [[difference(model, p, [*background, *cell]) for cell in cells] for p in PROMPTS]
    assert_array_equal(swept.per_prompt, np.float32(plain))


def test_metrics(model, monkeypatch):
    monkeypatch.setattr("glassformer.engine.running.batching.ROWS_PER_PASS", 32)
    cells = {"off": lambda index: [gf.Zero(Z, head=index)]}
    edited = np.array([model.logits(t, edits=cells["off"](i))[-1] for i, t in enumerate(TEXTS)])
    before, after = (
        log_softmax(x) for x in (np.array([model.logits(t)[-1] for t in TEXTS]), edited)
    )
    right, wrong = np.exp(after[:, [1, 2]]).sum(-1), np.exp(after[:, 3:6]).sum(-1)
    expected = {
        "logit_difference": np.log(right / wrong),
        "prob_difference": right - wrong,
        "logprob": np.log(right),
        "kl": (np.exp(before) * (before - after)).sum(-1),
        (lambda logits, index: logits[index]): edited.diagonal(),
        (lambda logits, right, wrong, index: logits[wrong[index]]): edited[:, 3:].diagonal(),
    }
    for metric, values in expected.items():
        swept = gf.lens.sweep(model, TEXTS, cells, metric, answers=({1, 2}, range(3, 6)))
        assert_allclose(swept.per_prompt[:, 0], values, atol=1e-4)
        assert swept["off"] == pytest.approx(values.mean(), abs=1e-4)
        assert swept.standard_error[0] == pytest.approx(values.std(ddof=1) / 3**0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("over", "options", "cell", "selectors"),
    [
        ("attn.q", {"by": "head", "pos": "END"}, (1, 2), {"head": 2, "pos": "END"}),
        ("attn.pattern", {"by": "head"}, (1, 2), {"head": 2}),
        ("blocks.1.mlp.post", {"by": "neuron"}, (0, 7), {"neuron": 7}),
        ("resid_pre", {"by": "mark"}, (1, 2), {"pos": "TWO"}),
    ],
)
def test_patching_any_tap(model, over, options, cell, selectors):
    background, tap = (
        [gf.Scale("blocks.0.mlp_out", 2)],
        "blocks.1." + over.removeprefix("blocks.1."),
    )
    swept = gf.lens.patch(
        model, PROMPTS, OTHERS, (A, B), over, direction="noise", edits=background, **options
    )
    for prompt, other, values in zip(PROMPTS, OTHERS, swept.per_prompt, strict=True):
        patch = gf.Replace(tap, model.trace(other, tap, edits=background)[tap], **selectors)
        assert values[cell] == pytest.approx(
            difference(model, prompt, [*background, patch]), abs=1e-4
        )


def test_corruption_by_noise_and_by_means(model):
    noise = gf.Noise("embed", 1, pos="S")
    swept = gf.lens.patch(model, PROMPTS, [noise], (A, B))
    restored = gf.Replace(Z, model.trace(TEXTS[0], Z)[Z], head=2)
    expected = difference(model, PROMPTS[0], [noise, restored])
    assert swept.per_prompt[0, 1, 2] == pytest.approx(expected, abs=1e-4)

    texts = [*TEXTS, *OTHERS]
    means = gf.lens.means(model, texts, "*.z")
    assert_allclose(means[1][Z], sum(model.trace(t, Z)[Z] for t in texts[1::3]) / 2, atol=1e-5)
    swept = gf.lens.patch(model, texts, means, (A, B), direction="noise")
    expected = difference(model, texts[4], [gf.Replace(Z, means[4][Z], head=2)])
    assert swept.per_prompt[4, 1, 2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("over", "sender", "head"), [("heads", Z, 2), ("mlp", "blocks.1.mlp_out", None)]
)
def test_a_path_that_ends_at_an_mlp(model, over, sender, head):
    clean, corrupt = model.trace(TEXTS[0]), model.trace(OTHERS[0])
    swept = gf.lens.path_patch(model, TEXTS[0], OTHERS[0], (A, B), [(2, "mlp")], over=over)
    frozen, receiver = "blocks.2.attn.z", "blocks.2.ln2.out"
    sent = [gf.Replace(sender, clean[sender], head=head), gf.Replace(frozen, corrupt[frozen])]
    arrived = model.trace(OTHERS[0], receiver, edits=sent)[receiver]
    expected = difference(model, OTHERS[0], [gf.Replace(receiver, arrived)])
    assert swept[1 if head is None else (1, head)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_results_as_frames(folder, library):
    model = load(folder)
    swept = gf.lens.patch(model, TEXTS, OTHERS, (A, B))
    frame = swept.to_frame(library, per_prompt=True)
    assert list(frame.columns) == ["prompt", "layer", "head", "value"]
    assert [frame[name][14] for name in frame.columns] == [1, 1, 2, swept.per_prompt[1, 1, 2]]
    lengths = [
        (swept, 9),
        (gf.lens.logit_lens(model, "abc"), 12),
        (gf.lens.attention(model, "abc", 0, 0), 9),
        (gf.lens.attention(model, "abc", 0), 27),
        (gf.lens.attribute(model, "abc", A, by="layer"), 10),
        (model.score("abc"), 3),
        (model.next("abc", top_k=4), 4),
        (gf.surprisal(model, "a b"), 2),
        (gf.cloze(model, "a", top=2), 2),
    ]
    assert [len(result.to_frame(library)) for result, _ in lengths] == [n for _, n in lengths]


def test_notebook_displays_keep_text_as_text(folder):
    model = load(folder)
    for shown in (gf.show(["<b>", "x"], [1, -2]), gf.lens.attention(model, "<b>", 0)):
        assert "&lt;" in shown._repr_html_()
        assert "http" not in shown._repr_html_()
    with pytest.raises(gf.InputError, match="each of the 2 tokens"):
        gf.show(["a", "b"], [1])


def test_the_spellings_of_transformer_lens_4(any_model):
    trace, is_gated = any_model.trace("abc"), any_model.config.gated
    same = {"hook_in": "resid_pre", "attn.o.hook_in": "attn.z", "ln1.hook_in": "resid_pre"}
    same["mlp.in.hook_out"] = "mlp.pre_linear" if is_gated else "mlp.pre"
    for theirs, ours in same.items():
        assert trace[f"blocks.1.{theirs}"] is trace[f"blocks.1.{ours}"]
    assert list(any_model.trace("a", "blocks.*.hook_out")) == [
        f"blocks.{n}.resid_post" for n in range(3)
    ]
    with pytest.raises(gf.InputError, match="reaches everything"):
        any_model.next("a", edits=[gf.Zero("blocks.1.attn.q.hook_in")])
