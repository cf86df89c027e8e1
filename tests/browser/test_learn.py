"""The Learn page, on the server and on a site."""

import re
import time
import zipfile

import pytest

import glassformer as gf

from ..conftest import command
from ..serving import running, settle, static_host
from .driving import keys, layout_problems, linked, press, texts, visit

pytestmark = pytest.mark.browser


def accuracy(page, which=0):
    return float(re.findall(r"accuracy ([\d.]+)%", page.inner_text("#scores"))[which])


def open_learn(page, url):
    page.goto(f"{url}?page=learn")
    page.wait_for_selector("#one-step")
    settle(page)


def test_an_induction_head_forms_on_a_site_without_gpt2(page, site):
    with static_host(site) as host:
        open_learn(page, host.url)
        page.get_by_role("button", name="Train", exact=True).click()
        began = time.monotonic()
        page.wait_for_selector("#heads .kind:has-text('induction')")
        seconds = time.monotonic() - began
        files = {site.parent / path.lstrip("/").partition("?")[0] for path in host.asked}
        size = sum(path.stat().st_size for path in files if path.is_file())
    print(f"An induction head after {seconds:.0f} s and {size / 1e6:.1f} MB")
    assert size < 40e6


def test_a_run_is_paused_dragged_edited_kept_and_downloaded(page, host, tmp_path):
    open_learn(page, host.url)
    assert layout_problems(page) == []
    press(page, "Sorting")
    assert page.input_value("#prompt") == "381905="
    page.get_by_role("button", name="Train", exact=True).click()
    page.locator("#scores", has_text=re.compile(r"Step [3-9]\d\d")).wait_for()
    press(page, "Pause")
    (step,), trained = linked(page)["step"], accuracy(page)
    assert trained > 50

    press(page, "Switch off head 0.0 here")
    assert accuracy(page, 1) < accuracy(page) == trained
    press(page, "Switch on head 0.0 here")
    page.reload()
    page.wait_for_selector("#scores")  # the first reply has it, so it was not trained again
    assert (f"Step {step}," in page.inner_text("#scores"), accuracy(page)) == (True, trained)
    settle(page)

    with page.expect_download() as download:
        press(page, "Download this model")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    best = gf.load(tmp_path / f"sort-step-{step}").next("381905=").top(1)[0]
    assert float(texts(page, "button.candidate .prob")[0][:-1]) == pytest.approx(
        100 * best.prob, abs=0.011
    )

    area = page.locator(".draggable").bounding_box()
    page.mouse.click(area["x"] + area["width"] / 10, area["y"] + 50)
    settle(page)
    assert (linked(page)["step"], accuracy(page) < trained) == (["100"], True)
    for tab in ("Map", "Why?", "Compare", "Learn"):
        press(page, tab)
        assert page.inner_text("#models span") == "sort, step 100"
        assert page.locator("#error").is_hidden()

    page.get_by_label("positions").click()
    settle(page)
    assert linked(page)["against"] == [f"sort.0.@{step}"]
    assert "Dashed: sort, seed 0." in page.inner_text("#stage")
    assert layout_problems(page) == []


def test_a_text_of_ones_own_is_in_no_link(page, url):
    open_learn(page, url)
    press(page, "Your text")
    page.get_by_label("Your text").fill("<b>one two three</b> " * 30)
    press(page, "Use this text")
    assert "<b>one" in page.inner_text("#scores .sample")
    assert "three" not in linked(page)["run"][0]
    press(page, "Back to gpt2")
    assert page.input_value("#prompt") == "Canadians are friendly and"


def test_a_run_of_the_command_shows_its_curve(page, tmp_path):
    flags = ("--task", "sort", "--steps", 60, "--keep-every", 20, "--out", tmp_path / "run")
    assert command("train", *flags).returncode == 0
    with running("explore", "--no-browser", "-m", tmp_path / "run") as server:
        visit(page, server.url, page="learn", prompt="381905=")
        assert page.inner_text("#scores strong") == "Step 60"
        page.get_by_label("Step", exact=True).focus()
        keys(page, "ArrowLeft")
        assert linked(page)["model"][0].endswith("step-40")


def test_a_slide_has_one_figure_and_present_is_in_the_link(page, host):
    page.set_viewport_size({"width": 960, "height": 540})
    visit(page, host.url, stop=4, without=1, embed=1)
    assert texts(page, "#stage figcaption strong") == [
        "The next token, with and without the positions"
    ]
    assert page.locator("button:visible, select:visible, textarea:visible").count() == 0
    assert page.evaluate("document.documentElement.scrollHeight") == 540
    visit(page, host.url, stop=4)
    press(page, "Present")
    page.reload()
    page.wait_for_selector("body.presenting")


def test_a_stops_figure_is_saved_by_the_command(tmp_path):
    result = command("explain", "The keys", "--stop", 11, "-o", tmp_path / "figure.svg")
    assert result.returncode == 0, result.stderr
    assert "what it looks for" in (tmp_path / "figure.svg").read_text("utf-8")
