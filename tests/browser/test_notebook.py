"""The widget in a real JupyterLab, with the browser kept from every other port."""

import json
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import glassformer as gf
from glassformer.display.text import percent

pytestmark = pytest.mark.browser
PROMPT = "The keys to the cabinet"
CELL = f"""import glassformer as gf
gf.explore(gf.load("gpt2"), {PROMPT!r}, edits=[gf.Zero("blocks.9.mlp_out")])"""


@pytest.fixture
def lab(tmp_path):
    cell = {
        "cell_type": "code",
        "source": CELL,
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}
    (tmp_path / "lab.ipynb").write_text(json.dumps(notebook))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [
        f"--port={port}",
        "--ip=127.0.0.1",
        "--no-browser",
        "--allow-root",
        "--IdentityProvider.token=key",
    ]
    flags += [
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    flags += ["--LabApp.extension_manager=readonly"]
    folders = {
        f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")
    }
    folders["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]  # noqa: PTH120
    arguments = [sys.executable, "-m", "jupyterlab", *flags]
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=os.environ | folders, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            next(line for line in process.stderr if "is running at" in line)
            yield f"http://127.0.0.1:{port}/lab/tree/lab.ipynb?token=key"
        finally:
            process.terminate()
            process.communicate()


def test_the_widget_draws_a_token_and_switches_off_a_head(browser, lab, gpt2):
    with browser.new_context(viewport={"width": 1600, "height": 1100}) as context:
        elsewhere = []
        context.route(
            lambda url: url.startswith("http") and urlsplit(url).netloc != urlsplit(lab).netloc,
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page = context.new_page()
        page.set_default_timeout(90_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.click(".jp-Cell .cm-content")
        page.keyboard.press("Shift+Enter")
        frame = page.frame_locator("iframe[title=Glassformer]")
        frame.locator("button.candidate").first.wait_for()
        edits = [gf.Zero("blocks.9.mlp_out")]
        assert frame.locator("button.candidate .prob").first.inner_text() == percent(
            gpt2.next(PROMPT, edits=edits).top(1)[0].prob
        )

        frame.get_by_role("button", name="Switch off head 4.0").click()
        frame.locator("#changes .dials").wait_for()
        edits.append(gf.Zero("blocks.4.attn.z", head=0))
        assert frame.locator("button.candidate .prob").first.inner_text() == percent(
            gpt2.next(PROMPT, edits=edits).top(1)[0].prob
        )
        frame.get_by_role("button", name="Draw a token").click()
        frame.locator("#tokens .added").wait_for()
        assert elsewhere == []
