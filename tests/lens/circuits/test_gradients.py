"""Gradients on every backend: against finite differences, and against torch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf

from ... import tiny
from ...conftest import load, log_softmax, needs_native
from ...sae_reference import FOLDER

IDS = [5, 80, 3, 99, 17, 200, 41, 7]
EDITS = [
    gf.Scale("blocks.0.attn.z", 0.5, head=1, pos=slice(2, None)),
    gf.Zero("blocks.1.attn.pattern", pos=5, key=4),
    gf.Apply(
        "blocks.1.mlp.post", lambda x, pre: x * x.mean() + pre.clip(max=0.5) / 9, reads="mlp.pre"
    ),
    gf.Add("blocks.2.attn.k_input", 0.1 * np.arange(8)[:, None, None] ** 0.5),
]


def slope_along(model, measure, tap, direction, edits=()):
    step = 0.01
    ahead, behind = (
        measure(
            model.logits(IDS, edits=[*edits, gf.Add(tap, sign * step * direction)]).astype(float)
        )
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


def difference(logits):
    return logits[-1, 5] - logits[-1, 9]


def test_the_gradient_at_every_tap_is_the_slope_of_an_edit(any_model):
    edits, random = EDITS[:2], np.random.default_rng(0)
    found = gf.lens.gradients(any_model, IDS, (5, 9), list(any_model.taps), edits=edits)
    assert found.metric == pytest.approx(difference(any_model.logits(IDS, edits=edits)), abs=1e-4)
    for tap, gradient in found.items():
        noise = random.normal(size=gradient.shape)
        direction = noise / np.linalg.norm(noise) + gradient / (np.linalg.norm(gradient) or 1)
        direction *= 0.2 if tap.endswith("scale") else 1
        expected = slope_along(any_model, difference, tap, direction, edits)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=0.02, abs=0.003), tap


@pytest.mark.parametrize("variant", ["gelu", "relu", "swish"])
def test_each_activation(tmp_path, variant):
    model, tap = gf.load(tiny.write(tmp_path, **tiny.VARIANTS[variant])), "blocks.2.mlp.pre"
    gradient = gf.lens.gradients(model, IDS, (5, 9), tap)[tap]
    expected = slope_along(model, difference, tap, gradient)
    assert (gradient**2).sum() == pytest.approx(expected, rel=0.02)


def test_metrics(model):
    reference = model.next(IDS[:3])
    metrics = [
        (5, lambda x: log_softmax(x[-1])[5]),
        ({5, 9}, lambda x: np.logaddexp.reduce(log_softmax(x[-1])[[5, 9]])),
        (({5, 6}, 9), lambda x: np.logaddexp(x[-1, 5], x[-1, 6]) - x[-1, 9]),
        (reference, lambda x: reference.probs @ (np.log(reference.probs) - log_softmax(x[-1]))),
        (lambda x: (x[2:, 7] ** 2).mean(), lambda x: (x[2:, 7] ** 2).mean()),
    ]
    for metric, measure in metrics:
        found = gf.lens.gradients(model, IDS, metric, "embed", edits=EDITS)
        size = np.linalg.norm(found["embed"])
        assert found.metric == pytest.approx(measure(model.logits(IDS, edits=EDITS)), abs=1e-4)
        expected = slope_along(model, measure, "embed", found["embed"] / size / 5, EDITS)
        assert size / 5 == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("error", [True, False])
@pytest.mark.parametrize("name", ["standard", "h.1.mlp"])
def test_through_a_sparse_autoencoder(model, name, error):
    model = model.with_sae(gf.load_sae(FOLDER / name), error, check_fit=False)
    for tap, gradient in gf.lens.gradients(model, IDS, (5, 9), ["embed", *model.saes]).items():
        size = np.linalg.norm(gradient)
        assert size / 5 == pytest.approx(
            slope_along(model, difference, tap, gradient / size / 5), rel=0.03
        )


def rounding_of_a_sum(gradients, tap):
    """At a norm's mean or scale, the gradient is a sum whose terms may all but cancel."""
    norm, _, step = tap.rpartition(".")
    if step not in ("mean", "scale"):
        return 0
    terms = gradients[f"{norm}.normalized"] / gradients.trace[f"{norm}.scale"]
    return 1e-5 * np.abs(terms).sum(-1).max()


@pytest.mark.torch
@pytest.mark.parametrize("backend", [pytest.param("native", marks=needs_native), "numpy"])
def test_every_taps_gradient_is_torchs(family_folder, backend):
    models = [load(family_folder, backend=name) for name in (backend, "torch")]
    ours, theirs = (gf.lens.gradients(m, IDS, 5, list(m.taps), edits=EDITS) for m in models)
    for tap, expected in theirs.items():
        tolerance = max(1e-4 * np.abs(expected).max(), rounding_of_a_sum(theirs, tap))
        assert_allclose(ours[tap], expected, atol=tolerance, err_msg=tap)


@needs_native
@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 0.01), ("int8", 0.2)])
def test_lower_precisions(folder, precision, tolerance):
    exact, rounded = (
        gf.lens.gradients(load(folder, precision=p), IDS, 5, "embed")["embed"]
        for p in ("f32", precision)
    )
    assert np.linalg.norm(rounded - exact) < tolerance * np.linalg.norm(exact)


@needs_native
def test_taking_a_gradient_changes_no_value(family_folder):
    model = load(family_folder)
    plain, found = model.trace(IDS), gf.lens.gradients(model, IDS, 5)
    for tap, value in plain.items():
        assert_array_equal(found.trace[tap], value, err_msg=tap)


def test_attribution_patching_is_close_for_a_small_change(model):
    task = (model, [IDS, IDS[:5]], [gf.Noise("embed", 0.002)], (5, 9))
    exact, estimate = gf.lens.patch(*task), gf.lens.attribution_patch(*task)
    assert_allclose(
        estimate.values, exact.values, atol=0.05 * np.abs(exact.values - exact.corrupt).max()
    )


@pytest.mark.parametrize("function", [np.sort, np.asarray, np.sin, lambda x: x.std()])
def test_what_cannot_be_differentiated_is_refused(folder, function):
    with pytest.raises(gf.InputError, match='backend="torch"'):
        gf.lens.gradients(
            load(folder), IDS, 5, "embed", edits=[gf.Apply("blocks.1.mlp_out", function)]
        )


def test_too_large_a_pass_is_refused_first(folder, monkeypatch):
    monkeypatch.setattr("glassformer.support.machine.available_memory", lambda: 10**6)
    with pytest.raises(gf.InputError, match=r"80 tokens would take \d.* MB"):
        gf.lens.why(load(folder), [5] * 80)
