"""Word surprisal: against its definition, its authors' values and other packages."""

import csv
import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.engine.running.runner import Runner
from glassformer.scoring.predictors.windows import Sliding

from .. import tiny
from ..conftest import command, load, log_softmax, needs_native


def by_definition(model, words, correction):
    """Each word's raw and corrected surprisal and entropy in nats, from plain `logits`."""
    spaces = np.array([model.tokenizer.token_bytes(t)[:1] == b" " for t in range(tiny.VOCAB)])
    boundary = spaces | ((np.arange(tiny.VOCAB) == tiny.END) & (correction != "oh-schuler"))
    ids = [tiny.END]
    for word in words:
        start, ids = len(ids) - 1, ids + model.tokenizer.encode(word)
        logprobs = log_softmax(model.logits(ids))
        raw = -sum(logprobs[i, ids[i + 1]] for i in range(start, len(ids) - 1))
        before, after = np.exp(logprobs[[start, -1]])
        divisor = before[boundary].sum()
        if not word.startswith(" "):
            divisor = 1 if correction == "oh-schuler" else before[~spaces].sum()
        yield raw, raw - math.log(after[boundary].sum() / divisor), -before @ logprobs[start]


@pytest.mark.parametrize("correction", ["pimentel-meister", "oh-schuler"])
@pytest.mark.parametrize("lead", ["", " "])
def test_the_definition(model, correction, lead):
    options = {"unit": "nats", "correction": correction, "leading_space": bool(lead)}
    result = gf.surprisal(model, "naïve café-goers wouldn't", **options)
    assert [w.word for w in result.words] == ["naïve", "café-goers", "wouldn't"]
    expected = by_definition(model, [f"{lead}naïve", " café-goers", " wouldn't"], correction)
    assert_allclose([word[3:] for word in result.words], list(expected), atol=1e-4)
    whole = model.score(f"{lead}naïve café-goers wouldn't", bos=True).total
    assert result.total == pytest.approx(-whole)


def test_units_and_start_tokens(model):
    bits, nats = (gf.surprisal(model, "in the hall", unit=unit) for unit in ("bits", "nats"))
    assert_allclose(
        np.array([w[3:] for w in bits.words]) * math.log(2), [w[3:] for w in nats.words]
    )
    bare = gf.surprisal(model, "in the hall", bos=False, unit="nats")
    assert np.isnan(bare.words[0][3:]).all()
    assert bare.total == pytest.approx(-model.score("in the hall").total)
    dotted = gf.surprisal(model, "in the hall", start_token=".", unit="nats")
    assert dotted.total == pytest.approx(-model.score(".in the hall").total)
    with pytest.raises(gf.InputError, match="start token 'abc' is 3 tokens"):
        gf.surprisal(model, "a", start_token="abc")


def test_a_context_conditions_and_is_not_scored(model):
    alone, whole = (
        gf.surprisal(model, "the hall", context="go in"),
        gf.surprisal(model, "go in the hall"),
    )
    assert [word[1:] for word in alone.words] == [word[1:] for word in whole.words[2:]]
    assert alone.words[0].word_index == 0


@pytest.mark.parametrize(
    ("regions", "join", "text"),
    [
        (["It", "rained", "."], "auto", "It rained."),
        (["I", "do", "n't", ", then", "(", "ever", ")"], "auto", "I don't, then (ever)"),
        (["say", '"', "no", '"', "to", ".5"], "auto", 'say "no" to .5'),
        (["It", "", "rained", "."], "space", "It rained ."),
        (["un", "do", " it"], "none", "undo it"),
    ],
)
def test_joining_regions(model, regions, join, text):
    (result,), whole = gf.surprisal(model, [regions], join=join), gf.surprisal(model, text)
    assert result.text == text
    assert [r.word if r else "" for r in result.regions] == [r.strip() for r in regions]
    for name, total in (("surprisal", whole.total), ("surprisal_corrected", whole.total_corrected)):
        assert sum(getattr(r, name) for r in result.regions if r) == pytest.approx(total)


def test_a_token_that_spans_two_regions_counts_once(model):
    (result,) = gf.surprisal(model, [["hal", "l"]], join="none")
    assert [word.tokens for word in result.words] == [3, 0]
    assert math.isnan(result.words[1].surprisal)
    assert result.total == gf.surprisal(model, "hall").total


@given(st.integers(0, 40), st.integers(2, 9), st.data())
def test_windows_cover_every_position_once(length, window, data):
    sliding = Sliding(window, data.draw(st.integers(1, window)))
    windows = list(sliding.over(range(length)))
    assert [token for w in windows for token in w.ids[w.first :]] == list(range(length))
    assert all(len(w.ids) <= window for w in windows)
    assert [w.following for w in windows] == [w.ids[-1] + 1 for w in windows[:-1]] + [None] * (
        length > 0
    )


def test_a_long_text_slides(model):
    text = "b c d e f g i j k l"  # 19 tokens, and the start token
    ids = [tiny.END, *model.tokenizer.encode(text)]
    begins = [max(0, (i - 4) // 4 * 4) for i in range(1, 20)]
    windows = ([tiny.END, *ids[begin + 1 : i + 1]] for i, begin in enumerate(begins, 1))
    expected = [-model.score(window).logprobs[-1] for window in windows]
    result = gf.surprisal(model, text, window=8, stride=4, unit="nats")
    assert_allclose([token.surprisal for token in result.tokens], expected, atol=1e-4)
    measured = gf.perplexity(model, text, window=8, stride=4, bos=True)
    assert measured.tokens == 19
    assert measured.perplexity == pytest.approx(math.exp(np.mean(expected)), rel=1e-4)


@needs_native
@given(
    st.lists(st.lists(st.sampled_from(["a", "the", "é,"]), max_size=7).map(" ".join), max_size=9),
    st.booleans(),
)
def test_values_are_the_same_bits_in_any_company(folder, texts, bos):
    model, options = load(folder), {"bos": bos, "window": 12}
    together = gf.surprisal(model, texts, **options)
    assert [str(r.words) for r in together] == [
        str(gf.surprisal(model, t, **options).words) for t in texts
    ]


def test_a_shared_prefix_is_read_once(model, monkeypatch):
    rows, original = [], Runner.predict

    def spy(self, sequences, *rest):
        rows.extend(len(sequence.unread()) for sequence in sequences)
        return original(self, sequences, *rest)

    monkeypatch.setattr(Runner, "predict", spy)
    gf.surprisal(model, ["12345a", "12345b", "123c", "123", "12345a"])
    assert sum(rows) == 1 + 5 + 3


def test_a_sentence_on_the_command_line(folder):
    shown = command("surprisal", "in the \x1b[31m hall", "-m", folder).stdout
    assert "corrected" in shown
    assert "\x1b" not in shown
    assert command("surprisal", "in the", "-m", folder, "--json").stdout.count("\n") == 2
    assert "There is no file typo.cvs" in command("surprisal", "typo.cvs").stderr


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_sap_benchmark(gpt2, data, tmp_path):
    source, output = data("sap/items_ClassicGP.pivot.csv"), tmp_path / "out.csv"
    gf.surprisal_file(gpt2, source, output, leading_space=True, unit="nats")
    ours = {(row["Sentence"], row["word_index"]): float(row["surprisal"]) for row in read(output)}
    theirs = read(data("sap/items_ClassicGP.gpt2.csv"))
    errors = [abs(ours[r["Sentence"], r["word_pos"]] - float(r["sum_surprisal"])) for r in theirs]
    print(f"largest difference {max(errors):.5f}")
    assert len(errors) == len(read(output)) == 1923
    assert max(errors) <= 0.005


SENTENCES = ["The horse raced past the barn fell.", "Naïve café-goers wouldn't, I think."]


@pytest.mark.oracle
def test_live_against_wordsprobability(gpt2):
    from wordsprobability import get_surprisal_per_word

    theirs = get_surprisal_per_word("\n".join(SENTENCES), "gpt2-small").surprisal.tolist()
    probs, spaces = (
        gpt2.next("").probs,
        [gpt2.tokenizer.token_bytes(t)[:1] == b" " for t in range(50257)],
    )
    counted_twice = math.log(1 + probs[50256] / (1 - probs[spaces].sum()))
    print(f"the first word differs by {counted_twice:.4f} nats")
    results = gf.surprisal(gpt2, SENTENCES, unit="nats")
    ours = [
        w.surprisal_corrected + counted_twice * (w.word_index == 0)
        for r in results
        for w in r.words
    ]
    assert_allclose(ours, theirs, atol=5e-4, rtol=0)


@pytest.mark.oracle
def test_live_against_minicons(gpt2):
    from minicons.scorer import IncrementalLMScorer

    scorer = IncrementalLMScorer("gpt2")
    for sentence in SENTENCES:
        (scored,) = scorer.token_score(
            sentence, surprisal=True, bos_token=True, bow_correction=True
        )
        words = gf.surprisal(gpt2, sentence, unit="nats", correction="oh-schuler").words
        starts = np.cumsum([0, *(word.tokens for word in words[:-1])])
        theirs = np.add.reduceat([value for _, value in scored[1:]], starts)
        assert_allclose([word.surprisal_corrected for word in words], theirs, atol=5e-4, rtol=0)
