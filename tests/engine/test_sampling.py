import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.backends import open_backend
from glassformer.engine.decoding.sampling import Sampler, Sampling

from ..tiny import noise

HALVES = np.log(np.array([0.5, 0.25, 0.125, 0.125], np.float32))


def probabilities(logits=HALVES, seen=(0,), **settings):
    return Sampling(**settings).probabilities(logits, seen, open_backend("numpy"))


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [4, 2, 1, 1]),
        ({"top_p": 0.75}, [2, 1, 0, 0]),
        ({"top_p": 0.76}, [4, 2, 0, 1]),
        ({"top_p": 0}, [1, 0, 0, 0]),
        ({"top_k": 2}, [2, 1, 0, 0]),
        ({"top_k": 3}, [4, 2, 1, 1]),  # a tie stays whole
        ({"top_k": 0}, [4, 2, 1, 1]),
        ({"top_k": 99}, [4, 2, 1, 1]),
        ({"min_p": 0.4}, [2, 1, 0, 0]),
        ({"temperature": 0.5}, [16, 4, 1, 1]),
        ({"temperature": 0.5, "top_p": 0.7}, [1, 0, 0, 0]),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 1e-40}, [1, 0, 0, 0]),
        ({"temperature": 1e-29}, [1, 0, 0, 0]),
        ({"temperature": 1e300, "top_k": 2}, [1, 1, 0, 0]),
        ({"repetition_penalty": 3}, [1, 2, 1, 1]),
    ],
)
def test_filters(settings, weights):
    assert_allclose(probabilities(**settings), np.divide(weights, sum(weights)), rtol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        *({"temperature": value} for value in (-1, float("nan"), float("inf"), "hot", None)),
        *({"top_k": -1}, {"top_k": 1.5}, {"top_p": 1.1}, {"min_p": -0.1}),
        {"repetition_penalty": 0},
    ],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises(gf.InputError, match=f"{next(iter(settings))} must be"):
        Sampling(**settings)


def draws(probs, count):
    sampler = Sampler(1, 0, [])
    for _ in range(count):
        yield (token := sampler.draw(probs))
        sampler.append(token)


def test_draws_follow_the_distribution():
    """Pearson's test, on tokens in several blocks, and at the same place in two."""
    probs, tokens = np.zeros(1000, np.float32), [0, 1, 255, 256, 257, 700, 999]
    probs[tokens] = [0.1, 0.02, 0.2, 0.3, 0.01, 0.07, 0.3]
    counts, expected = np.bincount(list(draws(probs, 20_000))), 20_000 * probs[tokens]
    assert counts[tokens].sum() == 20_000
    assert ((counts[tokens] - expected) ** 2 / expected).sum() < 16.8  # 1%, on 6 degrees of freedom


def test_near_distributions_give_the_same_token_where_a_running_sum_would_not():
    random = np.random.default_rng(0)
    probs = random.dirichlet(np.ones(5000)).astype(np.float32)
    near = probs * random.uniform(0.97, 1.03, 5000).astype(np.float32)
    samplers = [Sampler(seed, 0, [7]) for seed in range(500)]
    assert np.mean([own.draw(probs) == own.draw(near) for own in samplers]) > 0.95


def test_a_draw_after_guessed_tokens_is_the_draw_after_those_tokens():
    probs = np.full(1000, 0.001, np.float32)
    first, second, third = draws(probs, 3)
    assert Sampler(1, 0, []).draw(probs, [first, second]) == third
    assert Sampler(1, 0, [first, second]).draw(probs) == third


@pytest.mark.oracle
@given(
    seed=st.integers(0, 999),
    temperature=st.floats(0.2, 3),
    top_k=st.integers(1, 60),
    top_p=st.floats(0, 0.99),
    min_p=st.floats(0, 0.5),
    penalty=st.floats(0.5, 2),
)
def test_live_against_transformers(seed, temperature, top_k, top_p, min_p, penalty):
    import torch
    import transformers as t

    logits, seen = noise(str(seed), 50, spread=2), [3, 7, 7, 20]
    steps = [
        t.RepetitionPenaltyLogitsProcessor(penalty),
        t.TemperatureLogitsWarper(temperature),
        t.TopKLogitsWarper(top_k),
        t.TopPLogitsWarper(top_p),
        t.MinPLogitsWarper(min_p),
    ]
    expected = t.LogitsProcessorList(steps)(torch.tensor([seen]), torch.tensor(logits[None]))
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    actual = probabilities(logits, seen, repetition_penalty=penalty, **settings)
    assert_allclose(actual, expected.softmax(-1)[0].numpy(), atol=1e-5)
