"""The Translate page shows the library's numbers."""

import re

import numpy as np
import pytest

import glassformer as gf
from glassformer.display.text import percent

from ..serving import running, settle
from .driving import (
    TRANSLATOR,
    copied_script_output,
    layout_problems,
    linked,
    number,
    press,
    texts,
    title,
    visit,
)

pytestmark = pytest.mark.browser

SENTENCE = "I get up at 6:30 in the morning."


@pytest.mark.filterwarnings("ignore:Translation 0 was cut short")
def test_translate(page, host):
    model, url = host.load(TRANSLATOR), host.url
    (result,) = gf.translate(model, SENTENCE, to="de")
    visit(page, url, stop=9)
    press(page, "See a real model translate it")
    page.wait_for_selector("#translation strong")
    assert (title(page), texts(page, "#translation strong")) == ("Translate", [result.text])
    grid = result.alignment()
    word = grid.rows.index("auf")
    press(page, f"Word {word}: auf")
    assert f"{grid[word].max():.0%}" in texts(page, "#stage svg text.orange")
    assert layout_problems(page) == []

    off = [f"cross.{layer}.{head}" for layer in (3, 4, 5) for head in range(8)][:-1]
    visit(page, url, page="translate", off=off)
    press(page, "cross head 5.7")
    press(page, "Switch it off")
    edits = [gf.Zero(f"blocks.{layer}.cross_attn.z") for layer in (3, 4, 5)]
    (edited,) = gf.translate(model, SENTENCE, to="de", edits=edits, max_tokens=48)
    assert texts(page, "#translation strong") == [edited.text] != [result.text]
    press(page, "Switch all on")

    page.get_by_label("Your own translation").fill("Ich schlafe.")
    press(page, "Run")
    scores = model.score(gf.Seq2Seq(f"translate English to German: {SENTENCE}", "Ich schlafe."))
    assert set(map(percent, np.exp(scores.logprobs))) <= set(texts(page, "#stage svg text"))


@pytest.mark.parametrize("shown", [None, "cross.4.2", "encoder.1.3"])
def test_the_script_prints_what_is_in_view(page, host, shown):
    state = {"target": "Ich schlafe.", "off": "cross.5.0"} | ({"shown": shown} if shown else {})
    visit(page, host.url, page="translate", **state)
    text, *lines = copied_script_output(page).splitlines()
    tokens = [line for line in lines if line[0].isdigit()]
    assert [text] == texts(page, "#translation strong")
    in_view = [t for t in texts(page, "figure:has-text('of your translation') text") if "%" in t]
    printed = [number(line.split()[0]) for line in tokens]
    assert [number(t.lstrip("<")) for t in in_view] == pytest.approx(printed, abs=0.03)

    total, first_word = lines[len(tokens) :][:2]
    assert total.split()[-1].replace("-", "−") in page.inner_text(
        "figure:has-text('of your translation')"
    )
    assert re.findall(r"\d+%", first_word) == texts(page, "#stage svg text.orange")


def test_a_long_sentence_keeps_its_labels(page, host):
    source = (
        "The old government of the country decided yesterday that all children who live in the "
        "northern cities should get free meals at school every day."
    )
    visit(page, host.url, page="translate", source=source)
    assert set(re.findall(r"\w+", source)) <= set(texts(page, "figure.tall text"))
    assert "␣cities" in texts(page, "figure:has-text('square, and the') text")
    assert layout_problems(page) == []


def test_the_form_and_the_words_do_what_they_show(page, host):
    visit(page, host.url, page="translate", target="Ich schlafe.")
    page.get_by_label("English").fill("I see the cat.")
    press(page, "Run")
    assert page.get_by_label("Your own translation").input_value() == ""

    page.get_by_label("Language").select_option("fr")
    settle(page)
    page.locator('[data-key^="Word 1:"] rect').click(
        position={"x": 4, "y": 14}
    )  # beside its letters
    settle(page)
    assert (linked(page)["to"], linked(page)["part"]) == (["fr"], ["1"])
    assert "chat" in page.inner_text("#translation")


def test_it_asks_before_it_downloads(page, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    with running("explore", "--no-browser", "-m", folder) as server:
        visit(page, server.url, page="translate", prompt="a")
        assert "245 MB" in page.inner_text("#stage")
        assert page.get_by_role("button", name="Download it").is_visible()
    assert list(tmp_path.iterdir()) == []
