"""What `why` ablates to, and answers of several tokens."""

import json
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.lens.circuits import baselines

from ...conftest import command, load, log_softmax, needs_native

PROMPT, OTHER, PHRASE = "a <b> cd", "a <x> ce", "xyz"


def logprob(model, prompt, answer, edits=()):
    """Of the answer's ids after the prompt's, from one plain run."""
    rows = model.logits([*prompt, *answer[:-1]], edits=edits)[len(prompt) - 1 :]
    return sum(log_softmax(row)[token] for row, token in zip(rows, answer, strict=True))


@pytest.mark.parametrize(
    "options",
    [{"baseline": given} for given in ("mean", "zero", [OTHER], ["abc", OTHER])],
)
@pytest.mark.parametrize("answer", ["x", PHRASE])
def test_each_effect_is_a_plain_run_with_any_baseline(model, options, answer):
    why = gf.lens.why(model, PROMPT, answers=answer, **options)
    ids, tokens = map(model.tokenizer.encode, (PROMPT, answer))
    assert why.metric == pytest.approx(logprob(model, ids, tokens), abs=1e-4)
    for part in [*why.parts, *why.opposing]:
        without = logprob(model, ids, tokens, [part.edit])
        assert part.effect == pytest.approx(why.metric - without, abs=1e-4)
    if options.get("baseline") != "zero":
        assert min(p.effect for p in why.parts) > 0 >= max(p.effect for p in why.opposing)


def test_a_part_is_set_to_its_mean_over_the_samples_which_is_cached(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSFORMER_CACHE", str(tmp_path))
    model = load(folder)
    part = gf.lens.why(model, PROMPT, baseline="mean").neurons(1)[0]
    texts = [ids for ids, _ in baselines.samples(model, 48, 24, seed=0)]
    rows = [model.trace(ids, part.edit.tap)[part.edit.tap][1:, part.index] for ids in texts]
    assert part.edit.value == pytest.approx(np.mean(rows), abs=1e-5)

    monkeypatch.setattr(baselines, "samples", None)
    assert gf.lens.why(load(folder), PROMPT, baseline="mean").neurons(1)[0].effect == part.effect


def test_because_takes_a_mark_and_the_command_leads_with_the_sentences(folder):
    (marked,) = gf.Prompts([PROMPT], {"it": "b"})
    why = gf.lens.why(load(folder), marked, because="it")
    assert why.because.word.token == "b"
    arguments = ("why", PROMPT, "--because", "b", "-m", folder)
    assert json.loads(command(*arguments, "--json").stdout)["sentences"] == why.sentences
    assert command(*arguments).stdout.startswith(why.sentences[0])
    with pytest.raises(gf.InputError, match="only one of the two"):
        gf.lens.why(load(folder), PROMPT, because="b", baseline="zero")


@pytest.mark.slow
def test_a_nearly_certain_answer_is_measured_in_log_odds(gpt2):
    why = gf.lens.why(gpt2, "a b c a b c a b c a b c a b", baseline="mean", parts=4)
    assert why.quantity == "log odds"
    assert why.metric == pytest.approx(np.log(why.probability / (1 - why.probability)), abs=1e-3)


def test_a_phrase_is_scored_whole_in_sweeps_and_patches(model):
    ids, other, phrase = map(model.tokenizer.encode, (PROMPT, OTHER, PHRASE))
    cut = [gf.Zero("blocks.1.attn.z", head=1, pos=len(ids) - 1)]
    last = [gf.Zero("blocks.1.attn.z", head=1, pos=-1)]  # of the prompt, not of the answer
    swept = gf.lens.sweep(model, [PROMPT], {"cut": last}, answers=(PHRASE, "q"))
    wrong = logprob(model, ids, model.tokenizer.encode("q"), cut)
    assert swept["cut"] == pytest.approx(logprob(model, ids, phrase, cut) - wrong, abs=1e-4)

    patched = gf.lens.patch(model, PROMPT, OTHER, answers=PHRASE, metric="logprob")
    z = model.trace(PROMPT)["blocks.1.attn.z"]
    edit = gf.Replace("blocks.1.attn.z", z, head=2, pos=slice(len(ids)))
    assert patched[1, 2] == pytest.approx(logprob(model, other, phrase, [edit]), abs=1e-4)
    with pytest.raises(gf.InputError, match="3 tokens"):
        gf.lens.edges(model, PROMPT, OTHER, answers=(PHRASE, "q"))


def test_prompts_of_different_lengths_at_one_position(model):
    tap, texts = "blocks.1.attn.z", ["abc", "defgh"]
    rows = [model.trace(text)[tap][-1:] for text in texts]
    assert_allclose(gf.lens.means(model, texts, tap, pos=-1)[0][tap], np.mean(rows, 0), atol=1e-5)
    patched = gf.lens.patch(model, *texts, answers=(5, 9), pos=-1)
    logits = model.logits(texts[1], edits=[gf.Replace(tap, rows[0], head=2, pos=-1)])[-1]
    assert patched[1, 2] == pytest.approx(logits[5] - logits[9], abs=1e-4)
    with pytest.raises(gf.InputError, match="tokens"):
        gf.lens.patch(model, *texts, answers=(5, 9))


def test_substrings_mark_a_prompt_of_ids(gpt2):
    ids = gpt2.tokenizer.encode("Zoë 🙂 met Mary today")
    (marked,) = gf.Prompts([ids], {"who": "Mary"})
    assert_allclose(
        gpt2.trace(marked, "embed", pos="who")["embed"], gpt2.trace(ids, "embed", pos=-2)["embed"]
    )


def test_centred_parts_leave_out_what_raises_every_logit(model):
    plain = [
        gf.lens.attribute(model, PROMPT, answers=token, centred=False).heads
        for token in range(model.tokenizer.vocab_size)
    ]
    centred = gf.lens.attribute(model, PROMPT, answers=5)
    assert_allclose(centred.heads, plain[5] - np.mean(plain, 0), atol=1e-4)
    assert centred.values.sum() == pytest.approx(model.logits(PROMPT)[-1, 5], abs=1e-4)


IOI = "When John and Mary went to the shops, John gave the bag to"
VARIED = {
    IOI: (" Mary", " John"),
    "The nurse said that": (" she", " he"),
    "The keys to the cabinet": " are",
    "The opposite of hot is": " cold",
    "The Statue of Liberty is in": " New York",
    "Michael Jordan plays the sport of": None,
    "Monday, Tuesday, Wednesday,": None,
    "The Eiffel Tower is in the city of": None,
    "Mr Dursley was the director of a firm. Mrs Durs": None,
    "She poured the milk into a": None,
    "The war lasted from 1732 to 17": None,
    "In Spain, most people speak": None,
}


@needs_native
@pytest.mark.slow
def test_the_heads_are_particular_to_each_prompt_and_are_the_known_ones(gpt2):
    whys = [
        gf.lens.why(gpt2, text, answers=own, baseline="mean", bos=True)
        for text, own in VARIED.items()
    ]
    heads = [{(head.layer, head.index) for head in why.heads(5)} for why in whys]
    assert max(Counter(head for own in heads for head in own).values()) <= 5
    assert heads[0] >= {(8, 10), (8, 6), (7, 9), (6, 9)}
    assert (10, 9) in heads[1]
    routes = [gf.lens.why(gpt2, IOI, because=" Mary", bos=True), whys[2].following(" keys")]
    routes.append(whys[3].following(" hot"))
    expected = [("head 9.9", " Mary"), ("head 8.5", " keys"), ("head 8.8", " hot")]
    for why, read in zip(routes, expected, strict=True):
        assert read in [(head.label, why.tokens[head.source]) for head in why.because.heads]
