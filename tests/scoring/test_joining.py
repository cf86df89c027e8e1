"""The text that is scored is the one that the participant read."""

import io

import pandas as pd
import pytest

import glassformer as gf

from ..conftest import command, load

ORDERED = {"group_by": "item", "order_by": "pos"}


@pytest.fixture
def model(folder):
    return load(folder)


def rows(words):
    return pd.DataFrame({"item": 1, "pos": range(len(words)), "word": words})


def text_of(model, table, **options):
    return gf.surprisal_table(model, table, per="text", **options)["word"].item()


def refuses(message):
    return pytest.raises(gf.InputError, match=message)


def warns(message):
    return pytest.warns(gf.GlassformerWarning, match=message)


@pytest.mark.parametrize(
    "text",
    [
        "Er sagte „nein“ und ging.",
        "Er sagte „|nein|“|, und „|ja|“ dazu.",
        "Sie rief: „Er sagt ‚nein‘ dazu.“ Dann ging sie.",  # noqa: RUF001
        "Řekl „ne“ a odešel.",
        "Powiedział „|nie|” i wyszedł.",
        "Han sa ”nej” och gick.",
        "Hän sanoi ”|ei|” ja lähti",
        "L'|homme qu'|il a vu dell'|anno",
        "वह गया|।",
        "Han sagde »nej« og gik.",
        "Er sagte «nein» und ging.",
        "Он сказал «нет», и ушёл.",
        "Dijo ¿|qué|? y “|no|” también",
        'She said "|no|" and "yes" too',
        'She said "no thanks|" and left',
        "the dogs’ bowls and “Al’s|” cat",  # noqa: RUF001
        "那個|顧客|聽說過|老闆|。",
        "我|用|iPhone 15|拍|了|3|張|，|“|好|”",  # noqa: RUF001
        "彼|は|コーヒー|を|飲んだ|。",
        "ฉัน|กิน|ข้าว",
        "나는 밥을 먹었다.",
        "The word 水 means water.",
    ],
)
def test_rows_are_joined_as_their_language_is_written(model, text):
    words = text.replace("|", " ").split()
    assert text_of(model, rows(words), **ORDERED) == text.replace("|", "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            "the suffix -ing and voor- als nadelen",
            "2 rows .* 'suffix-ing' and 'voor-als'. --join space",
        ),
        ("Alors, tu viens ?", r"'viens\?'. If there was one, use --join space"),
        ("Ja, hij komt 's avonds", "komt's"),
        ("Il dit « non » et part", "2 rows .* guillemet"),
    ],
)
def test_a_guess_is_reported_and_join_space_settles_it(model, words, message):
    with warns(message):
        text_of(model, rows(words.split()), **ORDERED)
    assert text_of(model, rows(words.split()), join="space", **ORDERED) == words


@pytest.mark.parametrize("join", ["auto", "none"])
def test_no_word_pays_for_a_space_that_its_script_lacks(model, join):
    short, long = gf.surprisal(model, [["那個", "顧客"], ["那個", "顧客", "走了"]], join=join)
    assert [word.surprisal_corrected for word in short.words] == [
        w.surprisal for w in long.words[:2]
    ]
    (spaced,) = gf.surprisal(model, [["那個", "顧客"]], join="space")
    assert (spaced.text, spaced.total == spaced.total_corrected) == ("那個 顧客", False)


def test_cloze_joins_as_surprisal_does(folder):
    model = gf.load(folder)
    with warns("No space marks the end"):
        found = gf.cloze(model, "那個", "顧客", top=2)
    assert found.probability == 2 ** -gf.surprisal(model, "顧客", context="那個").total
    word, probability = found.words[0]
    assert probability == pytest.approx(
        2 ** -gf.surprisal(model, word, context="那個").total, rel=1e-4
    )
    glued = gf.cloze(model, "ice", "berg", top=1, join="none").probability
    assert glued == 2 ** -gf.surprisal(model, "berg", context="ice", join="none").total_corrected


@pytest.mark.parametrize("labels", ["1.8 1.9 1.10 1.11", "1.8 1.9 1.1 1.11", "1.1 1.2 1.10 2.1"])
def test_positions_that_may_be_sentence_dot_word(model, labels):
    table = rows(["We", "fed", "the", "goat."]).assign(pos=labels.split())
    with pytest.raises(gf.InputError, match=r"sentence\.word"):
        text_of(model, table, **ORDERED)


@pytest.mark.parametrize("order_by", [["sent", "pos"], "sent,pos"])
def test_several_ordering_columns(model, order_by):
    table = rows(["left.", "It", "We", "rained."]).assign(sent=[10, 9, 10, 9], pos=[2, 1, 1, 2])
    with refuses("gap in 'sent'"):
        text_of(model, table, group_by="item", order_by=order_by)
    text = text_of(model, table, group_by="item", order_by=order_by, trust_rows=True)
    assert text == "It rained. We left."
    with refuses("gap in 'pos'"):
        text_of(
            model,
            table.assign(sent=[2, 1, 2, 1], pos=[3, 1, 1, 2]),
            group_by="item",
            order_by=order_by,
        )


@pytest.mark.parametrize("columns", [["kind", "region"], ["condition"]])
def test_a_forgotten_condition_is_named(model, columns):
    table = pd.DataFrame({"item": 1, "text": ["The key", "is", "The keys", "is"]})
    labels = {"region": ["subject", "verb"] * 2, columns[0]: ["good", "good", "bad", "bad"]}
    with refuses(f"Add {columns[0]} to --group-by"):
        gf.surprisal_table(
            model,
            table.assign(**{c: labels[c] for c in columns}),
            group_by="item",
            text_column="text",
        )


@pytest.mark.parametrize("score", [gf.surprisal_table, gf.cloze_table])
def test_a_blank_in_a_context(model, score):
    def run(frame):
        table = pd.DataFrame({"frame": [frame], "target": "in"})
        return score(model, table, context_column="frame", text_column="target")

    for blank in ("______.", "[MASK].", "<mask>", "\uff3f\uff3f"):
        with pytest.raises(gf.InputError, match=r"row 0: the context .* has a blank"):
            run(f"He went {blank}")
    with refuses("ends in dots"):
        run("He went ...")


@pytest.mark.parametrize("odd", ["1.220,5", "-", "#NV", "1.220"])
def test_one_odd_cell_leaves_the_decimal_comma(model, tmp_path, odd):
    (tmp_path / "in.csv").write_text(f"text;rt\nin a;301,5\nin;{odd}\n")
    gf.surprisal_file(model, tmp_path / "in.csv", output := io.StringIO())
    assert "." not in output.getvalue().replace(odd, "")


def test_the_first_text_is_shown(folder):
    flags = ["--group-by", "item", "--order-by", "s", "--order-by", "pos", "-m", folder]
    result = command("surprisal", "-", *flags, stdin=b"item,s,pos,word\n1,2,1,hall\n1,1,1,the\n")
    assert result.stderr == "The first text is read as: the hall\n"


def test_a_word_that_only_one_condition_has(model):
    both = [rows(["He", "said", that, "it"]).assign(condition=that) for that in ("that", "")]
    with refuses("Add condition to --group-by"):
        gf.surprisal_table(model, pd.concat(both), **ORDERED)


@pytest.mark.parametrize("order_by", [["pos", "sent"], ["subject", "pos"]])
def test_ordering_columns_that_look_wrong(model, order_by):
    table = rows(["a", "b"]).assign(sent=0, subject=0)
    with refuses("largest unit first"):
        text_of(model, table, group_by="item", order_by=order_by)


def test_mixed_apostrophes_and_empty_contexts(model):
    with warns("another kind of apostrophe"):
        gf.pairs_table(model, pd.DataFrame({"good": ["It\u2019s a"], "bad": ["It's in"]}))
    with warns("guessed from nothing"):
        gf.cloze_table(model, pd.DataFrame({"context": [""]}), top=1)
