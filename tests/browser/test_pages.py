"""The map, Why and Compare show the library's numbers."""

import re

import numpy as np
import pytest

import glassformer as gf
from glassformer.display.text import percent, visible

from ..serving import running, settle
from .driving import (
    FAMILIES,
    PROMPT,
    TWIN,
    assert_candidates,
    copied_script_output,
    keys,
    layout_problems,
    linked,
    number,
    press,
    texts,
    title,
    visit,
)

pytestmark = pytest.mark.browser


def test_it_opens_on_the_map_and_old_links_on_their_stop(page, url):
    for query, heading in [
        ("", "The whole model"),
        ("?prompt=abc", "1 Tokens"),
        ("?prompt=abc&stop=12&layer=3&change=head.9.6*0&added=11.13", "12 Causality"),
    ]:
        page.goto(url + query)
        settle(page)
        assert title(page) == heading
        assert linked(page)["model"] == ["gpt2"]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_maps_numbers(page, host, name):
    visit(page, host.url, page="map", model=name, layer=3)
    model = host.load(name)
    trace, lens = model.trace(PROMPT, "*.pattern"), gf.lens.logit_lens(model, PROMPT)

    curves = texts(page, "#stage .link title")
    for curve in curves:
        found = re.fullmatch(r"Head (\d+)\.(\d+): .* \((\d+)\) reads .* \((\d+)\), (.*)", curve)
        layer, head, query, key = map(int, found.groups()[:4])
        weights = trace[f"blocks.{layer}.attn.pattern"][:, query, key]
        assert weights[head] == pytest.approx(weights.max(), abs=1e-3)
        assert number(found[5]) == pytest.approx(100 * weights[head], abs=0.1)
    is_drawn = trace["blocks.3.attn.pattern"].max(0) >= 0.1
    assert sum(curve.startswith("Head 3.") for curve in curves) == is_drawn.sum()

    guesses = [text for text in texts(page, "#stage title") if text.startswith("After ")][::-1]
    labels = [visible(model.tokenizer.token_text(token)) for token in lens.ids[:, -1].tolist()]
    assert [guess.split()[-2] for guess in guesses] == labels
    shown = [number(guess.split()[-1]) for guess in guesses]
    assert shown == pytest.approx(100 * lens.values[:, -1], abs=0.1)

    chances = re.findall(r"[\d.]+%", " ".join(texts(page, "#stage [data-key=softmax] text")))
    expected = [100 * candidate.prob for candidate in model.next(PROMPT).top(5)]
    assert list(map(number, chances)) == pytest.approx(expected, abs=0.02)


def test_every_part_of_the_map_leads_to_its_stop(page, url):
    visit(page, url, page="map")
    page.locator("[data-key='Open block 9']").click(position={"x": 10, "y": 10})
    settle(page)
    for part, stop in [
        ("Tokens", 1),
        ("Embedding", 4),
        ("Step 1 of block 9: norm", 6),
        ("Step 2 of block 9: attention", 11),
        ("Step 3 of block 9: add", 14),
        ("Step 5 of block 9: feed-forward", 8),
        ("output", 15),
        ("softmax", 7),
        ("The draw", 3),
    ]:
        page.locator(f"#stage [data-key='{part}']").click(position={"x": 12, "y": 8})
        settle(page)
        assert title(page).startswith(f"{stop} ")
        press(page, "Map")


def test_the_maps_parts_open_what_was_clicked(page, url):
    def opened(selector, **options):
        visit(page, url, page="map", layer=9, position=3)
        page.locator(f"#stage {selector}").click(**options)
        settle(page)
        return linked(page)

    corner = {"position": {"x": 12, "y": 8}}
    assert "position" not in opened("[data-key=output]", **corner)
    assert opened("[data-key='Step 4 of block 9: norm']", **corner)["norm"] == ["2"]
    assert "block 9's second norm" in page.inner_text("#stage")
    state = opened("[data-key='Open block 2'] [data-lane='5']")
    assert (state["layer"], state["position"]) == (["2"], ["5"])


def test_the_map_says_which_tokens_it_leaves_out(page, url):
    visit(page, url, page="map", prompt=" ".join("abcdefghijklmnopqrstu"))
    assert "7 tokens left out" in texts(page, "#stage svg text")
    press(page, "7 tokens left out. Show them")
    assert "␣h" in texts(page, "#stage svg text")


@pytest.mark.parametrize(("motion", "animations"), [("no-preference", 2), ("reduce", 0)])
def test_drawing_a_token_plays_a_pass(page, url, motion, animations):
    page.emulate_media(reduced_motion=motion)
    visit(page, url, page="map")
    page.evaluate("""() => {
      const { animate } = Element.prototype;
      window.played = 0;
      Element.prototype.animate = function (...args) { played++; return animate.apply(this, args); };
    }""")
    announced = texts(page, "[data-key='The draw'] .token")
    press(page, "Draw a token")
    assert texts(page, "#tokens .added") == announced
    assert page.evaluate("played") == animations


def test_why_opens_on_a_pair_and_then_its_route(page, host):
    gpt2, prompt = host.load("gpt2"), "My aunt lives in Kyrgyzstan, where most people speak"
    visit(page, host.url, page="map", prompt=prompt)
    page.get_by_role("button", name="Why ␣Russian?").click()
    page.wait_for_selector("#pair .rival")
    assert not page.locator("#route").count()
    settle(page)
    why = gf.lens.why(gpt2, prompt, " Russian")
    assert texts(page, "#pair .words [aria-pressed=true]") == ["Kyrgyzstan"]
    assert page.get_by_label("The replacement").input_value() == why.contrast.replacement
    assert texts(page, "#route tbody th") == [part.label for part in why.because.parts]
    assert all(sentence in page.inner_text("#stage") for sentence in why.sentences[:2])
    assert not page.locator("#stage figure").is_visible()
    assert layout_problems(page) == []

    page.get_by_label("The replacement").fill("Portugal")
    keys(page, "Enter")
    own = why.following("Kyrgyzstan", "Portugal")
    assert texts(page, "#pair .rival strong .token") == [visible(own.contrast.rival)]
    assert linked(page)["instead"] == ["Portugal"]
    press(page, own.because.heads[0].label)
    assert "Of those that wrote the key" in page.inner_text("#card")
    if not host.is_site:  # on a site, a last digit may differ
        assert repr(own) in copied_script_output(page)


def test_why_offers_a_content_word_and_tells_no_story(page, url):
    visit(page, url, page="why", prompt="The Nile is a river in")
    assert "many different answers" in page.inner_text("#stage")
    assert not page.locator("#route").count()
    press(page, "Explain ␣Egypt instead")
    assert texts(page, "#pair .outcome strong .token")[0] == "␣Egypt"


def test_why_with_no_pair(page, host, harvests):
    gpt2 = host.load("gpt2")
    visit(page, host.url, page="map")
    press(page, "Why ␣them?")
    press(page, "Explain with no pair")
    why = gf.lens.why(gpt2, PROMPT, " them", baseline="mean")
    pills = dict(text.split(": ") for text in texts(page, "#stage svg title"))
    effects = {f"{part.label} at {part.pos}": part.effect for part in (*why.parts, *why.opposing)}
    assert {name: number(text) for name, text in pills.items()} == pytest.approx(effects, abs=0.006)

    neuron = why.neurons(1)[0]
    name = f"{neuron.label} at {neuron.pos}"
    press(page, f"{name}: {pills[name]}")
    card = page.inner_text("#card")
    assert neuron.reads[0].label in card
    assert (visible(neuron.promotes[0].text) in card) == (
        neuron.acts_directly and neuron.direct > 0
    )
    if not host.is_site:
        harvest = gf.lens.load_harvest(harvests / f"{neuron.edit.tap}.safetensors")
        assert texts(page, "#card mark")[0] == harvest[neuron.index][0].token
    assert layout_problems(page) == []

    press(page, "Switch it off")
    bars = texts(page, "[title='Continue with ␣them'] .share")
    assert bars == [percent(why.probability), percent(neuron.probability)]
    assert len(texts(page, "#stage svg title")) == len(pills)
    assert f"now {bars[1]}" in texts(page, "#stage svg text")
    if not host.is_site:  # on a site, a last digit may differ
        printed = copied_script_output(page)
        assert f"{' '.join(bars)} ' them'" in printed
        assert repr(why) in printed
    press(page, "Switch it on")
    assert_candidates(page, gpt2.next(PROMPT))


def test_a_part_of_a_route_is_switched_off_and_stays_off(page, url, gpt2):
    prompt = "Michael Jordan plays the sport of"
    head = gf.lens.why(gpt2, prompt, because=1).because.heads[0]
    visit(page, url, page="why", prompt=prompt, because=1)
    press(page, head.label)
    press(page, "Switch it off")
    page.locator("#undo").click(force=True)
    settle(page)
    assert texts(page, "[title='Continue with ␣basketball'] .share")[1] == percent(head.probability)


def test_looking_inside_shows_the_chosen_neuron(page, url, gpt2):
    visit(page, url, page="why", because="none")
    neuron = gf.lens.why(gpt2, PROMPT, baseline="mean").neurons()[-1]
    page.get_by_role("button", name=f"{neuron.label} at {neuron.pos}:").click()
    settle(page)
    press(page, "Look inside")
    assert any(str(neuron.index) in text for text in texts(page, "#stage svg text"))


def test_examples_are_found_from_a_neurons_card(page, folder):
    with running("explore", "--no-browser", "-m", folder) as server:
        visit(page, server.url, page="why", prompt="abcd", because="none")
        page.get_by_role("button", name=re.compile("^neuron .* at ")).first.click()
        page.get_by_role("button", name="Find examples").click()
        page.wait_for_selector("#card mark")
        assert len(texts(page, "#card mark")) == 4


def test_compare(page, host):
    gpt2 = host.load("gpt2")
    visit(page, host.url, page="compare", other="Too short")
    assert "The first prompt has 14 tokens and the second has 2" in page.inner_text("#stage")
    page.get_by_label("Second prompt").fill(TWIN)
    for over, button in (("heads", "Run"), ("residual", "By positions")):
        press(page, button)
        sweep = gf.lens.patch(gpt2, PROMPT, TWIN, (" Mary", " John"), over, normalize=True)
        squares = [text for text in texts(page, "#stage svg title") if text.endswith("%")]
        shown = np.reshape([number(text.split()[-1]) for text in squares], (12, -1))
        first = 0 if over == "heads" else 9  # where the prompts part
        assert shown == pytest.approx(100 * sweep.values[:, first:], abs=0.06)
    assert host.is_site or repr(sweep) in copied_script_output(page)
    press(page, "By heads")
    press(page, "Switch it off")
    layer, head, _ = gf.lens.patch(gpt2, PROMPT, TWIN, (" Mary", " John"), normalize=True).top(1)[0]
    assert f"head {layer}.{head}" in page.inner_text("#changes")

    press(page, "By heads")
    page.click("[data-key^='head 9.9:']")
    settle(page)
    assert texts(page, "#card h3") == ["head 9.9"]
    press(page, "Look inside")
    assert "in head 9.9" in page.inner_text("figcaption")


def test_the_second_prompt_is_kept_and_answers_for_itself(page, url):
    visit(page, url, page="compare", other=TWIN)
    page.fill("#prompt", PROMPT.replace("bag", "pen"))
    settle(page)
    assert page.get_by_label("Second prompt").input_value() == TWIN
    visit(page, url, page="compare", other="word " * 1100)
    assert "second" in page.inner_text("#stage")
    assert page.locator("#error").is_hidden()
