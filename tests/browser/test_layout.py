"""Every view can be read: on a projector, and by assistive technology."""

from pathlib import Path

import pytest

from glassformer.tour import STOPS

from .driving import FAMILIES, TWIN, keys, layout_problems, press, title, visit

pytestmark = pytest.mark.browser

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"  # from npm install
VIEWS = len(STOPS) + 4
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
    for _ in range(VIEWS):
        assert page.locator("#error").is_hidden()
        assert page.locator(".screen svg text").count() >= 3, page.inner_text(".screen")
        yield title(page)
        page.click("#path [data-key=Next]:enabled, #path [data-key=map] >> nth=-1")
        page.wait_for_selector("body[aria-busy=false]")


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
    keys(page, *["PageDown"] * 11)
    for dialog in ("#examples", "#copy", "[data-key='Score of position 0']"):
        page.click(dialog)
        page.wait_for_selector("dialog[open]")
        found += violations(dialog) + layout_problems(page)
        keys(page, "Escape")
    assert not found, "\n".join(map(str, found))


@pytest.mark.parametrize("place", [{"page": "map"}, {"stop": 11}, {"page": "compare"}])
def test_a_phone_shows_the_candidates_and_readable_figures(page, url, place):
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, url, **place)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("button.candidate").first.bounding_box()["y"] < 700
    heights = page.eval_on_selector_all(
        "#stage figure svg text", "all => all.map(text => text.getBoundingClientRect().height)"
    )
    assert min(filter(None, heights), default=99) >= 9
