"""The explorer in Chromium. Every test also fails on a console error or an outside request."""

import re
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest

import glassformer as gf
from glassformer.text.display import percent, visible
from glassformer.tour import STOPS

from .conftest import command, python
from .serving import chromium, running, settle

pytestmark = pytest.mark.browser

PROMPT = "When John and Mary went to the shops, John gave the bag to"
MARKUP = "<img src=x onerror=alert(1)></script>"


@pytest.fixture(scope="module")
def url(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(data("tiktoken")))
        with running("explore", "--no-browser") as server:
            yield server.url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, url):
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, allowed = context.new_page(), (url, "data:", "blob:", "file:")
    page.problems = problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append(f"alert: {dialog.message}"))
    page.on("request", lambda r: r.url.startswith(allowed) or problems.append(r.url))
    yield page
    context.close()
    assert problems == []


def visit(page, url, **state):
    page.goto(f"{url}?{urlencode({'prompt': PROMPT} | state)}")
    settle(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
    settle(page)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def assert_candidates(page, distribution):
    top = distribution.top(5)
    assert texts(page, "button.candidate .token")[:5] == [visible(c.text) for c in top]
    assert texts(page, "button.candidate .prob")[:5] == [percent(c.prob) for c in top]


def walk(page):
    """Visit every stop by keyboard, and give each one's text."""
    for entry in STOPS:
        assert texts(page, "#stage h2") == [entry.title]
        assert page.locator("#stage figure svg text").count() > 3, entry.name
        assert page.locator("#pipeline [aria-current]").count() == 1
        assert not re.search("NaN|undefined|Infinity", page.inner_html("#stage").split("base64")[0])
        yield entry.name, page.text_content("#stage")
        page.keyboard.press("ArrowRight")
        settle(page)


def test_every_stop_shows_the_librarys_numbers(page, url, gpt2):
    visit(page, url, layer=9, head=9)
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
    assert len(dict(walk(page))) == 16


def test_the_diagram_reaches_every_stop(page, url):
    visit(page, url)
    for number, entry in enumerate(STOPS, 1):
        page.click(f"#pipeline [title='Stop {number}']")
        settle(page)
        assert texts(page, "#stage h2") == [entry.title]


@pytest.mark.parametrize(
    ("stop", "target"),
    [
        (5, "Output "),
        (6, "Click a number"),
        (10, "Click a number"),
        (11, "Score of"),
        (11, "Weight of"),
        (15, "Logit of"),
    ],
)
def test_a_number_opens_its_arithmetic(page, url, stop, target):
    visit(page, url, stop=stop)
    page.locator(f"#stage [aria-label^='{target}']").last.press("Enter")
    page.wait_for_selector("dialog[open]")
    worked_out, actual = texts(page, "dialog .steps td")[-1], texts(page, "dialog p")[0].split()[3]
    assert float(worked_out.replace("−", "-")) == pytest.approx(
        float(actual.replace("−", "-")), abs=1e-3
    )


def test_an_edit_its_script_and_its_link(page, url, gpt2):
    visit(page, url, stop=11)
    for name in ("Block 9", "Head 9", "Switch off head 9.9"):
        press(page, name)
    edited = gpt2.next(PROMPT, edits=[gf.Zero("blocks.9.attn.z", head=9)])
    assert_candidates(page, edited)
    before = gpt2.next(PROMPT).probs[edited.top(1)[0].id]
    assert texts(page, "button.candidate .before")[0] == percent(before)

    press(page, "Copy as Python")
    page.wait_for_selector("dialog[open]")
    printed = python("-c", page.evaluate("navigator.clipboard.readText()")).stdout
    assert [line.split()[0] for line in printed.splitlines()[:5]] == texts(
        page, "button.candidate .prob"
    )[:5]
    assert f"{float(printed.split()[-1]):.2%}" in page.text_content("#stage")

    link, content = page.url, texts(page, "main, aside, #tokens")
    page.goto("about:blank")
    page.goto(link)
    settle(page)
    assert texts(page, "main, aside, #tokens") == content


def test_the_iteration_by_hand(page, url, gpt2):
    visit(page, url, temperature=0.8, top_k=3, seed=7)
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
            assert len(ElementTree.fromstring(saved).findall("{*}image")) == 144
        else:
            assert saved.startswith(b"\x89PNG")


@pytest.mark.parametrize("width", [1024, 1920])
def test_nothing_spills_sideways(page, url, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, url, top_k=3, change="head.9.9*0")
    spills = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.id || e.tagName)"
    for _ in walk(page):
        assert page.eval_on_selector_all("html, #stage, #path, aside, #pipeline", spills) == []


def test_the_exported_page_works_offline(page, tmp_path, gpt2):
    assert command("explain", MARKUP, "--html", tmp_path / "tour.html").returncode == 0
    page.context.set_offline(True)
    page.goto((tmp_path / "tour.html").as_uri())
    settle(page)
    assert_candidates(page, gpt2.next(MARKUP))
    assert len(dict(walk(page))) == 16
    assert page.locator("img").count() == 0
