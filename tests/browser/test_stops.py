"""The sixteen stops, their dialogs, and the handout."""

import re
from xml.etree import ElementTree

import pytest

import glassformer as gf
from glassformer.display.text import percent, visible
from glassformer.tour import STOPS

from ..conftest import command, python
from ..serving import settle
from .driving import (
    FAMILIES,
    PROMPT,
    assert_candidates,
    keys,
    layout_problems,
    number,
    press,
    texts,
    title,
    visit,
)

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)></script>"


def walk(page):
    """Visit every stop by keyboard, and give each one's text."""
    for place, entry in enumerate(STOPS, 1):
        assert title(page) == f"{place} {entry.title}"
        assert page.locator("#stage figure svg text").count() >= 3, entry.name
        assert page.locator("#pipeline [aria-current]").count() == 1
        assert not re.search("NaN|undefined|Infinity", page.inner_html("#stage").split("base64")[0])
        yield entry.name, page.text_content("#stage")
        page.keyboard.press("ArrowRight")
        settle(page)


def test_every_stop_shows_the_librarys_numbers(page, host):
    gpt2 = host.load("gpt2")
    visit(page, host.url, layer=9, head=9)
    assert_candidates(page, gpt2.next(PROMPT))
    shown, trace = dict(walk(page)), gpt2.trace(PROMPT)
    mary = percent(trace["blocks.9.attn.pattern"][9, -1, 3])
    expected = {
        "tokens": "5335",
        "function": percent(gpt2.next(PROMPT).probs.max()),
        "iteration": visible(gpt2.generate(PROMPT, max_tokens=4, seed=1).text),
        "latent": visible(gf.lens.nearest(gpt2, " to")[2].text),
        "linear": f"{trace['blocks.9.mlp.pre'][-1].max():.3f}",
        "norm": f"{trace['blocks.9.ln1.scale'][-1, 0]:.3f}",
        "softmax": percent(gpt2.next(PROMPT, temperature=6).probs.max()),
        "mlp": f"{trace['blocks.9.mlp.post'][-1].max():.2f}",
        "why": "stehe",
        "hull": mary,
        "weights": f"{trace['blocks.9.attn.scores'][9, -1, 3]:.2f}",
        "causality": mary,
        "heads": "All 144 heads",
        "stack": percent(gf.lens.logit_lens(gpt2, PROMPT)[10, -1]),
        "output": f"{-trace.logits[-1].max():.2f}",
        "parameters": "174,604,259,328",
    }
    assert {name: fact for name, fact in expected.items() if fact not in shown[name]} == {}


@pytest.mark.parametrize("prompt", ["", "a\n\t🦙", "word " * 1023])
def test_every_stop_with_unusual_prompts(page, url, prompt):
    visit(page, url, prompt=prompt, position=0 if "🦙" in prompt else 9999)
    assert {name: problems for name, _ in walk(page) if (problems := layout_problems(page))} == {}


def test_both_vocabularies_are_drawn(page, url, data):
    data("tiktoken")
    visit(page, url, prompt="Canadians are friendly and approachable.")
    ids = [
        " ".join(texts(figure, "svg text.bold")) for figure in page.locator("#stage figure").all()
    ]
    assert ids == ["6090 324 1547 389 8030 290 3164 540 13", "6854 21398 527 11919 323 5603 481 13"]


def test_the_stops_speak_of_the_model_in_view(page, url):
    visit(page, url, model=FAMILIES[1], stop=15)
    assert "embedding" not in page.text_content("#stage figure").lower()
    visit(page, url, model=FAMILIES[2], stop=6)
    assert title(page) == "6 RMS norm"
    assert len({text for text in texts(page, "#stage svg text") if text.startswith("+")}) == 1


def test_the_small_map_reaches_every_stop(page, url):
    visit(page, url)
    for place, entry in enumerate(STOPS, 1):
        page.click(f"#pipeline [data-key^='Stop {place}:']")
        settle(page)
        assert title(page) == f"{place} {entry.title}"


def test_a_number_opens_its_arithmetic(page, host):
    visit(page, host.url)
    for stop, target in [
        (5, "Output "),
        (6, "Click a number"),
        (10, "Click a number"),
        (11, "Score of"),
        (11, "Weight of"),
        (15, "Logit of"),
    ]:
        page.click(f"#pipeline [data-key^='Stop {stop}:']")
        settle(page)
        page.locator(f"#stage [data-key^='{target}']").last.press("Enter")
        page.wait_for_selector("dialog[open]")
        verdict = texts(page, "dialog p")[0]
        worked_out, actual = texts(page, "dialog .steps td")[-1], verdict.split()[3]
        assert ("last digits differ" in verdict) == (worked_out != actual)
        assert not any(re.fullmatch(r".*\.\d*0", cell) for cell in texts(page, "dialog td"))
        assert number(worked_out) == pytest.approx(number(actual), abs=1e-3), target
        keys(page, "Escape")


def test_an_edit_its_script_and_its_link(page, url, gpt2):
    visit(page, url, stop=11)
    for name in ("Block", "Head"):
        page.get_by_label(name, exact=True).select_option("9")
    press(page, "Switch off head 9.9")
    edited = gpt2.next(PROMPT, edits=[gf.Zero("blocks.9.attn.z", head=9)])
    assert_candidates(page, edited)
    before = gpt2.next(PROMPT).probs[edited.top(1)[0].id]
    assert texts(page, "button.candidate .before")[0] == percent(before)

    press(page, "Copy as Python")
    page.wait_for_selector("dialog[open]")
    printed = python("-c", page.evaluate("navigator.clipboard.readText()")).stdout
    columns = [share for line in printed.splitlines()[:10] for share in line.split()[:2]]
    assert columns == texts(page, "button.candidate .share")
    assert f"{float(printed.split()[-1]):.2%}" in page.text_content("#stage")

    link, content = page.url, texts(page, "main, aside, #tokens")
    page.goto("about:blank")
    page.goto(link)
    settle(page)
    assert texts(page, "main, aside, #tokens") == content


def test_the_iteration_by_hand(page, host):
    gpt2 = host.load("gpt2")
    visit(page, host.url, temperature=0.8, top_k=3, seed=7)
    assert texts(page, "button.candidate .chance")[3:] == ["cut"] * 7
    ids = gpt2.generate(PROMPT, max_tokens=3, temperature=0.8, top_k=3, seed=7).ids
    labels = [visible(gpt2.tokenizer.token_text(token)) for token in ids]
    press(page, "Play")
    page.wait_for_selector("#tokens .added >> nth=2")
    press(page, "Pause")
    while len(texts(page, "#tokens .added")) > 2:
        press(page, "Undo")
    press(page, "Draw a token")
    assert texts(page, "#tokens .added") == labels
    branch = texts(page, "button.candidate .token")[4]
    page.locator("button.candidate").nth(4).click()
    settle(page)
    assert texts(page, "#tokens .added") == [*labels, branch]


def test_typed_markup_stays_text_and_stale_replies_are_dropped(page, url, gpt2):
    visit(page, url, prompt="")
    page.locator("#prompt").press_sequentially(MARKUP)
    settle(page)
    assert "".join(texts(page, "#tokens button")) == visible(MARKUP)
    assert_candidates(page, gpt2.next(MARKUP))
    page.locator("#prompt").blur()
    assert all(page.locator("img").count() == 0 for _ in walk(page))


def test_an_error_is_shown_and_passes(page, url):
    visit(page, url)
    page.fill("#prompt", "word " * 1100)
    settle(page)
    assert "1,101 tokens" in page.inner_text("#error")
    assert "400" in page.problems.pop()
    page.fill("#prompt", "word")
    settle(page)
    assert page.locator("#error").is_hidden()


def test_figures_save(page, url):
    visit(page, url, stop=13)
    for kind in ("SVG", "PNG"):
        with page.expect_download() as download:
            press(page, f"Save as {kind}")
        saved = download.value.path().read_bytes()
        if kind == "SVG":
            picture = ElementTree.fromstring(saved)
            assert len(picture.findall("{*}image")) == 144
            words = "".join(picture.itertext())
            assert "All 144 heads" in words
            assert "Each square is one head's weights" in words
        else:
            assert saved.startswith(b"\x89PNG")


def test_the_exported_page_works_offline(page, tmp_path, gpt2):
    assert command("explain", MARKUP, "--html", tmp_path / "tour.html").returncode == 0
    page.context.set_offline(True)
    page.goto((tmp_path / "tour.html").as_uri())
    settle(page)
    assert texts(page, "button.candidate .prob")[0] == percent(gpt2.next(MARKUP).probs.max())
    assert title(page) == "The whole model"
    assert layout_problems(page) == []
    press(page, "Tour")
    assert len(dict(walk(page))) == 16
    assert page.locator("img").count() == 0
