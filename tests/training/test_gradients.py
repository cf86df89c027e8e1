"""Every weight's gradient, and AdamW, against torch."""

import copy
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.core.config import INGREDIENTS, variant_entries
from glassformer.support.foreign import as_numpy

from .. import reference, tiny
from ..conftest import BACKENDS

TEXTS = [tiny.IDS[:29], tiny.IDS[40:47], tiny.IDS[3:5]]


def gradients(folder, backend, **options):
    student = gf.Trainable(folder, backend=backend)
    if "norm" in student.config.without:  # or the stream grows until rounding decides the result
        for parameter in student.parameters.values():
            (parameter.data if backend == "torch" else parameter)[...] *= 0.3
    student.loss(TEXTS, bos=False, **options).backward()
    return {
        name: np.asarray(p.grad) for name, p in student.parameters.items() if p.grad is not None
    }


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    largest = max(np.abs(grad).max() for grad in expected.values())
    for name, grad in expected.items():
        tolerance = 3e-4 * np.abs(grad).max() + 1e-6 * largest
        assert_allclose(found[name], grad, atol=tolerance, rtol=0, err_msg=name)


@pytest.mark.oracle
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_family_against_transformers(family_folder, backend):
    import torch

    theirs = reference.load(family_folder).requires_grad_()
    for ids in map(torch.tensor, TEXTS):
        loss = torch.nn.functional.cross_entropy(
            theirs(ids[None]).logits[0, :-1], ids[1:], reduction="sum"
        )
        (loss / sum(len(text) - 1 for text in TEXTS)).backward()
    ours = gradients(family_folder, backend)
    expected = {}
    for name, parameter in theirs.named_parameters():
        spellings = (name, name.partition(".")[2], name.replace("lm_head", "embed_out"))
        expected[next(own for own in spellings if own in ours)] = parameter.grad.numpy()
    assert_alike(ours, expected)


@pytest.mark.parametrize("oracle", ["numpy", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize("name", INGREDIENTS)
@pytest.mark.filterwarnings("ignore:Without the mask")
def test_every_variant(family_folder, tmp_path, name, oracle):
    folder = shutil.copytree(family_folder, tmp_path / "variant")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | variant_entries(config["model_type"], [name]))
    )
    assert_alike(gradients(folder, "native"), gradients(folder, oracle))


@pytest.mark.torch
def test_gradients_pass_through_tapped_steps(family_folder):
    edits = [
        gf.Scale("*.attn.pattern", 0.5, head=1),
        gf.Scale("*.ln1.scale", 2),
        gf.Zero("*.q_input", head=0),
    ]
    assert_alike(*(gradients(family_folder, name, edits=edits) for name in ("native", "torch")))


@pytest.mark.torch
@pytest.mark.parametrize("backend", BACKENDS)
def test_adamw_is_torchs(folder, backend):
    import torch

    random, student = np.random.default_rng(0), gf.Trainable(folder, backend=backend)
    starts = [random.standard_normal(shape, np.float32) for shape in ((7, 9), (5,))]
    ours, theirs = (
        list(map(student.parameter, starts)),
        [torch.tensor(x, requires_grad=True) for x in starts],
    )
    optimizer = gf.AdamW(ours, 0.1, weight_decay=0.3, clip=9)
    groups = [
        {"params": theirs[:1], "weight_decay": 0.3},
        {"params": theirs[1:], "weight_decay": 0},
    ]
    peer = torch.optim.AdamW(groups, 0.1, betas=(0.9, 0.99))
    for _ in range(8):
        for parameters in (ours, theirs):
            sum((p * p * p).sum() for p in parameters).backward()
        assert optimizer.step() == pytest.approx(
            float(torch.nn.utils.clip_grad_norm_(theirs, 9)), rel=1e-4
        )
        peer.step()
        peer.zero_grad()
    for own, other in zip(ours, theirs, strict=True):
        assert_allclose(as_numpy(own), as_numpy(other), atol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_edits_numbers_are_learned_and_then_used_as_they_are(folder, backend):
    student = gf.Trainable(folder, backend=backend, frozen=True)
    vector, factor = student.parameter(np.zeros(student.config.d_model)), student.parameter(1.0)
    edits = [gf.Add("blocks.1.resid_pre", vector), gf.Scale("blocks.0.mlp_out", factor)]
    optimizer, before = gf.AdamW([vector, factor], 0.05), student.loss(TEXTS[1:2]).item()
    for _ in range(20):
        student.loss(TEXTS[1:2], edits=edits).backward()
        optimizer.step()
    after = student.loss(TEXTS[1:2], edits=edits).item()
    assert (after < before - 0.3, factor.item() != 1) == (True, True)
    assert -gf.load(folder).score(TEXTS[1], edits=edits).logprobs.mean() == pytest.approx(
        after, abs=1e-4
    )


def test_a_step_by_hand_and_mistakes(folder):
    student = gf.Trainable(folder, backend="numpy")
    with pytest.raises(gf.InputError, match="Call backward"):
        gf.AdamW(student.parameters).step()
    before = student.loss(TEXTS)
    before.backward()
    for parameter in student.parameters.values():
        parameter -= 0.01 * parameter.grad
    assert student.loss(TEXTS).item() < before.item()
    (student.loss(TEXTS) * np.inf).backward()
    with pytest.raises(gf.GlassformerError, match="NaN or infinite"):
        gf.AdamW(student.parameters).step()
    assert np.isfinite(student.loss(TEXTS).item())


def test_a_copy_learns_apart(folder):
    student = gf.Trainable(folder, backend="native")
    before = student.loss(TEXTS).item()
    twin = copy.deepcopy(student)
    twin.loss(TEXTS).backward()
    gf.AdamW(twin.parameters).step()
    assert twin.loss(TEXTS).item() < student.loss(TEXTS).item() == before
