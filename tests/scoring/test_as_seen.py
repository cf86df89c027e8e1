"""Stimuli are scored as their reader saw them, from files as they are saved."""

import io
import json
import math

import pandas as pd
import pytest

import glassformer as gf

from .. import tiny, tiny_masked
from ..conftest import command, load


def scored(job, model, path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    output = io.StringIO()
    job(model, path, output, output_format="jsonl", **options)
    return [json.loads(line) for line in output.getvalue().splitlines()]


@pytest.mark.parametrize(
    ("text", "word", "seen", "exact"),
    [
        ("Die Schlu\u0308ssel sind gro\u0308ßer.", 1, 21, 61),
        ('"The goat ate the\nsocks."', 4, 17, 40),
    ],
)
def test_accents_and_line_breaks(gpt2, tmp_path, text, word, seen, exact):
    for verbatim, bits in ((False, seen), (True, exact)):
        rows = scored(
            gf.surprisal_file, gpt2, tmp_path / "a.csv", f"text\n{text}", verbatim=verbatim
        )
        assert rows[word]["surprisal"] == pytest.approx(bits, abs=1)
        assert rows[0]["text"] == text.strip('"')


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ("a\xa0cat\u202f!", "a cat !"),
        ("a  cat \r\n sat", "a cat sat"),
        ("a c\xadat\u200b sat", "a cat sat"),
        ("a cat \n\n sat", "a cat\n\nsat"),
        ("我们\n喜欢", "我们喜欢"),
    ],
)
@pytest.mark.filterwarnings("ignore:No space marks")
def test_what_a_reader_cannot_see(folder, given, seen):
    model = load(folder)
    expected = gf.surprisal(model, seen, context=seen, verbatim=True)
    assert gf.surprisal(model, given, context=given).tokens == expected.tokens
    assert gf.surprisal(model, given, verbatim=True).text == given
    assert gf.cloze(model, given, top=1).context == seen
    assert gf.perplexity(model, given, bos=True).bytes == len(given.encode())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Кошка спит на окне.", "cp1251"),
        ("The café isn\u2019t open.", "mac-roman"),
        ("猫が窓で寝ている。", "cp932"),
    ],
)
def test_code_pages(folder, tmp_path, text, encoding):
    content = f"sentence\r\n{text}\r\n".encode(encoding)
    with pytest.warns(gf.GlassformerWarning, match=f"read as {encoding}.*{text}"):
        (row,) = scored(gf.surprisal_file, load(folder), tmp_path / "a.csv", content, per="text")
    assert row["sentence"] == text


def test_a_special_tokens_name_in_a_cell_is_text(folder):
    assert tiny.END not in [t.token_id for t in gf.surprisal(load(folder), "a<|endoftext|>").tokens]


def test_the_known_facts_form(folder, tmp_path):
    model, content = load(folder), '[\n {"prompt": "Goats eat", "attribute": "grass"}\n]\n'
    (row,) = scored(gf.cloze_file, model, tmp_path / "a.json", content, top=1)
    assert row["target_probability"] == gf.cloze(model, "Goats eat", "grass", top=1).probability
    with pytest.raises(gf.InputError, match="must be an array of objects"):
        scored(gf.cloze_file, model, tmp_path / "a.json", "[1]")


def test_lamas_form(masked_folder, tmp_path):
    model, entry = (
        load(masked_folder),
        {"masked_sentences": ["the [MASK] sat."], "obj_label": "cat"},
    )
    (row,) = scored(gf.cloze_file, model, tmp_path / "a.jsonl", json.dumps(entry))
    assert row["target_probability"] == gf.cloze(model, "the ___ sat.", "cat").probability
    assert row["masked_sentences"] == entry["masked_sentences"]


@pytest.mark.filterwarnings("ignore:.*(cannot spell|unknown word)")
def test_an_unknown_word_has_no_value(tmp_path):
    model = gf.load(tiny_masked.write(tmp_path, "bert"))
    (result,) = gf.surprisal(model, [["the", "猫 cat", "sat."]])
    assert [math.isnan(word.surprisal) for word in result.words] == [False, True, False, False]
    assert [math.isnan(region.surprisal) for region in result.regions] == [False, True, False]
    assert math.isnan(result.total)
    assert math.isnan(gf.cloze(model, "the ___ sat.", "猫").probability)
    pair = gf.pairs_table(model, pd.DataFrame({"good": ["the 猫"], "bad": ["the cat"]}))
    assert pair["correct"].isna().all()


@pytest.mark.filterwarnings("ignore:The (tokenizer has no token|config)")
def test_a_character_that_is_dropped(tmp_path):
    tiny.tokenizer(without="z").save(str(tiny.write(tmp_path) / "tokenizer.json"))
    model = gf.load(tmp_path)
    assert [math.isnan(w.surprisal) for w in gf.surprisal(model, "a zoo").words] == [False, True]
    with pytest.raises(gf.InputError, match=r"no token for 'z'.*no perplexity"):
        gf.perplexity(model, "a zoo")


@pytest.mark.slow
def test_the_users_words_are_the_words_that_are_masked():
    model = load("google-bert/bert-base-multilingual-cased")
    (result,) = gf.surprisal(model, [["我们", "喜欢", "语言学", "。"]])
    bits = [word.surprisal for word in result.words[:3]]
    assert bits == pytest.approx([14.76, 6.23, 15.03], abs=0.01)


def test_a_blank_has_no_surprisal(masked_folder):
    with pytest.raises(gf.InputError, match="has a blank"):
        gf.surprisal(load(masked_folder), "the [MASK] sat.")


def test_a_number_that_a_sheet_shows_otherwise(folder, tmp_path):
    pytest.importorskip("pyarrow")
    import openpyxl

    book, output = openpyxl.Workbook(), io.StringIO()
    for row in (["text", "share"], ["a cat", 0.25], [0.5, 1]):
        book.active.append(row)
    book.active["B2"].number_format = book.active["B3"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    for name in ("out.xlsx", "out.parquet"):
        gf.surprisal_file(load(folder), tmp_path / "a.xlsx", tmp_path / name, per="text")
    assert list(pd.read_excel(tmp_path / "out.xlsx")["share"]) == [0.25, 1]
    assert list(pd.read_parquet(tmp_path / "out.parquet")["share"]) == [0.25, 1]
    book.active["A3"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(gf.InputError, match=r"line 3: 'text' holds 0\.5"):
        gf.surprisal_file(load(folder), tmp_path / "a.xlsx", output)


def test_perplexity_counts_only_what_is_scored(gpt2):
    result = gf.perplexity(gpt2, "The cat sat.")
    assert (result.tokens, result.words, result.bytes) == (3, 2, len(" cat sat."))


@pytest.mark.slow
def test_every_layer_fits_80_columns():
    result = command(
        "surprisal", "The horse raced past the barn fell.", "--layers", "all", COLUMNS=80
    )
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("fell.")]
    assert [len(row) for row in rows] == [6, 8, 7]
    assert rows[-1][-1] == rows[0][2]


def test_cloze_needs_no_particular_letter():
    model = gf.Trainer("a cat sat on a mat " * 40, n_layers=1, d_model=16, context=16).to_model()
    word, probability = gf.cloze(model, "a cat", top=1).words[0]
    scored = gf.surprisal(model, word, context="a cat").words[0]
    assert probability == pytest.approx(2**-scored.surprisal_corrected, rel=1e-3)
