import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import glassformer as gf
from glassformer.engine.running.runner import Runner

from .. import tiny
from ..conftest import command, load, log_softmax

PAIRS = [("the hall", "the hlal"), ("in a", "in b"), ("a b c", "the")]


def test_pairs_are_decided_by_total_surprisal(model):
    scored = gf.pairs_table(model, pl.DataFrame(PAIRS, ["good", "bad"], orient="row"), unit="nats")
    for row, pair in zip(scored.iter_rows(named=True), PAIRS, strict=True):
        good, bad = (-model.score(text, bos=True).total for text in pair)
        values = [row[name] for name in ("good_surprisal", "bad_surprisal", "difference")]
        assert values == pytest.approx([good, bad, bad - good], abs=1e-3)
        assert row["correct"] is (good < bad)


def test_a_pairs_shared_beginning_is_read_once(folder, monkeypatch):
    rows, original = [], Runner.predict

    def spy(self, sequences, *rest):
        rows.extend(len(sequence.unread()) for sequence in sequences)
        return original(self, sequences, *rest)

    monkeypatch.setattr(Runner, "predict", spy)
    gf.pairs_table(load(folder), pd.DataFrame({"good": ["12345a"], "bad": ["12345b"]}))
    assert sum(rows) == 1 + 5 + 2


def test_several_files_in_the_form_of_blimp(folder, tmp_path):
    short, long = "a", "a long sentence is less likely"
    files = {
        "x": [(short, long)] * 3 + [(long, short)],
        "y": [(long, short), (short, short), ("", "a")],
    }
    for name, pairs in files.items():
        rows = ({"sentence_good": g, "sentence_bad": b, "UID": name, name: 1} for g, b in pairs)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arguments = ["pairs", *sorted(tmp_path.iterdir()), "-m", folder]
    result = command(*arguments, "--by", "UID", "--json", "-o", tmp_path / "out.csv")
    summary = [json.loads(line) for line in result.stdout.splitlines()]
    counts = [(entry["group"], entry["pairs"], entry["correct"]) for entry in summary]
    assert counts == [([], 6, 3), (["x"], 4, 3), (["y"], 2, 0)]
    assert "y.jsonl, line 2, is a tie" in result.stderr
    assert "y.jsonl, line 3, has a text with nothing to score" in result.stderr
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written["correct"][:6]) == [True] * 3 + [False] * 3
    assert written["file"][6].endswith("y.jsonl")
    assert "75.0%" in command(*arguments).stdout


def test_the_interval_is_wilsons():
    """The first example of Newcombe (1998)."""
    assert gf.Accuracy("", (), 263, 81).interval == pytest.approx((0.2553, 0.3662), abs=5e-5)


@pytest.mark.oracle
def test_live_pairs_against_minicons(gpt2):
    from minicons.scorer import IncrementalLMScorer

    nouns = itertools.product(["key", "author", "pilot", "idea"], ["cabinet", "senator", "film"])
    pairs = [
        [f"The {subject}{s} near the {other}{t} {verb} old." for verb in verbs]
        for subject, other in nouns
        for s, verbs in (("", ("is", "are")), ("s", ("are", "is")))
        for t in ("", "s")
    ]
    pairs += [pair[::-1] for pair in pairs[:8]]
    ours = gf.pairs_table(gpt2, pd.DataFrame(pairs, columns=["good", "bad"]), unit="nats")
    scorer = IncrementalLMScorer("gpt2")
    good, bad = (
        np.array(scorer.sequence_score(list(texts), lambda x: x.sum().item(), bos_token=True))
        for texts in zip(*pairs, strict=True)
    )
    assert list(ours["correct"]) == list(good > bad)
    assert list(ours["difference"]) == pytest.approx(good - bad, abs=2e-3)


def words_above(model, context, floor):
    """Every word whose tokens alone are likelier than the floor, by plain passes."""
    prompt = model.tokenizer.encode(context)
    spaces = np.array([model.tokenizer.token_bytes(t)[:1] == b" " for t in range(tiny.VOCAB)])
    probs = model.next(prompt, bos=True).probs
    divisor = probs[spaces].sum() + probs[tiny.END] if context else probs[~spaces].sum()
    pending = [([], 1 / divisor)]
    while pending:
        ids, mass = pending.pop()
        after = mass * np.exp(log_softmax(model.logits([tiny.END, *prompt, *ids])[-1]))
        for token in np.flatnonzero(after[: tiny.END] >= floor):
            text = model.tokenizer.decode([*ids, token])
            word = text.removeprefix(" ") if context else text
            if text.startswith(" ") == bool(context) and not any(map(str.isspace, word)):
                pending.append(([*ids, token], after[token]))
                yield from text.split()


@pytest.mark.parametrize("context", ["in the hall", ""])
def test_cloze_equals_an_exhaustive_search(folder, context):
    model = load(folder)
    found = gf.cloze(model, context, top=12).words
    candidates = sorted(set(words_above(model, context, found[-1].probability * 0.9)))
    scored = gf.surprisal(model, candidates, context=context)
    exact = [
        (2**-result.total_corrected, word)
        for word, result in zip(candidates, scored, strict=True)
        if result.tokens[0].token.startswith(" ") == bool(context)  # "." would join the context
    ]
    exact = sorted(exact, reverse=True)[:12]
    assert [word for word, _ in found] == [word for _, word in exact]
    assert [p for _, p in found] == pytest.approx([p for p, _ in exact], rel=1e-4)


@pytest.mark.parametrize("correction", ["pimentel-meister", "oh-schuler"])
@pytest.mark.parametrize("context", ["The largest city in Uzbekistan is", "a well-", 'He said, "'])
def test_cloze_agrees_with_surprisal(gpt2, context, correction):
    words = gf.cloze(gpt2, context, top=4, correction=correction).words
    scored = gf.surprisal(gpt2, [word for word, _ in words], context=context, correction=correction)
    assert [p for _, p in words] == pytest.approx([2**-r.total_corrected for r in scored], rel=1e-4)
    assert len(words) == 4


def test_cloze_on_a_table(folder):
    model = load(folder)
    words = gf.cloze(model, "in the", top=2).words
    frame = pd.DataFrame({"a": "in", "b": "the", "target": [words[1].word, "unlikely", None]})
    scored = gf.cloze_table(model, frame, context_column=["a", "b"], text_column="target", top=2)
    assert list(scored["word_1"]) == [words[0].word] * 3
    assert list(scored["target_rank"].fillna(0)) == [2, 0, 0]
    assert scored["target_probability"][0] == pytest.approx(words[1].probability, rel=1e-4)
    assert list(scored["target_probability"] > 0) == [True, True, False]
    printed = command("cloze", "-", "--top", "2", "--json", "-m", folder, stdin=b"in the\n").stdout
    assert json.loads(printed)["word_2"] == words[1].word


def test_the_limits_of_cloze(folder, monkeypatch):
    with pytest.raises(gf.InputError, match="has 76 tokens, and the limit is 72"):
        gf.cloze(load(folder), "b" * 75)
    with pytest.raises(gf.InputError, match="has a blank"):
        gf.cloze(load(folder), "in the ___.")
    monkeypatch.setattr("glassformer.scoring.word_search.MOST_BEGINNINGS", 20)
    with pytest.warns(gf.GlassformerWarning, match="may be missing"):
        gf.cloze(load(folder), "in the", top=200)
