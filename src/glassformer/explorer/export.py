"""The explorer as a single page, which needs no server and no network, and pictures from it."""

import base64
import json
import os
import posixpath
import re
import shutil
import tempfile
from pathlib import Path

from ..io.writing import replacing
from ..support.errors import GlassformerError, InputError
from ..support.extras import require
from ..tour import STOPS, Focus, Lesson
from ..tour.overview import overview
from . import WEB
from .models import outline
from .replies import numbered, scene


def write_page(lesson: Lesson, focus: Focus, path: str | os.PathLike[str]) -> None:
    """The whole tour of one prompt."""
    unedited = Lesson(lesson.model, lesson.ids) if lesson.edits else None
    tokenizer = lesson.model.tokenizer
    handout = {
        "model": outline(lesson.model),
        "prompt": tokenizer.decode(token for token in lesson.ids if token < tokenizer.vocab_size),
        "edits": [repr(edit) for edit in lesson.edits],
        "scene": scene(lesson, focus, unedited) | {"warning": lesson.lacking},
        "map": numbered(overview(lesson, focus), None),
        "stops": [numbered(stop.visit(lesson, focus), n) for n, stop in enumerate(STOPS, 1)],
    }
    with replacing(path) as partial:
        partial.write_text(single_page("handout", handout), "utf-8")


def write_figure(lesson: Lesson, focus: Focus, stop: int, path: str | os.PathLike[str]) -> None:
    """Saves a stop's picture as SVG. The page draws it, so this needs a browser."""
    if not STOPS[stop - 1].visit(lesson, focus).data:
        raise InputError(f"Stop {stop} does not apply to this model, so it has no picture.")
    api = require("playwright.sync_api", "browser", "Drawing a stop's figure")
    browsers = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    installed = next(filter(None, browsers), None)
    with tempfile.TemporaryDirectory() as folder, api.sync_playwright() as playwright:
        handout = Path(folder, "tour.html")
        write_page(lesson, focus, handout)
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


def single_page(kind: str, data: object) -> str:
    """The page finds its data, and so learns where it runs, by the id `kind`."""
    modules = {_name(file): _module(file) for file in sorted(WEB.rglob("*.js"))}
    scripts = (
        f'<script type="importmap">{embeddable_json({"imports": modules})}</script>\n'
        f'<script type="application/json" id="{kind}">{embeddable_json(data)}</script>\n'
        '<script type="module">import "web/main.js";</script>'
    )
    page = re.sub(
        '<link rel="stylesheet" href="(.*?)">',
        lambda link: f"<style>{(WEB / link[1]).read_text('utf-8')}</style>",
        (WEB / "index.html").read_text("utf-8"),
    )
    return page.replace('<script type="module" src="main.js"></script>', scripts)


def _module(file: Path) -> str:
    """The module as a data URL. Such a URL has no base, so relative imports are made absolute."""

    def absolute(match: re.Match[str]) -> str:
        return f'from "{posixpath.normpath(posixpath.join(_name(file.parent), match[1]))}"'

    source = re.sub(r'from "(\.{1,2}/[^"]+)"', absolute, file.read_text("utf-8"))
    return f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"


def _name(path: Path) -> str:
    return path.relative_to(WEB.parent).as_posix()


def embeddable_json(value: object) -> str:
    """With no "<", so that no prompt or name can close the script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
