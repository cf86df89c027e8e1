"""Keys, history, and what a lecturer does while the page is busy."""

import pytest

import glassformer as gf
from glassformer.display.text import visible
from glassformer.tour import STOPS

from ..conftest import command, load
from ..serving import running, settle
from .driving import FAMILIES, PROMPT, assert_candidates, keys, linked, press, texts, title, visit

pytestmark = pytest.mark.browser


def tab_to(page, selector):
    for _ in range(150):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {selector}")


def hold_answers(page):
    """Gives a function that lets them through."""
    held = []
    page.route("**/api/view", lambda route: held.append(route))

    def release():
        page.unroute("**/api/view")  # which sends on those that wait
        settle(page)

    return release


def test_a_whole_lesson_by_keyboard(page, url, gpt2):
    text = "The keys to the cabinet"
    page.goto(url)
    settle(page)
    tab_to(page, "#prompt")
    keys(page, "Control+a")
    page.keyboard.type(text)
    keys(page, "Tab", "ArrowRight", "ArrowLeft", "Shift+Tab", "Enter")
    assert page.input_value("#prompt") == text
    assert_candidates(page, gpt2.next(text))

    for number, stop in enumerate(STOPS, 1):
        keys(page, "ArrowRight" if number % 2 else "PageDown")
        assert title(page) == f"{number} {stop.title}"
        assert page.evaluate("document.activeElement.id") == "stage"
        if stop.name == "linear":
            keys(page, "ArrowDown")
            assert page.eval_on_selector("#stage", "stage => stage.scrollTop") > 0
    keys(page, *["PageUp"] * 5)

    tab_to(page, "[aria-label=Head]")
    keys(page, "ArrowDown", "ArrowDown")
    tab_to(page, "[data-key^='Weight of']")
    keys(page, "Enter")
    page.wait_for_selector("dialog[open]")
    keys(page, "Escape")
    tab_to(page, "#temperature")
    keys(page, "ArrowLeft", "PageDown")
    assert (title(page), linked(page)["temperature"]) == ("12 Causality", ["0.95"])
    tab_to(page, "[aria-label='Switch off head 4.2']")
    keys(page, "Enter")
    assert_candidates(page, gpt2.next(text, edits=[gf.Zero("blocks.4.attn.z", head=2)]))
    tab_to(page, "#step")
    keys(page, "Enter", "Enter")
    assert len(texts(page, "#tokens .added")) == 2

    tab_to(page, ".row:nth-child(3) .why")
    keys(page, "Enter")
    tab_to(page, "[data-key='all words']")
    keys(page, "Enter")
    tab_to(page, "#stage svg [role=button]")
    keys(page, "Enter")
    tab_to(page, "[data-key=switch]")
    keys(page, "Enter")
    assert len(linked(page)["change"]) == 2
    keys(page, "PageDown")
    tab_to(page, "[name=other]")
    keys(page, "Control+a")
    page.keyboard.type("The key to the cabinet")
    keys(page, "Enter")
    tab_to(page, "[data-key^='Number 2:']")
    keys(page, "Enter")
    assert page.evaluate("document.activeElement.dataset.key").endswith(texts(page, "#card h3")[0])


def test_the_keys_turn_pages_after_a_control_is_touched(page, url):
    visit(page, url, change="head.1.1*0")
    for stop, control in enumerate(["#top_p", ".dials input", "#tokens button >> nth=2"], 2):
        page.click(control)
        page.wait_for_selector("#stage:focus")
        before = linked(page)
        keys(page, "ArrowRight")
        assert linked(page) == before | {"stop": [str(stop)]}
    press(page, "Examples")
    page.get_by_role("button", name="A fact").click()
    keys(page, "ArrowRight")
    assert title(page) == "5 Linear maps"
    assert "Michael Jordan" in page.input_value("#prompt")


def test_presenting_steps_through_whole_figures(page, url):
    visit(page, url, stop=5)
    press(page, "Present")
    stage = page.locator("#stage").bounding_box()
    for slide in page.locator(".screen, .slide").all():
        box = slide.locator("figure").bounding_box()
        assert stage["y"] <= box["y"] < box["y"] + box["height"] <= stage["y"] + stage["height"]
        keys(page, "PageDown")
    assert title(page) == "6 Layer norm"
    keys(page, "Escape")
    assert page.locator("aside").is_visible()


def test_back_and_forward(page, url):
    def view():
        settle(page)
        return page.input_value("#prompt"), texts(page, "main, aside, #tokens")

    visit(page, url, page="map")
    views = [view()]
    for act in (
        lambda: keys(page, "PageDown"),
        lambda: press(page, "Draw a token"),
        lambda: press(page, "Switch off block 4"),
        lambda: page.locator("#prompt").press_sequentially("Well, "),
    ):
        act()
        views.append(view())
    for expected in views[-2::-1]:
        page.go_back()
        assert view() == expected
    for expected in views[1:]:
        page.go_forward()
        assert view() == expected


def test_no_click_is_lost_during_play(page, url):
    visit(page, url, stop=7, temperature=0)
    press(page, "Play")
    for stop in (11, 2, 8, 15, 6, 12, 4, 10):
        # Each press is held while an answer arrives.
        with page.expect_response("**/api/view"):
            page.hover(f"#pipeline [data-key^='Stop {stop}:']")
            page.mouse.down()
        page.mouse.up()
        assert linked(page)["stop"] == [str(stop)]
    assert page.inner_text("#play") == "Pause"
    assert len(linked(page)["added"][0].split(".")) > 2


def test_what_is_done_before_an_answer_adds_up(page, url, gpt2):
    visit(page, url)
    release = hold_answers(page)
    for control in ("[data-key=head]", "[data-key=block]", "#step", "#step", "#step"):
        page.click(control)
    release()
    assert linked(page)["change"] == ["head.4.0*0", "block.4.0*0"]
    edits = [gf.Zero("blocks.4.attn_out"), gf.Zero("blocks.4.mlp_out")]
    ids = gpt2.generate(PROMPT, max_tokens=3, seed=1, edits=edits).ids
    assert texts(page, "#tokens .added") == [visible(gpt2.tokenizer.token_text(i)) for i in ids]


def test_drawn_tokens_come_back_with_their_text(page, url):
    visit(page, url, added="5335.13")
    page.focus("#prompt")
    keys(page, "End", "x")
    assert texts(page, "#tokens .added") == []
    keys(page, "Backspace")
    assert texts(page, "#tokens .added") == ["␣Mary", "."]


def test_the_seed_shown_is_the_seed_used(page, url):
    visit(page, url, seed=7)
    page.fill("#seed", "-5")
    assert "It is still 7" in page.inner_text("#seed-problem")
    keys(page, "Enter")
    assert (page.input_value("#seed"), linked(page)["seed"]) == ("7", ["7"])


def test_the_theme_is_remembered(page, url):
    visit(page, url)
    page.click("#theme")
    visit(page, url)
    assert page.get_attribute("html", "data-theme") == "dark"


def test_the_page_goes_on_after_a_restart(page, folder):
    arguments = ("explore", "--no-browser", "--model", folder)
    with running(*arguments) as server:
        visit(page, server.url, prompt="abc")
    press(page, "Draw a token")
    assert "does not answer" in page.inner_text("#error")
    with running(*arguments, port=server.url.split(":")[-1].strip("/")):
        page.wait_for_selector("#error", state="hidden")
        press(page, "Draw a token")
        assert len(texts(page, "#tokens .added")) == 2
    page.problems[:] = [text for text in page.problems if "ERR_CONNECTION" not in text]


@pytest.mark.parametrize("route", ["arithmetic", "model"])
def test_every_kind_of_request_is_made_again(page, url, route):
    visit(page, url, stop=11, layer=2, head=3)
    page.route(f"**/api/{route}*", lambda request: request.abort())
    if route == "model":
        page.get_by_role("button", name="Next model").click()
    else:
        page.locator("#stage [data-key^='Weight of']").last.press("Enter")
    assert "does not answer" in page.wait_for_selector("#error").inner_text()
    page.unroute(f"**/api/{route}*")
    if route == "model":
        page.wait_for_url("**pythia**")
        assert (linked(page)["layer"], linked(page)["head"]) == (["2"], ["3"])
    else:
        page.wait_for_selector("dialog[open]")
    page.problems[:] = [text for text in page.problems if "ERR_FAILED" not in text]


def test_space_goes_on_presenting_and_a_list_gives_the_keys_back(page, url):
    visit(page, url, stop=11)
    page.get_by_label("Head", exact=True).focus()
    keys(page, "PageDown", "ArrowDown")
    assert (title(page), "head" in linked(page)) == ("12 Causality", False)
    press(page, "Present")
    keys(page, *["Space"] * 4)
    assert page.locator("aside").is_hidden()
    assert title(page) != "12 Causality"


def test_another_model_keeps_the_view_and_drops_what_means_nothing_there(page, url):
    visit(page, url, stop=11, layer=11, added=5335, change="head.9.9*0")
    press(page, "Next model")
    assert linked(page) == {"prompt": [PROMPT], "model": [FAMILIES[1]], "stop": ["11"]}
    assert_candidates(page, load(FAMILIES[1]).next(PROMPT))
    page.go_back()
    settle(page)
    assert page.get_by_label("Model", exact=True).input_value() == "gpt2"
    assert texts(page, "#tokens .added") == ["␣Mary"]

    visit(page, url, model="distilbert/distilgpt2", added=5335)
    assert "400" in page.problems.pop()
    page.get_by_role("link", name="Open its text with this explorer's model").click()
    settle(page)
    assert linked(page) == {"prompt": [PROMPT], "model": ["gpt2"]}


def test_watching_a_model_learn_through_a_shared_link(page, tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat on the mat. " * 400)
    run, small = tmp_path / "run", ("--layers", 1, "--width", 16, "--heads", 2, "--context", 16)
    trained = command(
        "train", tmp_path / "text.txt", "-o", run, "--steps", 10, "--keep-every", 5, *small
    )
    assert trained.returncode == 0, trained.stderr
    with running("explore", "--no-browser", "--host", "127.0.0.1", "--model", run) as server:
        visit(page, server.url, prompt="the c", page="map", change="head.0.1*2")
        assert texts(page, "#models option") == ["step-0", "step-5", "step-10", "run"]
        for step in (10, 5, 0):
            press(page, "Previous model")
            edit = gf.Scale("blocks.0.attn.z", 2, head=1)
            expected = gf.load(run / f"step-{step}").next("the c", edits=[edit]).top(1)[0]
            assert texts(page, "button.candidate .prob")[0] == f"{expected.prob:.2%}"
            assert linked(page)["model"] == [str(run / f"step-{step}")]
        page.fill("#prompt", "the 9")
        settle(page)
        assert "no token for '9'" in page.inner_text(".warning")


def test_the_boldest_curve_takes_the_click(page, host):
    visit(page, host.url, page="map", prompt="Canadians are friendly and", position=2)
    curves = page.locator("#stage .link[role=button]")
    opacities = curves.evaluate_all("all => all.map((mark) => getComputedStyle(mark).opacity)")
    assert len(set(opacities)) > 2
    assert opacities == sorted(opacities, key=float)


def test_a_pictures_scroll_stays_on_its_page(page, host):
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, host.url, stop=11)
    picture = page.locator("#stage figure").first
    assert picture.evaluate("figure => (figure.scrollLeft = 200, figure.scrollLeft)") == 200
    keys(page, "PageDown")
    assert picture.evaluate("figure => figure.scrollLeft") == 0


def test_an_empty_script_is_not_called_copied(page, url):
    page.goto(f"{url}?model=absent")
    page.wait_for_selector("#error")
    page.click("#copy")
    assert "no script yet" in page.wait_for_selector("dialog[open]").inner_text()
    page.problems[:] = [text for text in page.problems if "status of 4" not in text]
