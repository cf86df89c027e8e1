"""The tables that experiments produce: a row for each word, and files saved from R."""

import csv
import gzip
import hashlib
import io
import json
import math
import random

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st

import glassformer as gf

from .. import tiny
from ..conftest import command, load, needs_native

WORDS = ["A", "cold", "wind", "blew."]
ORDERED = {"group_by": "item", "order_by": "pos"}


@pytest.fixture
def model(folder):
    return load(folder)


@pytest.fixture
def written(model, tmp_path):
    def run(content, name="in.csv", models=model, **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        output = io.StringIO()
        gf.surprisal_file(models, tmp_path / name, output, **options)
        return output.getvalue()

    return run


@pytest.fixture
def score(written):
    def run(*arguments, **options):
        text = written(*arguments, output_format="csv", decimal=".", **options)
        return list(csv.DictReader(io.StringIO(text)))

    return run


def bits(rows, column="surprisal"):
    return pytest.approx([float(row[column]) for row in rows], abs=1e-4)


def plain(model, text, **options):
    return [word.surprisal for word in gf.surprisal(model, text, **options).words]


def refuses(message):
    return pytest.raises(gf.InputError, match=message)


def warns(message):
    return pytest.warns(gf.GlassformerWarning, match=message)


@pytest.mark.parametrize(
    "labels", ["1 2 3 4", "0 1.0 02 3", "w1 w2 w3 w4", "1 1.5 1.75 2", "10 20 30 40"]
)
def test_rows_are_scored_in_the_order_of_their_positions(score, model, labels):
    order, labels = [2, 0, 3, 1], labels.split()
    rows = score(
        "item,pos,word\n" + "".join(f"1,{labels[i]},{WORDS[i]}\n" for i in order), **ORDERED
    )
    assert bits(rows) == [plain(model, " ".join(WORDS))[i] for i in order]


@pytest.mark.slow
@needs_native
@given(st.integers(0, 10**6))
def test_any_long_table_gives_the_bits_of_its_plain_text(folder, seed):
    chance, model = random.Random(seed), load(folder)
    texts = [chance.choices(WORDS, k=chance.randint(1, 12)) for _ in range(3)]
    rows = [(i, pos, word) for i, text in enumerate(texts) for pos, word in enumerate(text)]
    rows += chance.choices(rows, k=20)
    chance.shuffle(rows)
    scored = gf.surprisal_table(
        model, pd.DataFrame(rows, columns=["item", "pos", "word"]), **ORDERED
    )
    expected = [plain(model, " ".join(text)) for text in texts]
    assert scored["surprisal"].tolist() == [expected[i][pos] for i, pos, _ in rows]


LONG = "who,item,pos,word\na,1,1,A\na,1,2,cold\na,1,3,wind\nb,1,1,A\nb,1,3,wind\n"


def test_a_long_table_by_text_and_by_token(score, model):
    (row,) = score(LONG, per="text", **ORDERED)
    assert list(row.values())[:3] == ["1", "A cold wind", "3"]
    assert "".join(r["token"] for r in score(LONG, per="token", **ORDERED)) == "A cold windA wind"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "1,1,A\n1,2,cold\n1,2,warm\n",
            "line 4, has 'warm' at the position where line 3 has 'cold'",
        ),
        ("1,1,A\n1,NA,cold\n", "line 3, has no 'pos'"),
    ],
)
def test_positions_that_cannot_be(score, body, message):
    with pytest.raises(gf.InputError, match=message):
        score(f"item,pos,word\n{body}", **ORDERED)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1,1,A\n1,3,wind\n", "line 3, comes after a gap"),
        ("1,2,cold\n1,3,wind\n", "line 2, comes after a gap"),
        ("1,pre,A\n1,crit,wind\n", "a guess: 'wind A'"),
        ("1,c-2,A\n1,c-1,wind\n", "the order is a guess"),
        ("1,1,\n1,2,wind\n", "line 2, has no word"),
    ],
)
def test_doubtful_positions(score, body, message):
    with refuses(f"{message}.*--trust-rows"):
        score(f"item,pos,word\n{body}", **ORDERED)
    assert len(score(f"item,pos,word\n{body}", **ORDERED, trust_rows=True)) == 2


def test_a_gap_is_found_without_order_by(score):
    with refuses("line 3, comes after a gap in 'pos'"):
        score("item,pos,word\n1,1,A\n1,3,wind\n", group_by="item")


def test_interleaved_texts_whose_positions_rise_are_ordinary(score, model):
    rows = score("item,pos,word\n1,1,A\n2,1,A\n1,2,wind\n2,2,cold\n", group_by="item")
    assert bits(rows[::2]) == plain(model, "A wind")


def test_offsets_and_regions_need_not_count_up(score):
    assert len(score("item,pos,word\n1,0,A\n1,2,cold\n1,7,wind\n1,12,blew.\n", **ORDERED)) == 4
    with warns("line 3, follows a 'pos'"):
        assert len(score("item,pos,region\n1,1,A wind\n1,3,blew.\n", **ORDERED)) == 2


def test_positions_may_run_on_from_text_to_text(score):
    assert len(score("item,pos,word\n1,1,A\n1,2,wind\n2,3,A\n", **ORDERED)) == 3


@pytest.mark.parametrize(
    ("table", "column"), [(LONG, "pos"), ("item,rt,n,word\n1,250,2,wind\n1,240,1,A\n", "n")]
)
def test_unused_positions_are_pointed_out(score, table, column):
    with refuses(f"Use --order-by {column}"):
        score(table, group_by="item")


def test_participants_who_are_joined_into_one_text_are_pointed_out(score):
    with refuses("Add who to --group-by"):
        score("who,item,word\na,1,A\na,1,wind\nb,1,A\nb,1,wind\n", group_by="item")


def test_reading_times_are_not_taken_for_positions(score):
    assert len(score("item,pos,rt,word\n1,1,250,A\n1,2,240,wind\n", group_by="item")) == 2


@pytest.mark.parametrize(("column", "outcome"), [("sentence", warns), ("word", refuses)])
def test_word_rows_without_groups_are_pointed_out(score, column, outcome):
    with outcome("--group-by"):
        score("sentence,pos,word\nA wind,1,A\nA wind,2,wind\n", text_column=column)


@pytest.mark.parametrize(
    "text",
    ["an ice-|cold wind", "ice|-cold", "no—|never", "pre- |and post", "so - |what", "at |-5"],
)
def test_hyphens(model, text):
    (result,) = gf.surprisal(model, [text.replace("|", " ").split()])
    assert result.text == text.replace("|", "")


def test_no_join_holds_after_a_context_too(gpt2, score, model):
    result = gf.surprisal(gpt2, "fully", context="She was very kind and thought", join="none")
    assert result.total == pytest.approx(4.07, abs=0.005)
    rows = score("c,text\nice,berg\nice, berg\n", context_column="c", join="none")
    tails = [gf.surprisal(model, text).tokens[3:] for text in ("iceberg", "ice berg")]
    assert bits(rows) == [sum(token.surprisal for token in tail) for tail in tails]


def test_no_token_runs_from_the_context_into_the_text(model):
    result = gf.surprisal(model, "l", context="hal", join="none", unit="nats")
    ids = [*model.tokenizer.encode("hal"), *model.tokenizer.encode("l")]
    assert result.total == pytest.approx(-model.score(ids, bos=True).logprobs[-1], abs=1e-5)


def test_several_contexts_are_joined_in_order(folder, model):
    flags = ["--context-column", "a", "--context-column", "b", "--json", "-m", folder]
    result = command("surprisal", "-", *flags, stdin=b"b,a,text\nA cold,So.,wind\n")
    assert bits([json.loads(result.stdout)]) == plain(model, "wind", context="So. A cold")


@pytest.mark.parametrize(
    "arguments",
    [
        ["surprisal", "-", "--text-column", "a", "--text-column", "b"],
        ["next", "a", "-m", "a", "--model=b"],
        ["generate", "a", "-n1", "-n", "2"],
        ["next", "a", "--bos", "--no-bos"],
    ],
)
@pytest.mark.slow
def test_no_repeated_flag_is_dropped(arguments):
    result = command(*arguments)
    assert (result.returncode, "more than once" in result.stderr) == (2, True)


def test_a_flag_may_be_repeated_alike(folder):
    assert command("next", "a", "-m", folder, "-m", folder, "--json", "--json").returncode == 0


def test_a_bare_na_is_missing(score, model, recwarn):
    table = '"item","word","c"\n1,"A",NA\n1,NA,NA\n1,"NA",NA\n'
    rows = score(table, group_by="item", context_column="c")
    (said,) = (str(w.message) for w in recwarn if w.category is gf.GlassformerWarning)
    assert "--keep-na" in said
    assert rows[1]["surprisal"] == "NA"
    assert bits(rows[::2]) == plain(model, "A NA")
    assert bits(score(table, group_by="item", keep_na=True)) == plain(model, "A NA NA")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::glassformer.GlassformerWarning")
@pytest.mark.parametrize("kind", ["csv", "tsv"])
@pytest.mark.parametrize("text", ["+wh", "'+wh", "- so", "NA", '"No,"', "a;=1", "a\tb"])
def test_our_output_reads_back_as_the_same_text(written, text, kind):
    options = {"per": "text", "text_column": "text"}
    first = written(json.dumps({"id": 1, "text": text}), "in.jsonl", output_format=kind, **options)
    again = json.loads(written(first, f"again.{kind}", output_format="jsonl", **options))
    assert again["text"] == text
    assert float(again["surprisal"]) == again["glassformer_surprisal"]


def test_guarded_columns_are_named(score):
    with warns("Cells of 'cond' that .* --exact-csv"):
        assert score("cond,n,text\n+wh,-1,Who\n")[0]["cond"] == "'+wh"


def test_speech_in_a_tsv_keeps_its_quotation_marks(score):
    def words(*cells):
        table = "item\tword\n" + "".join(f"1\t{cell}\n" for cell in cells)
        return [row["word"] for row in score(table, "in.tsv", group_by="item")]

    assert words('"Oh,"', "said", '"Al"') == ['"Oh,"', "said", '"Al"']
    assert words('"Oh,"', "said", "Al,") == ['"Oh,"', "said", "Al,"]
    assert words('"a,"', '"b,"', '"c,"', "d") == ["a,", "b,", "c,", "d"]
    for cell in ('"Oh,"', '"Oh, no"'):
        with pytest.raises(gf.InputError, match="--no-quotes for text"):
            words(cell, "said")


@pytest.mark.parametrize(
    "table",
    [
        '"id" "text"\n"1" 7 "say \\"no\\""\n"2" 8 "A wind"\n',
        '"id"\t"text"\n"1"\t7\t"say \\"no\\""\n"2"\t8\t"A wind"\n',
        '"id"\t"text"\t"note"\n"1"\t7\t"say \\"no\\""\t\n"2"\t8\t"A wind"\t\n',
        'id\ttext\n1\t7\tsay "no"\n2\t8\tA wind\n',
        '"","id","text"\n"1",7,"say ""no"""\n"2",8,"A wind"\n',
    ],
)
def test_what_r_writes(score, written, table):
    for content in (table, written(table, "in.txt", per="text")):
        rows = score(content, "in.txt", per="text", text_column="text")
        assert [(r[""], r["id"], r["text"]) for r in rows] == [
            ("1", "7", 'say "no"'),
            ("2", "8", "A wind"),
        ]


def test_row_names_are_not_guessed(score):
    with pytest.raises(gf.InputError, match="may be R's row names"):
        score('"id","text"\n"1","A wind",\n')
    with pytest.raises(gf.InputError, match="has 3 cells"):
        score("id,text\n1,Well, no\n2,Oh, yes\n")


def test_the_output_has_the_separator_and_decimal_mark_of_the_input(written, model):
    (value,) = plain(model, "A")
    header, row = written('"text";"rt"\n"A";3,5\n"";NA\n').splitlines()[:2]
    assert header.startswith("text;rt;")
    assert row.startswith(f"A;3,5;0;A;1;{str(value).replace('.', ',')};")
    assert f"\t{value}\t" in written("text\tcount\nA\t1,250\n", "in.tsv")


def test_a_file_with_no_header(score, model):
    table = "1\tA wind, then rain, then snow\n2\tA cold, wet, day\n"
    with pytest.raises(gf.InputError, match="--no-header"):
        score(table, "in.tsv")
    rows = score(table, "in.tsv", header=False, text_column=2)
    assert bits(rows[:2]) == plain(model, "A wind,")
    with refuses("holds only numbers"):
        score(table, "in.tsv", header=False, text_column=1)


def test_several_models(folder, model, tmp_path):
    other = tiny.write(tmp_path / "other-1", model_type="llama")
    flags = ["--group-by", "item", "--order-by", "pos", "-o", tmp_path / "out.csv"]
    command("surprisal", "-", "-m", other, "-m", folder, *flags, stdin=LONG.encode())
    rows = pd.read_csv(tmp_path / "out.csv").to_dict("records")[:3]
    assert bits(rows, "surprisal_other_1") == plain(gf.load(other), "A cold wind")
    assert bits(rows, f"surprisal_{folder.name}") == plain(model, "A cold wind")
    record = json.loads((tmp_path / "out.csv.meta.json").read_text())
    assert [run["model"] for run in record["models"]] == [str(other), str(folder)]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_comes_back_as_its_kind(model, library):
    frame = library.DataFrame({"id": [7, 8], "text": ["A wind", None]})
    scored = gf.surprisal_table(model, frame)
    assert type(scored) is type(frame)
    assert (list(scored["id"]), scored["id"].dtype) == ([7, 7, 8], frame["id"].dtype)
    *values, missing = scored["surprisal"]
    assert values == plain(model, "A wind")
    assert missing is None or math.isnan(missing)
    assert list(frame.columns) == ["id", "text"]


def test_a_pandas_frame_keeps_its_index_and_labels(model):
    frame = pd.DataFrame([["b", 1], ["a", 1]], index=[5, 3])
    scored = gf.surprisal_table({"x": model, "y": model}, frame, text_column=0, group_by=1)
    assert (list(scored.index), list(scored.columns[:2])) == ([5, 3], [0, 1])
    assert list(scored["surprisal_x"]) == list(scored["surprisal_y"]) == plain(model, "b a")


def test_gzip_and_parquet(model, tmp_path):
    pytest.importorskip("pyarrow")  # which Windows on ARM lacks
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"id,rt,text\n007,0.50,A wind\n"))
    gf.surprisal_file(model, tmp_path / "in.csv.gz", tmp_path / "a.parquet", per="text")
    first = pl.read_parquet(tmp_path / "a.parquet")
    assert first.row(0)[:3] == ("007", 0.5, "A wind")
    record = json.loads((tmp_path / "a.parquet.meta.json").read_text())
    digest = hashlib.sha256((tmp_path / "in.csv.gz").read_bytes()).hexdigest()
    assert record["inputs"][0]["sha256"] == digest
    first.select("text", n=pl.lit(3, pl.Int8)).write_parquet(tmp_path / "b.parquet")
    for name in ("c.parquet", "c.tsv.gz"):
        gf.surprisal_file(model, tmp_path / "b.parquet", tmp_path / name)
    assert pl.read_parquet(tmp_path / "c.parquet")["n"].dtype == pl.Int8
    assert bits(pd.read_table(tmp_path / "c.tsv.gz").to_dict("records")) == plain(model, "A wind")


@pytest.mark.parametrize("name", ["in.csv.gz", "in.parquet"])
def test_damaged_archives(model, tmp_path, name):
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    (tmp_path / name).write_bytes(gzip.compress(b"text\nA wind\n")[:-6])
    with pytest.raises(gf.InputError, match=r"damaged|cannot be read as Parquet"):
        gf.surprisal_file(model, tmp_path / name, io.StringIO())


def test_an_iterator_of_ordering_columns_is_not_used_up(written):
    table = "item,pos,word\n1,2,wind\n1,1,A\n"
    assert written(table, group_by="item", order_by=iter(["pos"])) == written(table, **ORDERED)


def test_an_output_that_is_no_file(model, tmp_path):
    (tmp_path / "in.txt").write_text("A wind")
    with pytest.raises(gf.InputError, match="path or a text stream, not None"):
        gf.surprisal_file(model, tmp_path / "in.txt", None)
