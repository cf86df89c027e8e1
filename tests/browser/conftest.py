"""The explorer in Chromium. Every test also fails on a console error or an outside request."""

import os
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

import glassformer as gf

from ..conftest import command, load
from ..serving import chromium, running, static_host
from .driving import FAMILIES, TRANSLATOR
from .shipped import open_shipped

CORPUS = [
    "Mary had a little lamb, and John had a dog.",
    "The shops were shut, so she gave the bag to him.",
]


@pytest.fixture(scope="package")
def harvests(gpt2, tmp_path_factory):
    """A folder with one for each block's neurons."""
    folder = tmp_path_factory.mktemp("harvests")
    for layer in range(gpt2.config.n_layers):
        tap = f"blocks.{layer}.mlp.post"
        gf.lens.top_examples(gpt2, CORPUS, tap, k=2).save(folder / f"{tap}.safetensors")
    return folder


@pytest.fixture(scope="package")
def url(harvests):
    models = [word for name in FAMILIES for word in ("--model", name)]
    with pytest.MonkeyPatch.context() as patch:
        if data := os.environ.get("GLASSFORMER_TEST_DATA"):
            patch.setenv("TIKTOKEN_CACHE_DIR", str(Path(data, "tiktoken")))
        with running("explore", "--no-browser", *models, "--examples", harvests) as server:
            yield server.url


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "site"
    models = [word for name in (*FAMILIES, TRANSLATOR) for word in ("--model", name)]
    built = command("site", "-o", folder, *models, timeout=900)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.fixture(scope="package")
def plain_site(site, tmp_path_factory):
    """The site as it runs without relaxed SIMD, which `open_shipped` matches to the digit."""
    folder = shutil.copytree(site, tmp_path_factory.mktemp("host") / "site", copy_function=os.link)
    worker = folder / "site" / "worker.js"
    code = worker.read_bytes()
    worker.unlink()
    worker.write_bytes(b"WebAssembly.validate = () => false;\n" + code)
    return folder


@pytest.fixture(scope="package")
def hosted(plain_site, tmp_path_factory):
    """The site's `url`, and a way to `load` the models that it holds."""

    @cache
    def shipped(name):
        return open_shipped(plain_site, name, tmp_path_factory.mktemp("shipped"))

    with static_host(plain_site) as server:
        yield SimpleNamespace(url=server.url, load=shipped, is_site=True)


@pytest.fixture(params=["server", "site"])
def host(request):
    if request.param == "site":
        return request.getfixturevalue("hosted")
    return SimpleNamespace(url=request.getfixturevalue("url"), load=load, is_site=False)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(180_000)
    page, allowed = context.new_page(), ("http://127.0.0.1:", "data:", "blob:", "file:")
    page.problems = problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append(f"alert: {dialog.message}"))
    page.on("request", lambda r: r.url.startswith(allowed) or problems.append(r.url))
    yield page
    context.close()
    assert problems == []
