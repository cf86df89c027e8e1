import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.engine.running.runner import Runner
from glassformer.support.foreign import as_numpy

from .. import tiny
from ..conftest import log_softmax


def force(ids, start, vocab=tiny.VOCAB):
    """Edits that make the model say these ids, after a prompt of `start` tokens."""
    boosts = 1000 * np.equal.outer(ids, np.arange(vocab))
    return [gf.Add("logits", boost, pos=start - 1 + i) for i, boost in enumerate(boosts)]


@pytest.fixture
def rows_read(monkeypatch):
    """For each pass through the model, the length of each of its segments."""
    passes, original = [], Runner.predict

    def spy(self, sequences, *rest):
        passes.append([len(sequence.unread()) for sequence in sequences])
        return original(self, sequences, *rest)

    monkeypatch.setattr(Runner, "predict", spy)
    return passes


def test_a_seed_fixes_the_text(model):
    assert model.generate("a", seed=1) == model.generate("a", seed=1)
    assert model.generate("a", seed=1).ids != model.generate("a", seed=2).ids
    assert model.generate("a", ignore_eos=True).ids != model.generate("a", ignore_eos=True).ids


def test_a_seeded_text_can_be_made_token_by_token(model):
    ids = [5]
    for _ in range(6):
        ids += model.generate(ids, max_tokens=1, seed=3).ids
    assert ids[1:] == model.generate([5], max_tokens=6, seed=3, ignore_eos=True).ids


def test_pieces_join_to_the_completion(model):
    options = {"seed": 4, "ignore_eos": True}
    completion, pieces = model.generate("a", **options), list(model.stream("a", **options))
    assert "".join(pieces) == completion.text == model.tokenizer.decode(completion.ids)
    assert [token for piece in pieces for token in piece.ids] == completion.ids
    assert [piece.finish_reason for piece in pieces] == [None] * 39 + ["length"]
    assert pieces[-1].completion == completion


def test_a_stop_string_across_tokens(gpt2):
    options = {"stop": "lo wo", "edits": force([15496, 995], 1, 50257)}
    completion = gpt2.generate("Say", **options)
    assert (completion.text, completion.finish_reason) == ("Hel", "stop")
    assert "".join(gpt2.stream("Say", **options)) == "Hel"


def test_end_of_text(model):
    edits = force([64, tiny.END, 65], 1)
    ended = model.generate("a", edits=edits)
    assert (ended.text, ended.ids, ended.finish_cause) == ("a", [64, tiny.END], "end_of_text")
    assert model.generate("a", edits=edits, ignore_eos=True, max_tokens=3).text == "a<|endoftext|>b"


def test_logprobs_come_from_before_the_filters(model):
    completion = model.generate([1, 2], temperature=0, max_tokens=1)
    assert_allclose(completion.logprobs, [log_softmax(model.logits([1, 2]))[-1].max()], atol=1e-5)


def test_no_tokens(model):
    completion = model.generate("a", max_tokens=0)
    assert (completion.text, completion.ids, completion.finish_reason) == ("", [], "length")
    assert [piece.completion for piece in model.stream("a", max_tokens=0)] == [completion]


def test_the_end_of_the_context(model):
    options = {"seed": 1, "ignore_eos": True, "max_tokens": 100}
    stopped = model.generate(tiny.IDS[:75], **options)
    assert (len(stopped.ids), stopped.finish_reason, stopped.finish_cause) == (
        6,
        "length",
        "context",
    )
    slid = model.generate(tiny.IDS[:75], slide=True, **options)
    assert (len(slid.ids), slid.ids[:6]) == (100, stopped.ids)
    assert slid.ids == model.generate(tiny.IDS[:75], slide=True, cache=False, **options).ids
    window = (tiny.IDS[:75] + slid.ids[:7])[-41:]
    assert_allclose(slid.logprobs[6], model.score(window).logprobs[-1], atol=1e-4)


def test_a_prompt_over_the_context(model, rows_read):
    for call in (model.logits, model.next, model.score, model.trace, model.generate, model.stream):
        with pytest.raises(gf.InputError, match=r"81 tokens.*context is 80 tokens"):
            call([1] * 81)
    with pytest.raises(gf.InputError, match="10,000,000 characters"):
        model.next("a" * 10_000_000)
    assert not rows_read
    assert model.score([1, *tiny.IDS], truncate=True).ids == tiny.IDS
    assert model.score(tiny.IDS, truncate=True, bos=True).ids == [tiny.END, *tiny.IDS[1:]]


def test_the_start_token(model):
    assert model.score("a").ids == [64]
    assert model.score("a", bos=True).ids == [tiny.END, 64]
    assert model.score("").ids == model.score([], bos=True).ids == [tiny.END]


@pytest.mark.parametrize(
    "prompt", [None, 3, b"a", [1.5], [-1], [263], ["a"], [[1]], [True], {1: 2}]
)
def test_bad_prompts(model, prompt):
    with pytest.raises(gf.InputError, match=r"A prompt is|0 to 262"):
        model.generate(prompt)


@pytest.mark.parametrize(
    "options", [{"max_tokens": -1}, {"seed": 0.5}, {"stop": [1]}, {"max_new_tokens": 3}], ids=str
)
def test_bad_options_are_named(model, options):
    with pytest.raises(gf.InputError, match=next(iter(options))):
        model.generate("a", **options)


def test_padding_rows_are_never_sampled(tmp_path, model):
    padded = gf.load(tiny.write(tmp_path, vocab_size=320), backend=model.backend)
    favour = [gf.Add("logits", 50.0 * (np.arange(320) >= tiny.VOCAB))]
    assert padded.logits("a").shape == (1, 320)
    probs = padded.next("a", edits=favour).probs
    assert (len(probs), probs[tiny.VOCAB :].any()) == (320, False)
    assert max(padded.generate("a", edits=favour, ignore_eos=True).ids) < tiny.VOCAB


def test_scores(model):
    scores = model.score(tiny.IDS)
    expected = log_softmax(model.logits(tiny.IDS))[np.arange(79), tiny.IDS[1:]]
    assert_allclose(scores.logprobs, expected, atol=1e-5)
    assert scores.perplexity == pytest.approx(math.exp(-expected.mean()), rel=1e-5)
    assert math.isnan(model.score([1]).perplexity)


def test_a_distribution(model):
    distribution, logprobs = model.next(tiny.IDS), log_softmax(model.logits(tiny.IDS))[-1]
    assert_allclose(distribution.probs, np.exp(logprobs), rtol=1e-4)
    assert [c.id for c in distribution.top(3)] == np.argsort(-logprobs)[:3].tolist()
    assert distribution.entropy == pytest.approx(-(np.exp(logprobs) * logprobs).sum(), rel=1e-4)
    assert len(model.next("a", top_k=2).top(5)) == 2


def test_the_cache_reads_each_token_once(model, rows_read):
    model.generate([1, 2, 3], max_tokens=3, seed=0)
    model.generate([1, 2, 3], max_tokens=3, seed=0, cache=False)
    assert rows_read == [[3], [1], [1], [3], [4], [5]]


def test_samples_share_their_prefill(model, rows_read):
    options = {"max_tokens": 2, "seed": 0, "ignore_eos": True}
    samples = model.generate_many([tiny.IDS[:20]] * 3, batch_size=2, **options)
    assert rows_read == [[20], [1, 1], [1]]
    assert len({tuple(sample.ids) for sample in samples}) == 3
    unshared = model.generate_many([tiny.IDS[:20]] * 3, cache=False, **options)
    assert [s.ids for s in samples] == [s.ids for s in unshared]


def test_sequences_join_and_leave_a_batch(model, rows_read):
    prompts = [[1] * 80, [2] * 5, [3] * 7]  # the first reaches the context's end at once
    model.generate_many(prompts, batch_size=2, max_tokens=3, ignore_eos=True)
    assert rows_read == [[80, 5], [1, 7], [1, 1], [1]]


def test_one_string_is_not_a_list_of_prompts(model):
    with pytest.raises(gf.InputError, match="list of prompts"):
        model.generate_many("abc")
    assert model.generate_many([]) == []


@pytest.mark.parametrize("beams", [None, 1])
def test_a_function_that_mixes_positions_generates_as_repeated_next(model, beams):
    def running_mean(z, v):
        return np.cumsum(as_numpy(v), 0) / np.arange(1, len(v) + 1, dtype=np.float32)[:, None, None]

    edits, ids = [gf.Apply("blocks.*.attn.z", running_mean, reads=["attn.v"])], [5, 9, 7]
    method = {"beams": beams} if beams else {"temperature": 0}
    found = model.generate(ids, max_tokens=6, edits=edits, **method)
    for token, logprob in zip(found.ids, found.logprobs, strict=True):
        (best,) = model.next(ids, edits=edits).top(1)
        assert (token, logprob) == (best.id, pytest.approx(np.log(best.prob), abs=1e-4))
        ids.append(token)


@pytest.mark.parametrize(("per_position", "rows"), [(False, [3, 4, 5]), (True, [3, 1, 1])])
def test_per_position_keeps_the_cache(model, per_position, rows):
    seen = []
    edit = gf.Apply(
        "blocks.1.mlp_out", lambda x: seen.append(len(x)) or x, per_position=per_position
    )
    model.generate([5, 9, 7], max_tokens=3, ignore_eos=True, edits=[edit])
    assert seen == rows
