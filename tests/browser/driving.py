"""What the browser tests do to a page, and read from it."""

from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from glassformer.display.text import percent, visible

from ..conftest import python
from ..serving import settle, wait_until_live

FAMILIES = ["gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TRANSLATOR = "google-t5/t5-small"
PROMPT = "When John and Mary went to the shops, John gave the bag to"
TWIN = "When John and Mary went to the shops, Mary gave the bag to"


def visit(tab, url, **state):
    tab.goto(f"{url}?{urlencode({'prompt': PROMPT} | state, doseq=True)}")
    if tab.locator("#site").count():
        wait_until_live(tab)
        tab.wait_for_selector("#error", state="hidden")
    settle(tab)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
    settle(page)


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)
        settle(page)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def title(page):
    return page.text_content("#stage h2")


def linked(page):
    """The state in the page's address."""
    return parse_qs(urlsplit(page.evaluate("location.href")).query)


def number(text):
    return float(text.replace("−", "-").removesuffix("%"))


def copied_script_output(page):
    press(page, "Copy as Python")
    page.wait_for_selector("dialog[open]")
    result = python("-c", page.evaluate("navigator.clipboard.readText()"))
    assert result.returncode == 0, result.stderr
    press(page, "Close")
    return result.stdout


def layout_problems(page):
    return page.evaluate(Path(__file__).with_name("layout.js").read_text("utf-8"))


def assert_candidates(page, distribution):
    top = distribution.top(5)
    labels = [f"Continue with {visible(c.text)}" for c in top]
    rows = page.locator("button.candidate").all()[:5]
    assert [row.get_attribute("title") for row in rows] == labels
    assert texts(page, "button.candidate .prob")[:5] == [percent(c.prob) for c in top]
