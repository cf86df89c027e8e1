"""Saves a stop's picture as SVG. The page draws it, so this needs a browser."""

import os
import shutil
import tempfile
from pathlib import Path

from ..io.writing import replacing
from ..support.errors import GlassformerError, InputError
from ..support.extras import require
from ..tour import STOPS, Focus, Lesson
from .export import handout_page


def write_figure(lesson: Lesson, focus: Focus, stop: int, path: str | os.PathLike[str]) -> None:
    if not STOPS[stop - 1].visit(lesson, focus).data:
        raise InputError(f"Stop {stop} does not apply to this model, so it has no picture.")
    api = require("playwright.sync_api", "browser", "Drawing a stop's figure")
    installed = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    with tempfile.TemporaryDirectory() as folder, api.sync_playwright() as playwright:
        handout = Path(folder, "tour.html")
        handout.write_text(handout_page(lesson, focus), "utf-8")
        try:
            page = playwright.chromium.launch(executable_path=installed).new_page()
        except api.Error:
            raise GlassformerError(
                "Drawing a stop's figure needs Chromium. Run: python -m playwright install chromium"
            ) from None
        page.goto(f"{handout.as_uri()}?stop={stop}")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save as SVG").first.click()
        with replacing(path) as partial:
            download.value.save_as(partial)
