import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from examples.ioi_circuit import ANSWERS, CLEAN, CORRUPT

from ...conftest import log_softmax, needs_native

CLEANS = [[5, 6, 7, 8, 9, 10], [1, 2, 3, 4, 5, 6], [9, 8, 7, 6, 5, 4]]
CORRUPTS = [[5, 6, 70, 8, 9, 10], [0, 2, 3, 4, 5, 6], [9, 8, 7, 6, 5, 40]]
PAIRS = [(11, 12), (200, 11), (3, 4)]
TASK = (CLEANS, CORRUPTS, PAIRS)


def plainly(model, edits_for, cleans=CLEANS, corrupts=CORRUPTS, pairs=PAIRS):
    """A cell by its definition: one whole edited run for each prompt."""
    values = []
    for clean, corrupt, (right, wrong) in zip(cleans, corrupts, pairs, strict=True):
        edits = edits_for(model.trace(clean), model.trace(corrupt))
        logits = model.logits(corrupt, edits=edits)[-1]
        values.append(logits[right] - logits[wrong])
    return np.mean(values)


def assert_same(model, first, second):
    assert_allclose(first, second, rtol=0, atol=0 if model.backend == "native" else 1e-4)


@pytest.mark.parametrize(
    ("over", "tap", "selector"),
    [
        ("heads", "attn.z", "head"),
        ("residual", "resid_pre", "pos"),
        ("mlp", "mlp_out", None),
        ("mlp", "mlp_out", "pos"),
        ("attention", "attn_out", None),
    ],
)
def test_a_sweep_is_one_plain_edited_run_a_cell(model, over, tap, selector):
    sweep = gf.lens.patch(model, *TASK, over=over, by="position" if selector == "pos" else None)
    assert np.shape(sweep) == {"head": (3, 3), "pos": (3, 6), None: (3,)}[selector]
    for (layer, *column), value in np.ndenumerate(sweep):
        name, selection = f"blocks.{layer}.{tap}", {selector: column[0]} if selector else {}
        edit = lambda clean, _, n=name, s=selection: [gf.Replace(n, clean[n], **s)]  # noqa: E731
        assert_same(model, value, plainly(model, edit))
    assert_same(model, sweep.corrupt, plainly(model, lambda *_: []))
    assert_same(model, sweep.clean, plainly(model, lambda *_: [], corrupts=CLEANS))


def test_the_options(model):
    sweep, noised = gf.lens.patch(model, *TASK), gf.lens.patch(model, *TASK, direction="noise")
    assert_same(model, noised, gf.lens.patch(model, CORRUPTS, CLEANS, PAIRS))
    assert (noised.clean, noised.corrupt) == (sweep.clean, sweep.corrupt)
    scaled = (np.asarray(sweep) - sweep.corrupt) / (sweep.clean - sweep.corrupt)
    assert_allclose(gf.lens.patch(model, *TASK, normalize=True), scaled, atol=1e-6)
    own = gf.lens.patch(model, *TASK, metric=lambda logits, right, _: log_softmax(logits)[right])
    assert_allclose(own, gf.lens.patch(model, *TASK, metric="logprob"), atol=1e-5)
    single = gf.lens.patch(model, "abc", "axc", ("d", "e"))
    assert_same(model, single, gf.lens.patch(model, ["abc"], ["axc"], [("d", "e")]))


def test_progress_is_shown_on_request(model, capsys):
    gf.lens.patch(model, *TASK)
    assert not capsys.readouterr().err
    gf.lens.patch(model, *TASK, progress=True)
    assert "Patching each head" in capsys.readouterr().err


@pytest.mark.parametrize("through_mlps", [True, False])
@pytest.mark.parametrize("into", [None, "q", "k", "v"])
def test_path_patching_follows_its_definition(model, into, through_mlps):
    receivers = [(2, 0), (2, 2), (1, 1)]
    to = {"to": receivers, "into": into} if into else {}
    sweep = gf.lens.path_patch(model, *TASK, through_mlps=through_mlps, **to)
    for (layer, head), value in np.ndenumerate(sweep):

        def edits_for(clean, corrupt, sender=f"blocks.{layer}.attn.z", head=head):
            frozen = (".z",) if through_mlps else (".z", ".mlp_out")
            edits = [gf.Replace(name, corrupt[name]) for name in corrupt if name.endswith(frozen)]
            edits.append(gf.Replace(sender, clean[sender], head=head))
            if not into:
                return edits
            arrived = model.trace(corrupt.ids, edits=edits)
            names = [(f"blocks.{n}.attn.{into}", h) for n, h in receivers]
            return [gf.Replace(name, arrived[name], head=h) for name, h in names]

        assert value == pytest.approx(plainly(model, edits_for), abs=1e-4)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ((["a b"], ["a b c"], [(" a", " b")]), {}, r"has 2 tokens.*has 3.*'a\| b' against"),
        (
            (["a"], ["b"], [(" Glassformer", " b")]),
            {"metric": "logit"},
            r"is 2 tokens \(' Glass', 'former'\)",
        ),
        ((["a", "b"], ["b"], [(" a", " b")]), {}, "2 clean prompts, 1 corrupt"),
        ((["a"], ["b"], [" a"]), {}, "Answers are pairs"),
        ((["a"], ["b"], [(" a", " b")]), {"over": "neurons"}, "'heads', 'attention'"),
        ((["a", "a b"], ["b", "b b"], [(" a", " b")] * 2), {"over": "residual"}, "one length"),
        ((["a"], ["a"], [(" a", " b")]), {"normalize": True}, "score the same"),
    ],
)
def test_mistakes(gpt2, task, options, message):
    with pytest.raises(gf.InputError, match=message):
        gf.lens.patch(gpt2, *task, **options)


@needs_native
@pytest.mark.slow
def test_the_indirect_object_circuit(gpt2):
    sweep = gf.lens.patch(gpt2, CLEAN, CORRUPT, ANSWERS, bos=True)
    assert_allclose([sweep.clean, sweep.corrupt], [3.552, -3.552], atol=1e-3)
    assert_allclose(sweep.top(3), [(10, 7, -6.961), (5, 5, -1.112), (8, 6, -1.289)], atol=1e-3)
    paths = np.asarray(gf.lens.path_patch(gpt2, CLEAN, CORRUPT, ANSWERS, bos=True))
    assert [divmod(i, 12) for i in np.argsort(-paths, axis=None)[:3]] == [(9, 9), (9, 6), (10, 0)]


@needs_native
@pytest.mark.slow
def test_all_144_cells_of_gpt2_equal_plain_runs(gpt2):
    sweep = gf.lens.patch(gpt2, CLEAN[0], CORRUPT[0], ANSWERS[0], bos=True)
    clean = gpt2.trace(CLEAN[0], "*.z", bos=True)
    right, wrong = (gpt2.tokenizer.encode(answer)[0] for answer in ANSWERS[0])
    for (layer, head), value in np.ndenumerate(sweep):
        edit = gf.Replace(tap := f"blocks.{layer}.attn.z", clean[tap], head=head)
        logits = gpt2.logits(CORRUPT[0], bos=True, edits=[edit])[-1]
        assert value == logits[right] - logits[wrong]


def test_an_answer_without_its_space_is_refused(gpt2):
    with pytest.raises(gf.InputError, match="'respectful' lacks its space"):
        gf.lens.patch(gpt2, "Be kind and", "Be rude and", answers=("respectful", " b"), over="mlp")
