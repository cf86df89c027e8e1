"""`translate`, its command, and beams on a decoder-only model."""

from itertools import product

import pytest

import glassformer as gf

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
    with pytest.raises(gf.InputError, match="needs an encoder-decoder"):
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


def test_enough_beams_find_the_likeliest_text(folder):
    model, allowed = load(folder), [5, 9, 40]
    bias = {token: -1000 for token in range(tiny.VOCAB) if token not in allowed}
    found = model.generate([1, 2], beams=9, max_tokens=3, logit_bias=bias)
    texts = [list(ids) for ids in product(allowed, repeat=3)]
    assert found.ids == max(texts, key=lambda ids: model.score([1, 2, *ids]).total)
    assert model.generate("abc", beams=1) == model.generate("abc", temperature=0)
