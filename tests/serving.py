"""Starts a real server process, and a real browser."""

import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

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


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        if self.server.trouble == "hangs":
            self.server.recovered.wait()
        elif self.server.trouble == "502":
            self.send_error(502)
        elif self.server.trouble == "redirects" and self.path.endswith("index.html"):
            self.send_response(308)
            self.send_header("Location", self.path.removesuffix("index.html"))
            self.end_headers()
        elif self.server.damages(self.path):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"damaged")
        else:
            super().do_GET()


@contextmanager
def static_host(folder):
    """A plain web server, which has the folder under a sub-path. It notes what it is `asked`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder.parent)) as host:
        host.url = f"http://127.0.0.1:{host.server_port}/{folder.name}/"
        host.asked, host.damages = [], lambda path: False
        host.trouble, host.recovered = None, threading.Event()
        threading.Thread(target=host.serve_forever, daemon=True).start()
        try:
            yield host
        finally:
            host.recovered.set()
            host.shutdown()


@contextmanager
def chromium(profile=None):
    """A browser, or with a folder for its profile, a context that keeps things on disk."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        options = {"executable_path": path, "args": QUIET_BROWSER}
        if profile:
            yield playwright.chromium.launch_persistent_context(profile, **options)
        else:
            yield playwright.chromium.launch(**options)


def wait_until_live(page):
    """Wait until a site's model has arrived."""
    ended = "#status:is([data-state=live], [data-state=failed])"
    status = page.wait_for_selector(ended, state="attached")  # a slide hides it
    assert status.get_attribute("data-state") == "live", status.inner_text()


def settle(page):
    """Wait until the page shows the answer to its current state."""
    page.wait_for_selector("body[aria-busy=false]")
