"""Solves every shipped exercise through the page, and has `grade` agree."""

import csv
import io
import math
import re

import pytest

from glassformer.explorer.course.files import default_course

from ..conftest import command
from ..serving import running, settle
from .driving import number, press, texts, visit

pytestmark = pytest.mark.browser


def checked(page, answer=None):
    """Whether the page calls it right."""
    if answer is not None and page.locator(f"#exercise button[value='{answer}']").count():
        page.click(f"#exercise button[value='{answer}']")
    else:
        if answer is not None:
            page.get_by_label("Your answer").fill(str(answer))
        page.click("#exercise [data-key=check]")
    status = page.locator("#exercise [role=status]")
    status.filter(has_text=re.compile("^(Right|Not)")).wait_for()
    settle(page)
    return status.inner_text().startswith("Right")


def typed(page, prompt):
    page.fill("#prompt", prompt)
    settle(page)


def quoted(question):
    return re.findall("“(.*?)”", question)


def numbers(question):
    return [number(text) for text in re.findall(r"−?\d+\.\d\d(?!\d)", question)]


def count_tokens(page, question):
    typed(page, quoted(question)[0])
    assert not checked(page, 99)
    return len(texts(page, "#tokens button"))


def make_it_sure(page, question):
    assert not checked(page)
    prompts = {"Angeles": "He lives in Los", "Lanka": "He lives in Sri", "Kong": "He lives in Hong"}
    typed(page, prompts[quoted(question)[0]])


def cut_the_tail(page, question):
    few = int(re.search(r"from (\d+)", question)[1])
    for hundredths in range(5, 60, 3):
        page.fill("#top_p", f"{hundredths / 100:g}")
        settle(page)
        if int(re.search(r"(\d+) tokens? left", page.inner_text("#candidates"))[1]) >= few:
            return


def softmax(scores):
    return [100 * math.exp(score) / sum(map(math.exp, scores)) for score in scores]


def name_a_head(head):
    def solve(page, question):
        assert not checked(page, "0.0")
        return head

    return solve


def make_john_win(page, question):
    for name in JOHNS_HEADS:
        page.locator(f"[data-key^='head {name}:']").first.click()
        settle(page)
        press(page, "Switch it off")


def train(page, question):
    page.get_by_role("button", name="Train", exact=True).click()
    page.locator("#scores", has_text=re.compile("accuracy (9[89]|100)")).wait_for()
    press(page, "Pause")


def rival(page, question):
    return {"Xbox": "Microsoft", "Wii": "Nintendo", "PlayStation": "Sony"}[quoted(question)[1]]


def odds(page, question):
    first, probability, second = numbers(question)
    return probability * math.exp(second - first)


def norm(page, question):
    x, mean, deviation = numbers(question)
    return (x - mean) / deviation


def gelu(page, question):
    (x,) = numbers(question)
    return x / (1 + math.exp(-1.7 * x))


def grown(page, question):
    return page.locator("#heads > div:has-text('induction') button").first.inner_text()


JOHNS_HEADS = ("8.6", "8.10", "7.9", "7.3")
SOLUTIONS = {
    "tokens": count_tokens,
    "sure": make_it_sure,
    "cold": lambda page, _: texts(page, "button.candidate .token")[0],
    "top-p": cut_the_tail,
    "odds": odds,
    "norm": norm,
    "gelu": gelu,
    "softmax": lambda _, question: softmax(numbers(question)[-3:])[1],
    "previous": name_a_head("4.11"),
    "induction": name_a_head("5.5"),
    "mask": lambda _, question: numbers(question)[-1],
    "parameters": lambda *_: 100 * 12 * 2 * 768 * 3072 / 124_439_808,
    "word": lambda page, _: page.inner_text("#pair .words [aria-pressed=true]"),
    "rival": rival,
    "mover": name_a_head("8.6"),
    "john": make_john_win,
    "loss": lambda _, question: -math.log(numbers(question)[0] / 100),
    "sorter": train,
    "grown": grown,
    "broken": lambda page, _: press(page, "Switch off head 0.1 here"),
}


def named(page, student):
    press(page, "Exercises")
    page.get_by_label("Your name").fill(student)
    page.keyboard.press("Tab")
    settle(page)


def opened(page, exercise):
    """Its question, once its view has come."""
    page.locator("#exercise strong", has_text=exercise.title).wait_for()
    page.wait_for_selector("#error", state="hidden")
    settle(page)
    return page.inner_text("#exercise p")


def downloaded(page, path):
    press(page, "Exercises")
    with page.expect_download() as download:
        press(page, "Download my answers")
    download.value.save_as(path)
    return path


def test_every_exercise_is_solved_and_graded_alike(page, host, tmp_path):
    exercises = [variants[0] for variants in default_course().exercises.values()]
    visit(page, host.url, page="map")
    named(page, "Zoë Ng" if host.is_site else "Adam Li")
    page.get_by_role("button", name=exercises[0].title).click()
    for exercise in exercises:
        answer = SOLUTIONS[exercise.id](page, opened(page, exercise))
        assert checked(page, answer), page.inner_text("#exercise")
        if exercise is not exercises[-1]:
            page.get_by_role("button", name="Next exercise").click()
    files = [downloaded(page, tmp_path / "all.json")]
    press(page, "Close")

    named(page, "Someone else")
    page.get_by_role("button", name="Predict the rival").click()
    question = opened(page, default_course().exercises["rival"][0])
    assert not checked(page, "Apple")
    assert checked(page, rival(page, question))
    assert "first answer counts" in page.inner_text("#exercise")
    files.append(downloaded(page, tmp_path / "one.json"))

    rows = csv.DictReader(io.StringIO(command("grade", "default", *files, timeout=600).stdout))
    assert [(row["score"], row["rival"], row["error"]) for row in rows] == [
        ("20", "1", ""),
        ("0", "0", ""),
    ]


def test_a_prediction_hides_its_answer_until_it_is_made(page, tmp_path):
    (tmp_path / "own.toml").write_text(
        """
        title = "Own"
        prompt = "Once upon a"
        [[exercises]]
        id = "next"
        title = "What comes next?"
        question = "Guess."
        check = { kind = "predict" }
        """
    )
    with running("explore", "--no-browser", "--course", tmp_path / "own.toml") as server:
        page.goto(f"{server.url}?exercise=next")
        page.wait_for_selector("#exercise form")
        settle(page)
        assert "time" not in page.inner_text("body")
        page.get_by_role("button", name="give your name first").click()
        page.get_by_label("Your name").fill("Ben Li")
        page.keyboard.press("Tab")
        settle(page)
        page.get_by_role("button", name="What comes next?").click()
        page.wait_for_selector("#exercise form")
        settle(page)
        assert "give your name" not in page.inner_text("#exercise")
        assert not checked(page, "hill")
        assert "It is ␣time." in page.inner_text("#exercise")
        assert page.locator("#candidates").is_visible()
