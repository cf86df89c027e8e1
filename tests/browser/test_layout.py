"""Every view can be read: on a projector, and by assistive technology."""

from pathlib import Path

import pytest

from glassformer.display.text import percent
from glassformer.tour import STOPS

from ..serving import settle
from .driving import FAMILIES, PROMPT, TWIN, keys, layout_problems, press, title, visit

pytestmark = pytest.mark.browser

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"  # from npm install
VIEWS = len(STOPS) + 5
SCREENS = [{"width": 1280, "height": 720}, {"width": 1920, "height": 1080}]
STORY = (
    "Notwithstanding the extraordinarily uncomfortable circumstances, the international "
    "representatives acknowledged their responsibilities.\nThey recommended approximately 1,250 "
    "environmental improvements ======================== and afterwards the delegation from "
)
PROMPTS = {  # each with Compare's second
    "short": ("Canadians are friendly and", "Canadians are angry and"),
    "long": (f"{STORY}France went home to", f"{STORY}Germany went home to"),
    "emoji": ("I ❤️ 🦙 and 東京 👩‍🔬 so I love", "I ❤️ 🦙 and 東京 👩‍🔬 so I hate"),
}


@pytest.fixture
def page(page):
    """In the widest of the common system fonts."""
    page.add_init_script(
        "addEventListener('DOMContentLoaded', () =>"
        "document.documentElement.style.setProperty('--sans', 'DejaVu Sans'))"
    )
    return page


def every_view(page):
    first = page.url
    for _ in range(VIEWS):
        assert page.locator("#error").is_hidden()
        shown = page.locator(".screen :is(svg text, #pair .words > *, #one-step li)")
        assert shown.count() >= 3, page.inner_text(".screen")
        yield title(page)
        page.click("#path [data-key=Next]:enabled, #path [data-key=map] >> nth=-1")
        page.wait_for_selector("body[aria-busy=false]")
    page.goto(first)  # Learn has put its own model in this one's place
    settle(page)


def problems_of(page, screens):
    found = []
    for view in every_view(page):
        for screen in screens:
            page.set_viewport_size(screen)
            found += [f"{view}, {screen['width']}: {problem}" for problem in layout_problems(page)]
    return "\n".join(found)


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize("model", FAMILIES)
def test_no_text_overlaps_or_is_cut(page, url, model, prompt):
    first, second = PROMPTS[prompt]
    # The first two places have the largest scores: Pythia's reach −57,000.
    place = {"gpt2": (4, 11), FAMILIES[1]: (5, 3), FAMILIES[2]: (29, 0)}[model]
    state = {"model": model, "prompt": first, "other": second, "layer": place[0], "head": place[1]}
    if prompt == "long":
        state |= {"over": "positions", "top_k": 4, "change": ["head.1.1*0", "neuron.2.1000*-1.25"]}
    visit(page, url, page="map", **state)
    assert not (found := problems_of(page, SCREENS)), found


def test_presenting_and_a_notebooks_width(page, url):
    visit(page, url, page="map", other=TWIN)
    assert not (found := problems_of(page, [{"width": 1024, "height": 720}])), found
    press(page, "Present")
    assert page.locator("aside").is_hidden()
    assert not (found := problems_of(page, SCREENS)), found


def test_the_layout_check_can_fail(page, url):
    visit(page, url, stop=11)
    page.evaluate("""() => {
      const [a, b] = document.querySelectorAll(".screen svg text");
      for (const name of "xy") b.setAttribute(name, a.getAttribute(name));
      document.querySelector("#copy").style.width = "3rem";
      document.querySelector(".screen svg").style.minHeight = "900px";
    }""")
    found = " ".join(layout_problems(page))
    assert all(word in found for word in ("overlaps", "is cut by copy", "not whole"))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_axe_finds_nothing_serious(page, url, theme):
    def violations(view):
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [rule for rule in found if rule["impact"] in ("serious", "critical")]
        return [(view, rule["id"], rule["nodes"][0]["html"][:200]) for rule in serious]

    page.emulate_media(color_scheme=theme)
    short = {"prompt": PROMPTS["short"][0], "added": 845, "top_k": 4, "change": "head.1.1*0"}
    visit(page, url, page="map", **short)
    page.evaluate(AXE.read_text("utf-8"))
    found = [violation for view in every_view(page) for violation in violations(view)]
    page.evaluate(AXE.read_text("utf-8"))
    keys(page, *["PageDown"] * 11)
    for dialog in ("#examples", "#copy", "[data-key='Score of position 0']"):
        page.click(dialog)
        page.wait_for_selector("dialog[open]")
        page.eval_on_selector("#stage", "stage => stage.scrollTo(0, 0)")
        found += violations(dialog) + layout_problems(page)
        keys(page, "Escape")
    assert not found, "\n".join(map(str, found))


def test_a_screen_reader_is_told_what_changes(page, host):
    visit(page, host.url, page="map")
    keys(page, "PageDown")
    assert page.text_content("#news") == "Stop 1: Tokens."
    page.click("[title='Continue with ␣Mary']")
    settle(page)
    top = host.load("gpt2").next(f"{PROMPT} Mary").top(1)[0]
    assert page.text_content("#news").startswith("Added “Mary”. Likeliest next: ")
    assert percent(top.prob) in page.text_content("#news")
    page.fill("#top_k", "1")
    settle(page)
    assert "drawn 100.00% of the time" in page.text_content("#news")


def test_pictures_have_names_and_tables_have_rows(page, host):
    def rows(table):
        cells = "[role=rowheader], [role=cell], [role=columnheader]"
        return [row.locator(cells).count() for row in table.get_by_role("row").all()]

    visit(page, host.url, stop=13)
    name = "Head 4.11: ␣to gives ␣bag (12) the most, about 100%"
    assert page.get_by_role("button", name=name).count() == 1
    visit(page, host.url, stop=14)
    name = "After block 11, ␣to (13) predicts ␣Mary: 56."
    assert page.get_by_role("cell").get_by_role("button", name=name).count() == 1
    for stop in (7, 11, 14, 15):
        page.locator("#path .stops").select_option(str(stop), force=True)
        settle(page)
        header, *body = rows(page.locator("#stage").get_by_role("table").first)
        assert set(body) == {header}
    assert len(rows(page.get_by_role("table", name="The likeliest tokens"))) == 12
