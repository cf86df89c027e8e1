"""Tables as people save them, in and out of `surprisal_file`."""

import csv
import io
import json

import openpyxl
import pytest

import glassformer as gf

from ..conftest import command, load

pytestmark = pytest.mark.filterwarnings("ignore:.*(as a title|read as cp1252)")

CLEAN = 'id,sentence,note\n007,"Café, the\nhall",-0.5\n008,,none\n009,"a ""b"" c",\n'


@pytest.fixture
def score(folder, tmp_path):
    def run(content, name="in.csv", output="out.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        gf.surprisal_file(load(folder), tmp_path / name, tmp_path / output, **options)
        if output.endswith(".csv"):
            text = (tmp_path / output).read_text(encoding="utf-8")
            separator = ";" if ";" in text.partition("\n")[0] else ","
            return list(csv.DictReader(io.StringIO(text), delimiter=separator))
        return tmp_path / output

    return run


def separated(separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


def test_the_table_comes_back(score, tmp_path):
    rows = score(CLEAN)
    assert (
        " ".join(rows[0])
        == "id sentence note word_index word tokens surprisal surprisal_corrected entropy"
    )
    assert [(r["id"], r["word"]) for r in rows[2:5]] == [("007", "hall"), ("008", ""), ("009", "a")]
    assert (rows[0]["sentence"], rows[0]["note"], rows[3]["surprisal"]) == (
        "Café, the\nhall",
        "-0.5",
        "NA",
    )
    record = json.loads((tmp_path / "out.csv.meta.json").read_text())
    assert (record["format_version"], record["precision"], record["settings"]["unit"]) == (
        1,
        "f32",
        "bits",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        separated(";"),
        separated("\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + separated(";"),
        "Experiment 1, sentence, list A\n\n" + CLEAN,
        "Study 1: garden paths, March 2024, list A\n" + CLEAN,
        "Items,,\n" + CLEAN.replace("008", "\n,,\n008") + "\n\n",
    ],
)
@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
def test_every_way_of_saving_gives_the_clean_result(score, content, name):
    assert score(content, name, text_column="SENTENCE") == score(CLEAN)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            CLEAN,
            {"text_column": "txt"},
            "no column 'txt'. Its columns are 'id', 'sentence' and 'note'",
        ),
        ("a,b\n1,x\n2,y\n", {"text_column": "x"}, "Its columns are 'a' and 'b'"),
        (",stim,type\n0,a,sentence\n1,b,sentence\n", {}, "columns are '', 'stim' and 'type'"),
        ("text,sentence\na,b\n", {}, "--text-column"),
        ("id,text,text\n1,a,b\n", {"text_column": "text"}, "2 columns named"),
        ("id,text\n1,a\n2,b, c\n", {}, "line 3, has 3 cells"),
        ('id,text\n1,"a\n2,b\n', {}, "line 2: a quoted cell"),
        ("text\né\n".encode() + b"\xe9\n", {"encoding": "utf-8"}, "not UTF-8 text, at line 3"),
        ("", {}, "is empty"),
        ("item,word\n1,a\n,b\n", {"group_by": "item"}, "line 3, has no 'item'"),
        ('{"text": "a"}\n[1]\n', {"input_format": "jsonl"}, "line 2, is not a JSON object"),
        (
            '{"text": "\\ud83d"}\n',
            {"input_format": "jsonl"},
            "line 1: 'text' holds a lone surrogate",
        ),
        ("text\na\n", {"input_format": "xlsx"}, "cannot be read as an xlsx"),
        (CLEAN, {"output": "in.csv"}, "also the input"),
    ],
)
def test_unusable_files(score, tmp_path, content, options, message):
    with pytest.raises(gf.InputError, match=message):
        score(content, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_failure_midway_keeps_the_old_output(score, tmp_path, monkeypatch):
    before = score(CLEAN)
    monkeypatch.setattr("glassformer.scoring.predictors.left_to_right.predict", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        score("text\nother\n")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == before
    assert len(list(tmp_path.iterdir())) == 3


def test_quotation_marks_in_a_tsv_may_be_text(score):
    def words(table, **options):
        return [row["word"] for row in score(table, "in.tsv", group_by="item", **options)]

    assert words('item\tword\n1\t"no"\n') == ['"no"']
    assert words('"item"\t"word"\n1\t"no"\n') == ["no"]
    assert words('item\tword\n1\t"\n1\t"Go,"\n1\tin\n') == ['"', '"Go,"', "in"]
    for unclear in ('item\tword\trt\n1\t"Go\t2\n1\tin"\n', 'item,word\n1,"Go\n1,in"\n'):
        with pytest.raises(gf.InputError, match="line 2: a quotation mark may be text"):
            words(unclear)
        assert words(unclear, quotes=False) == ['"Go', 'in"']


@pytest.mark.parametrize(
    "content", ["Study 1\nid\ttext\n1\tin\n", "Item ID,Sentence\n1,in\n", '{ "text": "in"}']
)
def test_a_table_saved_as_txt_is_noticed(score, content):
    assert [row["word"] for row in score(content, "in.txt")] == ["in"]


def test_a_long_text_need_not_be_repeated(score):
    assert list(score("id,text\n1,a b\n", drop_text=True)[0])[:3] == ["id", "word_index", "word"]


def test_groups_keep_their_rows_in_order(score, folder):
    table = "item,region,c\n1,It,so\n2,in the,\n1,,\n1,rained,\n2,hall,\n1,.,\n"
    with pytest.raises(gf.InputError, match="line 4, continues a group"):
        score(table, group_by="item", context_column="c")
    rows = score(table, group_by="item", context_column="c", trust_rows=True)
    first, second = gf.surprisal(
        load(folder), [["It", "rained", "."], "in the hall"], context=["so", ""]
    )
    assert [row["region"] for row in rows] == ["It", "in the", "", "rained", "hall", "."]
    assert [float(rows[i]["surprisal"]) for i in (0, 3, 5)] == [w.surprisal for w in first.words]
    assert float(rows[1]["surprisal"]) == second.words[0].surprisal + second.words[1].surprisal
    assert rows[2]["surprisal"] == "NA"


def test_batches_change_nothing(score, monkeypatch):
    table = "item,word\n" + "".join(f"{i // 3},w{i}\n" for i in range(20))
    whole = score(table, group_by="item")
    monkeypatch.setattr("glassformer.scoring.jobs._TEXTS_AT_ONCE", 2)
    assert score(table, group_by="item") == whole


def test_a_row_for_each_token_or_text(score):
    words, tokens, texts = (
        score("ab the\n\nin\n", "in.txt", per=per) for per in ("word", "token", "text")
    )
    assert [(row["text_index"], row["token"]) for row in tokens] == [
        ("0", "a"),
        ("0", "b"),
        ("0", " the"),
        ("1", "in"),
    ]
    assert [(row["text"], row["words"]) for row in texts] == [("ab the", "2"), ("in", "1")]
    for rows in (tokens, texts):
        assert sum(float(r["surprisal"]) for r in rows) == pytest.approx(
            sum(float(r["surprisal"]) for r in words)
        )


def test_a_users_column_is_never_overwritten(score):
    (row,) = score("text,surprisal\na,mine\n")
    assert row["surprisal"] == "mine"
    assert float(row["glassformer_surprisal"]) > 0


@pytest.mark.filterwarnings("ignore:.*with an apostrophe")
def test_formulas_stay_text(score):
    table = "text,=a,b,c,d\n=1+1,@x,-0.5,-,+cmd\n"
    assert list(score(table)[0].items())[1] == ("'=a", "'@x")
    assert list(score(table)[0].values())[:7] == [
        "'=1+1",
        "'@x",
        "-0.5",
        "-",
        "'+cmd",
        "0",
        "'=1+1",
    ]
    assert list(score(table, exact_csv=True)[0].values())[:2] == ["=1+1", "@x"]
    cell = openpyxl.load_workbook(score(table, output="out.xlsx")).active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_json_lines_keep_their_types(score):
    lines = '{"id": "007", "n": [1.5], "text": "a"}\n\n{"id": 8, "text": null}\n'
    first, second = map(json.loads, score(lines, "in.jsonl", "out.jsonl").read_text().splitlines())
    assert (first["id"], first["n"], first["word"]) == ("007", [1.5], "a")
    assert (second["id"], second["surprisal"], "n" in second) == (8, None, False)


def test_workbooks(score, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], [], [None, "id", "text"], [None, 7, "the hall"], [None, "08", None]):
        book.active.append(row)
    book.active["B4"].number_format = "000"
    book.save(tmp_path / "in.xlsx")
    expected = score("id,text\n007,the hall\n08,\n")
    assert score(None, "in.xlsx") == expected
    rows = list(openpyxl.load_workbook(score(None, "in.xlsx", "out.xlsx")).active.values)
    assert [row[0] for row in rows] == ["id", "007", "007", "08"]
    assert rows[1][5] == pytest.approx(float(expected[0]["surprisal"]))


def test_standard_input_to_standard_output(folder):
    result = command("surprisal", "-", "-m", folder, "--per", "text", stdin=b"id,text\n1,a b\n")
    assert result.stdout.startswith(
        "id,text,words,tokens,surprisal,surprisal_corrected\n1,a b,2,3,"
    )


@pytest.mark.parametrize("name", ["in.tsv", "in.txt", "in.csv"])
def test_commas_in_texts_do_not_outvote_tabs(score, name):
    table = "story\tnum\tSentence\n1\t1\tIf so, go.\n1\t2\tRed, green, blue, and white.\n"
    rows = score(table, name, per="text", output_format="csv")
    assert [row["Sentence"] for row in rows] == ["If so, go.", "Red, green, blue, and white."]
    with pytest.raises(gf.InputError, match="'story', 'num' and 'Line'"):
        score(table.replace("Sentence", "Line"), name)
