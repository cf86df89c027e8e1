"""On a phone, upright or on its side, all can be reached and the map fits."""

import pytest

from ..serving import settle, static_host
from .driving import FAMILIES, keys, layout_problems, linked, press, title, visit

pytestmark = pytest.mark.browser


@pytest.fixture(params=[(390, 844), (844, 390)], ids=["upright", "sideways"])
def phone(page, request):
    page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
    return page


def is_unswiped(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_whole_map_can_be_read(phone, host):
    for model in FAMILIES:
        visit(phone, host.url, page="map", model=model)
        assert layout_problems(phone) == []
        assert is_unswiped(phone)
        assert phone.locator("#stage svg").bounding_box()["height"] > 350
    phone.locator("[data-key='Open block 2'] [data-lane='5']").click()
    settle(phone)
    assert (linked(phone)["layer"], linked(phone)["position"]) == (["2"], ["5"])


def test_every_control_is_there_and_the_dials_are_beside_their_bars(phone, host):
    visit(phone, host.url, stop=11)
    assert phone.locator("button.candidate:visible").count() == 10
    for name in ("Copy as Python", "Present", "Examples", "Switch off block 4"):
        assert phone.get_by_role("button", name=name).is_visible()
    bars, dials = (phone.locator(name).bounding_box() for name in ("#candidates", "#sampling"))
    bottom = max(box["y"] + box["height"] for box in (bars, dials))
    assert bottom - min(bars["y"], dials["y"]) < phone.viewport_size["height"]
    phone.get_by_label("Stop", exact=True).select_option("14")
    settle(phone)
    assert title(phone).startswith("14 ")
    assert is_unswiped(phone)


def test_the_draw_button_stays_under_the_finger(phone, host):
    visit(phone, host.url, page="map", prompt="Once upon a")
    place = phone.locator("#step").bounding_box()
    for _ in range(12):
        press(phone, "Draw a token")
        assert phone.locator("#step").bounding_box() == place


def test_presenting_steps_through_the_whole_map(phone, url):
    visit(phone, url, page="map")
    press(phone, "Present")
    keys(phone, "PageDown")
    assert (title(phone), phone.evaluate("scrollY > 0")) == ("The whole model", True)
    keys(phone, *["PageDown"] * 3)
    assert title(phone) != "The whole model"


def test_a_link_that_waits_for_the_model_fits(phone, site):
    with static_host(site) as host:
        host.damages = lambda path: "/parts/" in path
        phone.goto(f"{host.url}?prompt=Something+new")
        phone.wait_for_selector("#error:has-text('on its way')")
        assert layout_problems(phone) == []
        assert is_unswiped(phone)
        assert phone.locator("#error").bounding_box()["width"] > 300
    phone.problems[:] = [text for text in phone.problems if "integrity" not in text]
