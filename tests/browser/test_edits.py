"""An edit has one description, and a card's numbers are the bars' and the script's."""

import re

import pytest

import glassformer as gf

from ..serving import settle
from .driving import PROMPT, TWIN, copied_script_output, linked, number, press, texts, title, visit

pytestmark = pytest.mark.browser


def test_compares_card_stays_on_the_head_that_is_switched_off(page, host):
    visit(page, host.url, page="compare", other=TWIN)
    (name,) = texts(page, "#card h3")
    press(page, "Switch it off")
    assert texts(page, "#card h3") == [name]
    assert texts(page, f"[data-key^='{name}:'] text") == ["off"]
    assert f"{name} set to zero at every token" in page.inner_text("#changes")


def test_compares_card_agrees_with_its_script_under_a_switch_from_why(page, host):
    visit(page, host.url, page="compare", other=TWIN, change="head.9.9@13*0~3:Jane")
    second, _, first = map(
        number, re.findall(r"−?\d+\.\d\d", texts(page, "#card .title > span")[0])
    )
    printed = re.findall(r"logit difference: (.*)", copied_script_output(page))
    assert list(map(float, printed)) == pytest.approx([first, second], abs=0.011)


def test_whys_card_says_what_is_in_force(page, host):
    model = host.load("gpt2")
    overall = {(part.label, part.pos) for part in gf.lens.why(model, PROMPT, baseline="mean").parts}
    route = gf.lens.why(model, PROMPT, because=3, instead="Jane").because.heads
    head = next(head for head in route if (head.label, head.pos) in overall)
    visit(page, host.url, page="why", because=3, instead="Jane")
    press(page, head.label)
    description = f"{head.label} at ␣to (13) set to its value with “Jane” for the word at 3"
    assert description in page.inner_text("#card")
    press(page, f"Switch off {head.label} at 13")  # the side panel's does what the card's does
    bars = texts(page, "[title='Continue with ␣Mary'] .share")
    assert number(bars[1]) == pytest.approx(100 * head.probability, abs=0.02)

    press(page, "Explain with no pair")
    page.get_by_role("button", name=f"{head.label} at {head.pos}:").click()
    settle(page)
    assert texts(page, "[title='Continue with ␣Mary'] .share") == bars
    assert f"has gone from {bars[0]} to {bars[1]}" in page.inner_text("#card")
    assert all(description in page.inner_text(place) for place in ("#card", "#changes"))
    press(page, "Present")
    assert description in page.inner_text("#stage .edited")


def test_why_can_be_left_while_it_runs(page, host):
    visit(page, host.url, page="map", prompt=" ".join([PROMPT] * 9))
    page.click("#path [data-key=why]")
    page.wait_for_timeout(300)
    page.click("#path [data-key=stop]")
    page.wait_for_selector("#stage h2:has-text('Tokens')", timeout=10_000)  # Why takes far longer
    assert (title(page), "page" in linked(page)) == ("1 Tokens", False)
    assert page.locator("#error").is_hidden()
    page.problems[:] = [text for text in page.problems if "ERR_FILE_NOT_FOUND" not in text]
