"""Minimal pairs and their routes. Every number is checked against a plain run."""

import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import glassformer as gf
from glassformer.lens.circuits import story

from ...conftest import command, load, log_softmax, needs_native


def probabilities(model, prompt, *answers, edits=()):
    probs = model.next(prompt, edits=edits).probs
    return [float(probs[model.tokenizer.encode(text)[-1]]) for text in answers]


def assert_route_holds(model, why, prompt, other, answers):
    """`answers` are ids."""

    def metric(text, edits=()):
        logprobs = np.log(model.next(text, edits=edits).probs.astype(float))
        return logprobs[answers[0]] - logprobs[answers[1]]

    close = {"abs": 2e-3, "rel": 1e-4}
    assert why.metric == pytest.approx(metric(prompt), **close)
    assert why.because.metric_replaced == pytest.approx(metric(other), **close)
    together = [part.edit for part in why.because.parts]
    assert why.because.metric_without_parts == pytest.approx(metric(prompt, together), **close)
    for part in (*why.parts, *why.opposing):
        assert part.effect == pytest.approx(why.metric - metric(prompt, [part.edit]), **close)


@pytest.mark.parametrize("instead", ["x", "xyz"])
def test_parts_take_the_other_prompts_values_whatever_its_length(any_model, instead):
    why = gf.lens.why(any_model, "abcdefg", (5, 9), because="cd", instead=instead)
    why = pickle.loads(pickle.dumps(why))
    other = f"ab{instead}efg"
    assert_route_holds(any_model, why, "abcdefg", other, (5, 9))
    trace = any_model.trace(other)
    for part in why.heads(7):
        theirs = trace[part.edit.tap][part.pos + len(instead) - 2, part.index]
        assert part.pos > 3
        np.testing.assert_allclose(part.edit.value, theirs, atol=1e-5)


def test_at_a_mask(masked):
    prompt, other = "a cat ___ on it", "a xy z ___ on it"
    why = gf.lens.why(masked, prompt, (5, 9), because="cat", instead="xy z")
    assert_route_holds(masked, why, prompt, other, (5, 9))
    assert "the blank" in why.names[False]
    assert gf.lens.why(masked, prompt).words


@pytest.mark.parametrize(
    ("word", "other"), [("cat", ("a dog on sat", "und auf")), (" auf", ("a cat sat", "und da ein"))]
)
def test_on_both_stacks(seq2seq, word, other):
    prompt, instead = gf.Seq2Seq("a cat sat", "und auf"), "dog on" if word == "cat" else "da ein"
    why = gf.lens.why(seq2seq, prompt, (5, 9), because=word, instead=instead, parts=40)
    assert_route_holds(seq2seq, why, prompt, gf.Seq2Seq(*other), (5, 9))
    stacks = {part.stack for part in why.heads(60)}
    assert stacks == {"decoder", "cross", *(["encoder"] if word == "cat" else [])}
    ElementTree.fromstring(why.svg())


def test_the_direct_effect_holds_every_other_sublayer_even_under_post_norm(masked):
    prompt = "a cat ___ on it"
    why = gf.lens.why(masked, prompt, (5, 9), because="cat", instead="xyz")
    part = next(p for p in why.neurons(200) if (p.layer, p.pos) == (0, why.predicted))
    trace = masked.trace(prompt, "*_out")
    held = [gf.Replace(tap, value) for tap, value in trace.items() if "blocks.0." not in tap]
    logits = masked.logits(prompt, edits=[part.edit, *held])[why.predicted]
    assert part.direct == pytest.approx(why.metric - (logits[5] - logits[9]), abs=1e-4)


def test_a_phrase_is_scored_whole(model):
    why = gf.lens.why(model, "abcdefg", "xyz", because="c", instead="q")
    rows = model.logits("abqdefgxy")[-3:]
    tokens = model.tokenizer.encode("xyz")
    logprob = sum(log_softmax(row)[token] for row, token in zip(rows, tokens, strict=True))
    assert np.log(why.because.word.probability) == pytest.approx(logprob, abs=1e-4)


def test_mistakes_are_named(model):
    for options, message in [
        ({"because": "c", "instead": "c"}, "another word"),
        ({"because": "c", "instead": " "}, "another word"),
        ({"because": "c", "instead": 3}, "instead is a word"),
        ({"because": "z"}, "does not occur"),
        ({"because": "c", "instead": "xy", "edits": gf.Zero("embed", pos=4)}, "under the edits"),
        ({"instead": "x", "baseline": "zero"}, "only one"),
        ({"metric": gf.lens.Loss()}, "explains an answer"),
    ]:
        with pytest.raises(gf.InputError, match=message):
            gf.lens.why(model, "abcdefg", **options)


@needs_native
class TestGpt2:
    def test_a_word_of_several_tokens_is_replaced_whole(self, gpt2):
        prompt = "My aunt lives in Kyrgyzstan, where most people speak"
        why = gf.lens.why(gpt2, prompt, " Russian")
        contrast = why.contrast
        assert contrast.word == "Kyrgyzstan"
        assert contrast.word.join(contrast.around) == prompt
        other, answers = contrast.replacement.join(contrast.around), (" Russian", contrast.rival)
        assert contrast.before == pytest.approx(probabilities(gpt2, prompt, *answers), abs=1e-4)
        assert contrast.after == pytest.approx(probabilities(gpt2, other, *answers), abs=1e-4)
        assert_route_holds(gpt2, why, prompt, other, gpt2.tokenizer.encode("".join(answers)))
        assert story.role(why, why.because.heads[0]) == "reads “Kyrgyzstan” and votes for “Russian”"

    def test_the_first_word_counts_and_takes_ones_own_replacement(self, gpt2):
        printed = command("why", "Windows is an operating system made by", "--instead", "Chrome")
        assert "With “Chrome” for “Windows”, it favours “Google”" in printed.stdout

    def test_two_words_that_are_spelled_alike_are_told_apart(self, gpt2):
        prompt = "When John and Mary went to the shops, John gave the bag to"
        why = gf.lens.why(gpt2, prompt, (" Mary", " John"), because=9, instead="Mary")
        assert why.sentences[1].startswith("With “Mary” for the second “John”, it favours “John”")
        assert "Head 9.9 reads “Mary” and votes for “Mary”." in why.sentences

    def test_no_story_is_told_of_a_function_word_and_a_content_word_is_offered(self, gpt2):
        why = gf.lens.why(gpt2, "The Nile is a river in")
        assert (why.answer, why.contrast, why.suggestion[0]) == (" the", None, " Egypt")
        assert "head" not in repr(why) + why.svg()

    def test_only_the_wrong_answer_is_said_not_to_win(self, gpt2):
        prompt = "My aunt lives in Italy, so her favourite city is"
        why = gf.lens.why(gpt2, prompt, (" Rome", " Paris"), because="Italy", instead="Germany")
        assert why.sentences[1].endswith("“Paris” does not take its place.")  # Berlin does

    def test_a_number_is_never_said_to_change_to_itself(self, gpt2):
        why = gf.lens.why(gpt2, "The Lakers are in Los", because="The", instead="the")
        assert story.percent(why.because.word.probability) == story.percent(why.probability)
        assert "it stays about the same" in why.sentences[1]


# Each deciding word was written down before the run, and the search was not tuned on these.
HELD_OUT = """\
*Greece* is a country, and its capital is| Athens
Our neighbours come from *Turkey*, so at home they speak| Turkish
The *Switch* is a handheld console made by| Nintendo
The *waitress* replied that| she
Tom *Brady* is a famous| quarterback
The capital of *Cuba* is| Havana
The opposite of *left* is| right
The *soldiers* behind the wall| were
*Chrome* is a web browser made by| Google
Most children in *Finland* learn to speak| Finnish
Oliver Twist was written by *Charles*| Dickens
While *Emma* and Jack were at dinner, *Jack* passed the salt to| Emma
Spring, summer, *autumn*,| winter
She spent her childhood in *Tokyo* and speaks perfect| Japanese
The *grandmother* laughed because| she
*BMW* is a car maker based in| Germany
The *farmer* went out to milk the| cows
The day after *Monday* is| Tuesday
*Trump* was the candidate of the| Republican
It was *cold* outside, so he put on his| coat
*Warsaw* is the capital of| Poland
The *man* looked in the mirror and saw| himself
LeBron *James* is a professional| basketball
*Vancouver* is a beautiful city in| British
The *Kremlin* is located in| Moscow
*Einstein* was a famous| physicist
My *son* and my| daughter
*Macron* is the president of| France
*Miami* is a city in the state of| Florida
The *Torah* is the sacred text of| Judaism
The *MacBook* is a laptop sold by| Apple
*Seoul* is the largest city in| South
People in *Mexico* mostly speak| Spanish
The *mother* picked up| her
A, B, *C*,| D
*Mozart* was a great| composer
The *Eiffel* Tower stands in the city of| Paris
*Netanyahu* is the prime minister of| Israel
The *doctor* works at the local| hospital
He boarded the flight to *Italy* and landed in| Rome
The *reports* from the committee| are
*Mumbai* is the largest city in| India
*Gmail* is a service run by| Google
The *princess* said that| she
*Nairobi* is the capital of| Kenya
The *priest* walked back into the| church
"""


@needs_native
@pytest.mark.slow
def test_the_deciding_word_is_followed_and_every_sentence_holds(gpt2):
    followed = []
    for line in HELD_OUT.splitlines():
        marked, answer = line.split("|")
        prompt = marked.replace("*", "")
        if len(followed) == 30 or answer not in [c.text for c in gpt2.next(prompt).top(3)]:
            continue  # a model that does not know the answer has no deciding word
        why = gf.lens.why(gpt2, prompt, answer)
        contrast = why.contrast
        followed.append(contrast is not None and contrast.word in re.findall(r"\*(.*?)\*", marked))
        if contrast is None:
            continue
        other = contrast.replacement.join(contrast.around)
        left, rival = probabilities(gpt2, other, answer, contrast.rival)
        assert f"({story.percent(rival)})" in why.sentences[1]
        assert why.sentences[1].endswith(f"falls to {story.percent(left)}.")
        assert rival > left
        ids = gpt2.tokenizer.encode(answer + contrast.rival)
        assert_route_holds(gpt2, why, prompt, other, ids)
    print(f"{sum(followed)} of {len(followed)}")
    assert (len(followed), sum(followed) >= 24) == (30, True)


@needs_native
@pytest.mark.slow
def test_bert_and_t5():
    why = gf.lens.why(
        load("google-bert/bert-base-uncased"), "The doctor told the nurse that ___ was late."
    )
    assert (why.answer, why.contrast.word, why.contrast.rival) == (" she", "nurse", " he")
    source = "translate English to German: I get up at 6:30 in the morning."
    why = gf.lens.why(
        load("google-t5/t5-small"), gf.Seq2Seq(source, "Ich stehe um 6:30 Uhr morgens")
    )
    assert (why.answer, why.contrast.word) == (" auf", "up")
    assert "reads “up”" in story.role(why, why.because.heads[0])
    pair = gf.Seq2Seq("translate English to German: The cat is black.", "Die Katze ist")
    why = gf.lens.why(load("google-t5/t5-small"), pair)
    assert (why.answer, why.contrast.word) == (" schwarz", "black")
    bert = load("google-bert/bert-base-uncased")
    assert gf.lens.why(bert, "The capital of France is ___.", because="France").contrast
