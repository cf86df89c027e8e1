"""Drafting changes no token and no log-probability, and is used only where it pays."""

import gc
import weakref

import numpy as np
import pytest

import glassformer as gf
from glassformer.engine.decoding import drafting
from glassformer.engine.decoding.generation import step
from glassformer.engine.model import runner_of
from glassformer.engine.running.replaying import Replayer
from glassformer.models import gpt2

from .. import tiny

pytest.importorskip("glassformer.backends.native", exc_type=ImportError)

PROMPT = tiny.IDS[:5]
OPTIONS = [
    {},
    {"temperature": 0},
    {"temperature": 0.7, "top_k": 5},
    {"top_p": 0.8, "min_p": 0.02},
    {"repetition_penalty": 1.5, "presence_penalty": 0.5, "frequency_penalty": 0.3},
    {"logit_bias": {3: 4.0, 9: -100}},
    {"stop": ["e", "a"]},
    {"ignore_eos": False},
    {"max_tokens": 500},
    {"max_tokens": 150, "slide": True},
]


@pytest.fixture
def checks(monkeypatch):
    """Lets tiny models draft. It has the number of tokens in each of the model's own passes."""
    monkeypatch.setattr(drafting, "_SMALLEST_BYTES", 0)
    monkeypatch.setattr(drafting, "_TOKENS_TO_PAY", 0)
    sizes, begin = [], drafting.Drafter.__init__

    def counting(self, runner, sequence, read, is_streamed):
        def counted(tokens, position):
            sizes.append(len(tokens))
            return read(tokens, position)

        begin(self, runner, sequence, counted, is_streamed)
        if self._draft and self._draft.maker:
            self._draft.maker.join()

    monkeypatch.setattr(drafting.Drafter, "__init__", counting)
    return sizes


def generated(model, **options):
    found = model.generate(PROMPT, **{"max_tokens": 30, "seed": 1, "ignore_eos": True} | options)
    return found.text, found.ids, list(found.logprobs), found.finish_cause


def without_drafts(job):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLASSFORMER_DRAFT", "0")
        return job()


@pytest.mark.parametrize("family", tiny.BASES)
def test_every_family_gives_the_same_bits_with_each_option(tmp_path, family, checks):
    model = gf.load(tiny.write(tmp_path, model_type=family))
    expected = without_drafts(lambda: [generated(model, **options) for options in OPTIONS])
    assert set(checks) == {1}
    plain = len(checks)
    assert [generated(model, **options) for options in OPTIONS] == expected
    assert len(checks) - plain < plain / 2


@pytest.mark.parametrize("wrong", [0.0, np.nan])
def test_a_bad_draft_changes_nothing_and_is_given_up(folder, checks, monkeypatch, wrong):
    model = gf.load(folder)
    expected = generated(model, max_tokens=50)
    draft = drafting.DRAFTS[runner_of(model)].replayer
    reader = draft.reader

    def spoilt(sequence):
        read = reader(sequence)
        return lambda *tokens: [own._replace(logits=own.logits * wrong) for own in read(*tokens)]

    monkeypatch.setattr(draft, "reader", spoilt)
    checks.clear()
    assert generated(model, max_tokens=50) == expected
    assert set(checks[10:]) == {1}


def test_a_patch_in_mid_stream_drops_what_was_read_ahead(folder, checks, monkeypatch):
    model, mlp = gf.load(folder), gpt2.mlp

    def streamed():
        logprobs = []
        with monkeypatch.context() as patch:
            for piece in model.stream(PROMPT, max_tokens=20, seed=1, ignore_eos=True):
                logprobs += piece.logprobs
                if len(logprobs) == 3:
                    patch.setattr(gpt2, "mlp", lambda *arguments: 2 * mlp(*arguments))
        return logprobs

    assert streamed() == without_drafts(streamed)
    assert checks[0] == 8


def test_a_sequence_may_join_a_batch_and_leave_it(folder, checks):
    """As on a server, where requests come and go."""
    model, options = gf.load(folder), {"max_tokens": 30, "seed": 1, "ignore_eos": True}
    own, other = model._requests([PROMPT, [4, 5]], options)
    replayer, turn = Replayer(runner_of(model)), 0
    while not own.completion:
        requests = [own, other] if (turn := turn + 1) % 5 == 0 else [own]
        for request, prediction in step(replayer, {each: each.unread for each in requests}):
            request.advance(prediction)
    assert max(checks) == 8
    assert list(own.completion.logprobs) == without_drafts(lambda: generated(model))[2]


def test_what_gains_nothing_makes_no_draft(folder, checks):
    model = gf.load(folder)
    generated(model, max_tokens=5)
    generated(model, edits=[gf.Zero("blocks.1.attn.z", head=1)])
    generated(model, taps="blocks.0.resid_pre")
    generated(model.with_weights({"W_U": 2 * model.weights["W_U"]}))
    generated(gf.load(folder, precision="int8"))
    assert set(checks) == {1}
    assert runner_of(model) not in drafting.DRAFTS


def test_a_draft_needs_spare_memory(folder, checks, monkeypatch):
    monkeypatch.setattr(drafting.machine, "available_memory", lambda: 1000)
    generated(gf.load(folder))
    assert set(checks) == {1}


def test_a_draft_goes_with_its_model(folder, checks):
    model = gf.load(folder)
    generated(model)
    draft = weakref.ref(drafting.DRAFTS[runner_of(model)].replayer)
    del model
    gc.collect()
    assert draft() is None
