"""Starts a real server process, and a real browser."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def running(*arguments, port=0):
    """The process of a command that prints its address, with that as its `url`."""
    command = [sys.executable, "-m", "glassformer", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url.startswith("http://127.0.0.1:")
            yield process
        finally:
            process.terminate()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER)


def settle(page):
    """Wait until the page shows the answer to its current state."""
    page.wait_for_selector("body[aria-busy=false]")
