"""A course's file, its checks, and grading."""

import csv
import json

import pytest

import glassformer as gf
from glassformer.explorer.course.files import Course, default_course, variant_for
from glassformer.explorer.exercises.posing import judged, posed, try_out
from glassformer.explorer.models import ModelList, ModelSource
from glassformer.explorer.view import View

from ..conftest import command, load, needs_native

COURSE = """\
title = "Mine"
model = "MODEL"
prompt = "abc"

[[exercises]]
id = "chance"
title = "A number"
question = "It has {n} tokens. How likely is {letter}?"
values = { n = { of = "tokens" } }
check = { kind = "number", of = "probability", token = "{letter}", percent = true, tolerance = 0.01 }
variants = [{ letter = "x" }, { letter = "y" }]

[[exercises]]
id = "next"
title = "A prediction"
question = "What follows?"
view = { stop = 2 }
then = { prompt = "abcd" }
check = { kind = "predict" }

[[exercises]]
id = "long"
title = "A goal"
question = "Write six tokens."
check = { kind = "goal", of = "tokens", at_least = 6, may_change = ["prompt", "heads"], most_heads = 1 }
"""


def opened(folder, text=COURSE):
    course = Course(text.replace("MODEL", "tiny"), "mine.toml")
    models = ModelList([ModelSource.given("tiny", load(folder))], course=course)
    try_out(models)
    return models


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('title = "Mine"', 'titel = "Mine"', "line 1: titel: there is no such key"),
        ('model = "MODEL"', 'model = "other"', "line 2: Its exercises are about other"),
        ("tolerance = 0.01", "tolerance = 0.01, sugar = 1", "line 10: sugar: there is no such key"),
        ("How likely is {letter}", "How likely is {leter}", "line 8: {leter} is no value"),
        ('letter = "y"', 'letter = "yyy"', "line 10: The token 'yyy' is 3 tokens"),
        (
            '{ of = "tokens" }',
            '{ of = "tap", tap = "embed", at = [9] }',
            "line 9: at needs a number",
        ),
        ('id = "next"', 'id = "chance"', "line 13: An earlier exercise has the id"),
        ("stop = 2", "stop = 99", "line 17: stop: Input should be less than or equal to 16"),
        ("stop = 2", "stop = 2, layer = 99", "line 17: layer"),
        ('"predict" }', '"predict", choices = ["?"] }', "line 19: The model's answer"),
        ('kind = "predict"', 'kind = "guess"', "line 19: check: its kind is"),
        ('"predict"', '"find", of = "induction", at_least = 1', "line 19: No head reaches 1"),
        ("at_least = 6", "at_least = 2", "line 25: The goal is met before"),
        ('id = "next"', 'id = "Q3"', "line 14: id: it has up to 40 small letters"),
        ('of = "tokens", at_least', 'of = "chance", token = "a", at_least', "line 25: .*at most 1"),
        ('id = "next"', 'id = "score"', "line 13: The grades have a column 'score'"),
        (
            '[[exercises]]\nid = "long"',
            '[[exercise]]\nid = "long"',
            "line 21: exercise: there is no",
        ),
        ("percent = true, tolerance = 0.01", "tolerance = 0.5", "line 10: .*set percent = true"),
        ('"abcd"', '"abcd "', "line 19: The prompt ends in a space"),
        ('title = "A goal"', "title = A goal", r"not valid TOML.*line 23"),
    ],
)
def test_a_mistake_is_reported_with_its_line(folder, old, new, message):
    with pytest.raises(gf.InputError, match=message.replace("{", r"\{")):
        opened(folder, COURSE.replace(old, new))


def test_answers_are_judged_by_the_model(folder):
    models, model = opened(folder), load(folder)
    (_, chance), (prediction,), (goal,) = models.course.exercises.values()
    assert posed(models, chance)["question"] == "It has 3 tokens. How likely is y?"
    right = 100 * model.next("abc").probs[model.tokenizer.encode("y")[0]]
    for answer, is_right in [
        (f"{right:.3f}", True),
        (f" {right:.3f} %".replace(".", ","), True),
        (f"{right + 0.02}", False),
        ("nan", False),
        ("", False),
    ]:
        assert judged(models, chance, answer, None).is_right == is_right
    best, second = (candidate.text for candidate in model.next("abcd").top(2))
    assert [judged(models, prediction, text, None).is_right for text in (best, second)] == [
        True,
        False,
    ]

    def reached(**view):
        return judged(models, goal, "", View.model_validate(view))

    head = {"kind": "head", "layer": 0, "factor": 0}
    assert reached(prompt="abcdef", changes=[head]).is_right
    assert reached(prompt="abcde")[:2] == (
        False,
        "That gives 5. Only changes to the prompt and heads count.",
    )
    assert "1 are allowed" in reached(prompt="abcdef", changes=[head, head | {"index": 1}]).message
    assert "Only whole heads" in reached(prompt="abcdef", changes=[head | {"factor": 9}]).message


def test_grade_recomputes_and_a_damaged_file_is_one_rows_error(folder, tmp_path):
    (tmp_path / "mine.toml").write_text(
        COURSE.replace('"MODEL"', json.dumps(str(folder))), "utf-8-sig"
    )
    model, name = load(folder), "=Zoë  Ng"
    letter = "xy"[variant_for(" =zoë ng", "chance", 2)]
    right = 100 * model.next("abc").probs[model.tokenizer.encode(letter)[0]]
    answers = {
        "chance": {"answer": f"{right:.3f}", "is_right": False},
        "long": {"answer": "", "is_right": True, "view": {"prompt": "ab"}},
    }
    whole = {
        "format": "glassformer answers",
        "version": 1,
        "course": "Mine",
        "student": name,
        "answers": answers,
    }
    files = {
        "a": json.dumps(whole),
        "b": json.dumps(whole)[:60],
        "c": json.dumps(whole | {"version": 2}),
    }
    files["d"] = json.dumps(whole | {"course": "Other"})
    files["e"] = json.dumps(whole | {"student": "", "answers": {}})
    for stem, text in files.items():
        (tmp_path / stem).write_text(text, "utf-8")
    paths = [tmp_path / stem for stem in (*files, "missing")]
    assert (
        command("grade", tmp_path / "mine.toml", *paths, "-o", tmp_path / "out.csv").returncode == 0
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        first, *others = csv.DictReader(file)
    nameless = others.pop(-2)
    assert (nameless["error"], nameless["score"]) == ("The student gave no name.", "0")
    assert [first[key] for key in ("student", "score", "chance", "next", "long")] == [
        f"'{name}",
        "1",
        "1",
        "",
        "0",
    ]
    for row, cause in zip(
        others, ("damaged", "later Glassformer", "another course", "Cannot read"), strict=True
    ):
        assert (cause in row["error"], row["score"]) == (True, "")
    assert command("grade", tmp_path / "mine.toml", paths[0], "-o", paths[0]).returncode == 1


def test_grade_fails_if_every_file_has_an_error_and_still_writes_the_table(folder, tmp_path):
    course, damaged, table = (tmp_path / name for name in ("mine.toml", "a.json", "out.csv"))
    course.write_text(COURSE.replace('"MODEL"', json.dumps(str(folder))), "utf-8")
    damaged.write_text("{", "utf-8")
    result = command("grade", course, damaged, tmp_path / "missing.json", "-o", table)
    assert result.returncode == 1
    assert "Every file has an error" in result.stderr
    with table.open(encoding="utf-8-sig") as file:
        assert [bool(row["error"]) for row in csv.DictReader(file)] == [True, True]


def test_the_course_is_written_out_but_never_over_a_file(tmp_path):
    path = tmp_path / "course.toml"
    assert command("course", "-o", path).returncode == 0
    assert len(Course(path.read_text("utf-8"), "").exercises) == 20
    assert command("course", "-o", path).returncode == 1


@needs_native
@pytest.mark.slow
def test_the_default_course_has_no_mistake(gpt2):
    models = ModelList([ModelSource.given("gpt2", gpt2)])
    assert models.course is default_course()
    try_out(models)


@pytest.mark.slow
def test_a_word_without_its_space_is_refused_unless_it_is_meant(gpt2):
    def tried(token, more=""):
        text = f"""title = "Mine"
        prompt = "The train from Manchester arrived in"
        [[exercises]]
        id = "city"
        title = "A loss"
        question = "How large?"
        check = {{ kind = "number", of = "loss", token = "{token}", tolerance = 0.1 }}
        {more}"""
        try_out(ModelList([ModelSource.given("gpt2", gpt2)], course=Course(text, "mine.toml")))

    with pytest.raises(gf.InputError, match="line 7: 'London' lacks the leading space"):
        tried("London")
    tried(" London")
    tried("London", "odd_spaces = true")


def test_a_name_chooses_the_same_variant_however_it_is_typed():
    assert variant_for(" ZOE\u0308  Ng", "sure", 50) == variant_for("zo\u00eb ng", "sure", 50)
    assert variant_for("Zoe Ng", "sure", 50) != variant_for("zo\u00eb ng", "sure", 50)
