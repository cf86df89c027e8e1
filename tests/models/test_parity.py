"""The model against transformers: recorded answers by default, and live with `-m oracle`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf

from .. import reference, tiny
from ..conftest import BACKENDS, load, log_softmax, needs_native


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_each_config_option(tmp_path, variant, backend):
    model = gf.load(tiny.write(tmp_path, **tiny.VARIANTS[variant]), backend=backend)
    logprobs = log_softmax(model.logits(tiny.IDS))[reference.TINY_ROWS]
    assert_allclose(logprobs, reference.recorded("tiny")[variant], atol=2e-4, rtol=0)


def test_ignoring_an_option_would_be_noticed():
    answers = reference.recorded("tiny")
    for variant in tiny.VARIANTS.keys() - {"base", "gelu_fast", "gelu_pytorch_tanh", "upcast"}:
        base = "base" if variant.endswith("base") else " ".join([*variant.split()[:-1], "base"])
        assert np.abs(answers[variant][:, : tiny.VOCAB] - answers[base]).max() > 2 * 2e-4


def test_every_tap_of_every_family(any_model):
    expected = reference.recorded(f"taps-{any_model.config.family}")
    trace = any_model.trace(tiny.IDS[: reference.TAP_LENGTH], ["*", "*.result"])
    assert trace.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(trace[name], value, atol=2e-5, rtol=0, err_msg=name, strict=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", reference.REAL_MODELS)
@pytest.mark.slow
def test_real_checkpoints(name, backend):
    model, expected = (
        gf.load(reference.REAL_MODELS[name], backend=backend),
        reference.recorded(name),
    )
    assert_allclose(model.score(reference.LONG_IDS).logprobs, expected["scores"], atol=5e-3, rtol=0)
    completion = model.generate(reference.PROMPT, temperature=0, ignore_eos=True)
    assert completion.ids == expected["greedy"].tolist()


def test_the_probabilities_of_the_tour(gpt2):
    top = gpt2.next("Canadians are friendly and").top(5)
    assert [c.text for c in top] == [
        " friendly",
        " welcoming",
        " supportive",
        " have",
        " respectful",
    ]
    assert_allclose([c.prob for c in top], [0.05624, 0.05583, 0.03020, 0.02524, 0.02155], atol=1e-5)


@pytest.mark.slow
@needs_native
@pytest.mark.parametrize(("precision", "kl", "top_1"), [("f16", 1e-4, 0.99), ("int8", 7e-4, 0.97)])
def test_lower_precisions_stay_faithful(gpt2, data, precision, kl, top_1):
    text = data("wikitext2-test.txt").read_text(encoding="utf-8")[:6000]
    ids = gpt2.tokenizer.encode(text)[:1024]
    exact = log_softmax(gpt2.logits(ids))
    rounded = log_softmax(load("gpt2", precision=precision).logits(ids))
    assert 0 < (np.exp(exact) * (exact - rounded)).sum(-1).mean() <= kl
    assert (exact.argmax(-1) == rounded.argmax(-1)).mean() >= top_1


@pytest.mark.slow
@needs_native
def test_byte_inputs_stay_faithful(gpt2, data, monkeypatch):
    from glassformer.backends._kernels import instruction_sets

    sets = [name for name in instruction_sets() if "_" in name]
    if not sets:
        pytest.skip("this processor cannot multiply bytes")
    ids = gpt2.tokenizer.encode(data("wikitext2-test.txt").read_text(encoding="utf-8")[:3000])[:512]
    exact = log_softmax(gpt2.logits(ids))
    monkeypatch.setenv("GLASSFORMER_ISA", sets[0])
    rounded = log_softmax(gf.load("gpt2", precision="int8").logits(ids))
    assert 0 < (np.exp(exact) * (exact - rounded)).sum(-1).mean() <= 7e-4


@pytest.mark.oracle
@pytest.mark.parametrize("name", reference.REAL_MODELS.values())
def test_live_over_the_whole_vocabulary(name, data):
    oracle, models = reference.load(name), [gf.load(name, backend=b) for b in ("native", "numpy")]
    ids = models[0].tokenizer.encode(data("wikitext2-test.txt").read_text(encoding="utf-8")[:6000])
    for length in (1, 2, 17, 100, 513, 1024):
        expected = reference.logprobs(oracle, ids[:length])
        for model in models:
            error = np.abs(log_softmax(model.logits(ids[:length])) - expected).max()
            print(name, model.backend, length, f"{error:.1e}")
            assert error <= 5e-3
    for length in (1, 100):
        expected = reference.greedy(oracle, ids[:length], 64).tolist()
        for model in models:
            options = {"max_tokens": 64, "temperature": 0, "ignore_eos": True}
            assert model.generate(ids[:length], **options).ids == expected


@pytest.mark.oracle
def test_live_every_tap_of_gpt2(gpt2):
    ids = gpt2.tokenizer.encode("When John and Mary went to the shops, John gave the bag to")
    expected, trace = (
        reference.taps(reference.load("gpt2"), ids),
        gpt2.trace(ids, ["*", "*.result"]),
    )
    assert trace.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(trace[name], value, atol=1e-3, rtol=1e-4, err_msg=name, strict=True)


@pytest.mark.oracle
def test_live_recordings_are_current(tmp_path):
    for name, changes in tiny.VARIANTS.items():
        oracle = reference.load(tiny.write(tmp_path / name, **changes))
        live = reference.logprobs(oracle, tiny.IDS)[reference.TINY_ROWS]
        assert_allclose(live, reference.recorded("tiny")[name], atol=1e-4, rtol=0)


@pytest.mark.oracle
def test_live_every_tap_of_a_post_norm_opt(tmp_path):
    folder, ids = tiny.write(tmp_path, **tiny.VARIANTS["opt projected"]), tiny.IDS[:9]
    expected = reference.taps(reference.load(folder), ids)
    trace = gf.load(folder).trace(ids, ["*", "*.result"])
    assert trace.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(trace[name], value, atol=5e-5, rtol=0, err_msg=name, strict=True)
