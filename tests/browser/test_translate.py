"""The Translate page shows the library's numbers."""

import numpy as np
import pytest

import glassformer as gf
from glassformer.display.text import percent

from ..serving import running, settle
from .driving import TRANSLATOR, layout_problems, linked, press, texts, title, visit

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


def test_the_form_and_the_words_do_what_they_show(page, url):
    visit(page, url, page="translate", target="Ich schlafe.")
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
