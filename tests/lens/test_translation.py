"""`translate`, its command, and beams on a decoder-only model."""

import gzip
import random
import re
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import glassformer as gf
from glassformer.translation.copying import SourceTokens, with_copies
from glassformer.translation.sentences import sentence_spans

from .. import tiny, tiny_seq2seq
from ..conftest import command, load, needs_native

T5, SENTENCE = "google-t5/t5-small", "I get up at 6:30 in the morning."
GERMAN = "Ich stehe um 6:30 Uhr morgens auf."
pytestmark = needs_native


def test_the_lectures_sentence():
    (result,) = gf.translate(load(T5), SENTENCE, to="de")
    grid = result.alignment()
    assert result.text == GERMAN
    assert grid.columns[grid[grid.rows.index("auf")].argmax()] == "up"
    assert grid.columns == ["I", "get", "up", "at", "6:30", "in", "the", "morning", "."]
    assert grid.values.sum(1) == pytest.approx(1, abs=1e-5)


def test_results_keep_their_order_in_any_batch():
    texts = ["", "Good morning to all of you, dear friends.", "Yes.", " ", "Thank you."]
    one, many = (gf.translate(load(T5), texts, to="fr", batch_size=size) for size in (1, 3))
    assert one == many
    assert [result.source for result in many] == texts
    assert [bool(result.text) for result in many] == [False, True, True, False, True]


def test_mistakes_are_named(gpt2, tmp_path):
    with pytest.raises(gf.InputError, match=r"no language 'es'.*de, fr and ro"):
        gf.translate(load(T5), "Hi", to="es")
    with pytest.raises(gf.InputError, match=r"Prompt 1: The source has 60. tokens"):
        gf.translate(load(T5), ["Hi", "cat " * 600], to="de")
    with pytest.warns(gf.GlassformerWarning, match="Translation 0 was cut short"):
        gf.translate(load(T5), SENTENCE, to="de", max_tokens=3)
    with pytest.raises(gf.InputError, match="is for encoder-decoder models"):
        gf.translate(gpt2, "Hi", to="de")
    with pytest.raises(gf.InputError, match="with an encoder"):
        gpt2.next(gf.Seq2Seq("a", "b"))
    with pytest.raises(gf.InputError, match="beams cannot go with top_k"):
        gpt2.generate("a", beams=2, top_k=3)
    with pytest.raises(gf.InputError, match="translates to de and nl"):
        gf.translate(gf.load(tiny_seq2seq.write(tmp_path, "marian")), "a cat")


def test_the_command_keeps_lines_in_step(tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text(f"{SENTENCE}\r\n\r\n{SENTENCE}", encoding="utf-16", newline="")
    assert command("translate", "-f", source, "--to", "de", "-o", output).returncode == 0
    assert output.read_text("utf-8") == f"{GERMAN}\n\n{GERMAN}\n"
    assert "replace" in command("translate", "-f", source, "--to", "de", "-o", source).stderr
    result = command("translate", "--to", "de", stdin=b"Hi\n" + b"cat " * 600)
    assert (result.stdout, "Line 2: The source has" in result.stderr) == ("", True)


BUDGET, MARIA = "The budget was cut by 40 percent.", "Maria will answer your questions."
WRAPPED = "The council said that it would\nnot approve the plan unless the\ncity agreed to pay.\n"


def german(*texts):
    return [result.text for result in gf.translate(load(T5), texts, to="de")]


def test_every_sentence_is_translated_and_aligned():
    first, second = german(BUDGET, MARIA)
    assert german(f"{BUDGET} {MARIA}", f"{BUDGET}\n\n{MARIA}") == [
        f"{first} {second}",
        f"{first}\n\n{second}",
    ]
    (result,) = gf.translate(load(T5), f"{BUDGET} {SENTENCE}", to="de")
    grid = result.alignment()
    assert grid.columns[grid[grid.rows.index("auf")].argmax()] == "up"
    assert grid.values.sum(1) == pytest.approx(1, abs=1e-5)
    assert not grid[0, grid.columns.index("I") :].any()


@pytest.mark.parametrize(
    "text",
    [
        'He said: "We will win.|They will lose."|(It was late.|All slept.)',
        '"Really?" she asked.|Dr. Smith paid 3.50 in the U.S. Senate.',
        'They may pronounce on it."|While he spoke, "all" slept.',
        "'It is John's.|Go on.'|我喜欢。",
    ],
)
def test_where_sentences_end(text):
    joined = text.replace("|", " ")
    assert [joined[a:b] for a, b in sentence_spans(joined, "en")] == text.split("|")


@pytest.mark.slow
def test_a_paragraph_holds_each_sentences_own_translation(data):
    lines = data("newstest2013/first500.eng").read_text("utf-8").splitlines()
    chance = random.Random(0)
    pool = chance.sample([line for line in lines if line.endswith(".")], 12)
    own = dict(zip(pool, german(*pool), strict=True))
    paragraphs = [chance.sample(pool, size) for size in (2, 5, 8)]
    found = german(*map(" ".join, paragraphs))
    assert found == [" ".join(own[line] for line in paragraph) for paragraph in paragraphs]


def test_what_the_model_has_no_token_for_is_copied():
    family = "👨\u200d👩\u200d👧"
    assert german("\u200b", "* * *", "Use </s> to end the line.", f"Good morning {family}") == [
        "\u200b",
        "* * *",
        "Verwenden Sie </s>, um die Zeile zu beenden.",
        f"Guten Morgen {family}",
    ]
    (result,) = gf.translate(load(T5), "You have {count} new messages from {sender}.", to="fr")
    assert result.text == "Vous avez {count} de nouveaux messages de {sender}."
    assert "{sender}" in result.alignment().rows


def test_placeholders_and_closing_quotes_are_kept():
    texts = [
        "%s added %(name)s to 50% of the groups.",
        'She said, "I am tired. I want to go home."',
    ]
    first, second = (result.text for result in gf.translate(load(T5), texts, to="fr"))
    assert re.fullmatch(r"%s .* %\(name\)s .* 50 ?% .*", first)
    assert re.fullmatch("Elle .* « .* »", second)


def test_a_copy_that_the_model_leaves_out_is_put_back():
    source = SourceTokens([0, 1, 2, 0], [" a", " ", "😀", " b"], [2])
    pattern = np.array([[1, 0, 0, 0], [0, 0, 0.1, 0.9]])
    assert "".join(with_copies([" x", " y"], [], source, pattern)) == " x 😀 y"


def test_a_letter_that_the_model_cannot_write():
    assert german("He is in Egypt.", "He is in Austria.") == [
        "Er ist in Ägypten.",
        "Er ist in Österreich.",
    ]


@pytest.mark.slow
def test_wrapped_lines(tmp_path):
    (tmp_path / "a.txt").write_text(f"{WRAPPED}\n{MARIA}")
    refused, joined, apart = (
        command("translate", tmp_path / "a.txt", "--to", "de", *flags)
        for flags in ([], ["--paragraphs"], ["--lines"])
    )
    assert (refused.returncode, refused.stdout) == (1, "")
    assert re.search("Line 1 .* --paragraphs .* --lines", refused.stderr)
    whole, wrapped, last = german(" ".join(WRAPPED.split()), WRAPPED, MARIA)
    assert (joined.stdout, wrapped) == (f"{whole}\n\n{last}\n", whole)
    assert apart.stdout.count("\n") == 5


@pytest.mark.slow
def test_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (source := tmp_path / "a.txt").write_text(SENTENCE)
    arguments = ["translate", "a.txt", "--to", "de", "-o"]
    assert "never replaced" in command(*arguments, "a.txt").stderr
    assert command(*arguments, "-").stdout == f"{GERMAN}\n"
    command(*arguments, "b.gz")
    assert gzip.decompress((tmp_path / "b.gz").read_bytes()).decode() == f"{GERMAN}\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "b.gz"]
    for appending in (
        arguments[:-1],
        ["surprisal", "a.txt"],
        ["perplexity", "a.txt", "-o", "c.csv"],
    ):
        with source.open("a") as output:
            launch = [sys.executable, "-m", "glassformer", *appending]
            result = subprocess.run(launch, stdout=output, stderr=subprocess.PIPE)
        assert b"redirected to the input" in result.stderr
    assert source.read_text() == SENTENCE


def test_an_answer_keeps_its_space():
    pair = gf.Seq2Seq("translate English to German: I see the cat.", "Ich sehe die")
    swept = gf.lens.sweep(load(T5), pair, {"none": []}, "prob", answers=" Katze")
    assert swept.clean == pytest.approx(0.9925, abs=1e-4)


def test_enough_beams_find_the_likeliest_text(folder):
    model, allowed = load(folder), [5, 9, 40]
    bias = {token: -1000 for token in range(tiny.VOCAB) if token not in allowed}
    found = model.generate([1, 2], beams=9, max_tokens=3, logit_bias=bias)
    texts = [list(ids) for ids in product(allowed, repeat=3)]
    assert found.ids == max(texts, key=lambda ids: model.score([1, 2, *ids]).total)
    assert model.generate("abc", beams=1) == model.generate("abc", temperature=0)
