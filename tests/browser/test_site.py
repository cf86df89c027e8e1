"""The explorer as static files: what is written, and how it arrives."""

import json
import re
import shutil
import subprocess
import time

import numpy as np
import pytest

import glassformer as gf
from glassformer.display.text import percent
from glassformer.explorer.site import runtime

from ..conftest import command, load, log_softmax
from ..serving import settle, static_host, wait_until_live
from .driving import FAMILIES, PROMPT, assert_candidates, keys, texts, title, visit
from .shipped import manifest_of

pytestmark = pytest.mark.browser

AWKWARD = [
    "👩‍👩‍👧 🦙🇯🇵 naïve cafe\u0301",
    "吾輩は猫である。名前はまだ無い。ﾊﾝｶｸ",
    " a  b   c\t\td\r\n\n e\u00a0f\u2003\u3000g\u0085 h\ufeff i\u200b\x1c\x00 ",
    "It's 12345.678; THEY'RE <|endoftext|> \uff12\uff13",
]
PROMPTS = [
    *("Canadians are friendly and", "The capital of Australia is", "It was a dark and stormy"),
    *("Ladies and", "import numpy as", "The cat sat on the", "Two plus two equals", "Dear Sir or"),
    *("The Second World War ended in", "He picked up the phone and", "Roses are red, violets are"),
    *("The author of Hamlet is William", "I'm sorry, but", "Monday, Tuesday,", "El perro come"),
    *("The patient was given a", "According to the", "Never gonna give you", "Q: Why?\nA:", PROMPT),
]


def in_worker(page, code, **names):
    """The value of Python's last line, through JSON."""
    script = """([code, names]) => pyodide.runPython(code,
        {globals: pyodide.toPy({...JSON.parse(names), models: explorer.models})})"""
    return json.loads(page.workers[0].evaluate(script, [f"import json\n{code}", json.dumps(names)]))


def test_what_is_written(site):
    sizes = {path: path.stat().st_size for path in site.rglob("*") if path.is_file()}
    assert max(sizes.values()) <= 24e6
    manifest = manifest_of(site)

    def parts(*sets):
        return {site / part["url"] for files in sets for own in files.values() for part in own}

    first = parts(manifest["runtime"], manifest["models"]["gpt2"])
    small = {path for path in sizes if path.parent.name != "parts"}
    assert sum(sizes[path] for path in first | small) <= 170e6
    assert sum(sizes[path] for path in first | small | parts(manifest["lowBytes"]["gpt2"])) <= 300e6
    licences = {path.stem: path.read_text("utf-8") for path in (site / "licences").iterdir()}
    assert {"glassformer", "numpy", "pydantic", "pyodide", "xxhash"} <= set(licences)
    assert all(len(text) > 200 for text in licences.values())


@pytest.mark.parametrize("name", FAMILIES)
def test_ids_and_logits_are_the_librarys(page, hosted, name):
    visit(page, hosted.url, model=name)
    code = "json.dumps([models[name].tokenizer.encode(text) for text in texts])"
    ids = in_worker(page, code, name=name, texts=AWKWARD)
    assert ids == [load(name).tokenizer.encode(text) for text in AWKWARD]

    code = "json.dumps(models[name].logits(text)[-3:].tolist())"
    logits = np.float32(in_worker(page, code, name=name, text=PROMPT))
    assert logits == pytest.approx(hosted.load(name).logits(PROMPT)[-3:], abs=2e-3)
    exact = log_softmax(load(name).logits(PROMPT)[-3:])
    assert np.exp(log_softmax(logits)) == pytest.approx(np.exp(exact), abs=1e-3)


@pytest.mark.parametrize(("build", "folder"), [("plain", "plain_site"), ("relaxed", "site")])
def test_the_candidates_are_pythons(page, request, gpt2, build, folder):
    with static_host(request.getfixturevalue(folder)) as host:
        visit(page, host.url, prompt="The keys to the cabinet", stop=11, layer=4, head=11)
    code = "from glassformer.backends import _kernels\njson.dumps(repr(_kernels._library()))"
    assert f"{build}.wasm" in in_worker(page, code)
    assert texts(page, "#stage [role=row]:has-text('␣to') [role=cell]")[2] == "1.3"
    worst = 0
    for prompt in PROMPTS:
        page.fill("#prompt", prompt)
        settle(page)
        code = "json.dumps(models['gpt2'].next(text).probs[ids].tolist())"
        top = gpt2.next(prompt).top(10)
        found = in_worker(page, code, text=prompt, ids=[c.id for c in top])
        assert texts(page, "button.candidate .prob") == list(map(percent, sorted(found)[::-1]))
        worst = max(worst, *(100 * abs(p - c.prob) for p, c in zip(found, top, strict=True)))
    print(f"At most {worst:.4f} points from float32")
    assert worst < 0.02


def test_a_run_takes_the_same_steps_in_a_browser(page, hosted):
    visit(page, hosted.url)
    code = """
import glassformer as gf
trainer = gf.Trainer(task="sort", steps=12, batch_size=8)
losses = [trainer.step() for _ in range(12)]
json.dumps([*losses, trainer.evaluate().loss, len(trainer.sample())])"""
    trainer = gf.Trainer(task="sort", steps=12, batch_size=8)
    expected = [
        *(trainer.step() for _ in range(12)),
        trainer.evaluate().loss,
        len(trainer.sample()),
    ]
    assert in_worker(page, code) == pytest.approx(expected, abs=1e-4)


def test_numbers_are_marked_until_the_low_bytes_come(page, plain_site, hosted):
    page.add_init_script("Object.defineProperty(navigator.connection, 'saveData', {value: true})")
    low = [part["url"] for part in manifest_of(plain_site)["lowBytes"]["gpt2"]["low_bytes"]]
    marks = page.locator(".if-approximate:visible")
    with static_host(plain_site) as host:
        page.goto(host.url)
        page.wait_for_selector("#status[data-state=offer]")
        keys(page, "PageDown")
        assert_candidates(page, load("gpt2").next("Canadians are friendly and"))  # prepared
        assert marks.count() == 0
        page.fill("#prompt", PROMPT)
        settle(page)
        rough = texts(page, "button.candidate .prob")
        assert marks.count() == 2
        assert not any(path.endswith(tuple(low)) for path in host.asked)

        page.get_by_role("button", name="Download the rest: 124 MB").click()
        wait_until_live(page)
        settle(page)
        assert_candidates(page, hosted.load("gpt2").next(PROMPT))
        assert (marks.count(), texts(page, "button.candidate .prob") == rough) == (0, False)
        page.reload()  # what is kept costs no data
        wait_until_live(page)


def test_a_site_in_8_bits_replaces_an_earlier_one_and_nothing_else(page, site, tmp_path):
    folder = shutil.copytree(site, tmp_path / "site")
    (folder / "CNAME").write_text("mine")
    refused = command("site", "-o", folder, "-m", "google-t5/t5-small")
    assert (refused.returncode, manifest_of(folder)) == (1, manifest_of(site))
    assert command("site", "-o", folder, "--precision", "int8", timeout=600).returncode == 0
    assert (folder / "CNAME").read_text() == "mine"
    assert sum(path.stat().st_size for path in folder.rglob("*")) <= 170e6
    with static_host(folder) as host:
        visit(page, host.url)
        assert "rounded to 8 bits" in page.inner_text("#status")
        assert page.locator(".if-approximate:visible").count() == 2


def test_a_download_outlasts_damage_and_then_works_offline(page, plain_site, hosted):
    *_, last = manifest_of(plain_site)["models"]["gpt2"]["weights.npz"]
    with static_host(plain_site) as host:
        host.damages = lambda path: path.endswith(last["url"])
        page.goto(host.url)
        settle(page)
        assert title(page) == "The whole model"
        keys(page, "PageDown")
        assert title(page) == "1 Tokens"
        page.wait_for_selector("#status:has-text('tried again')")
        page.fill("#prompt", "Secret words")
        assert "on its way" in page.wait_for_selector("#error").inner_text()

        before, host.damages = len(host.asked), lambda path: False
        page.wait_for_function("navigator.serviceWorker.ready")
        page.reload()
        wait_until_live(page)
        again = {path for path in host.asked[before:] if "/parts/" in path} & set(
            host.asked[:before]
        )
        assert len(again) < 10
        assert not any("Secret" in path for path in host.asked)
    visit(page, host.url)
    assert_candidates(page, hosted.load("gpt2").next(PROMPT))
    page.click("#copy")
    page.wait_for_selector("dialog[open]")
    script = page.evaluate("navigator.clipboard.readText()")
    assert ("gf.load('gpt2'" in script, "precision=" in script) == (True, False)
    page.problems[:] = [text for text in page.problems if "integrity" not in text]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("WebAssembly.validate = () => false", "no WebAssembly SIMD"),
        ("Object.defineProperty(navigator, 'deviceMemory', {value: 1})", "too little memory"),
    ],
)
def test_a_browser_that_cannot_run_it_keeps_the_tour(page, site, script, message):
    page.add_init_script(script)
    with static_host(site) as host:
        page.goto(f"{host.url}?stop=11")
        settle(page)
        assert message in page.inner_text("#status")
        assert title(page) == "11 Attention weights"
        assert len(texts(page, "button.candidate")) >= 5
        assert not any("/parts/" in path for path in host.asked)


@pytest.mark.parametrize("trouble", ["redirects", "502", "hangs"])
def test_the_kept_page_opens_whatever_the_host_does(page, site, trouble):
    page.add_init_script("WebAssembly.validate = () => false")  # the model plays no part
    with static_host(site) as host:
        host.trouble = trouble if trouble == "redirects" else None
        page.goto(host.url)
        page.wait_for_function("navigator.serviceWorker.ready.then(() => true)")
        host.trouble = trouble
        for address in (host.url, f"{host.url}index.html"):
            page.goto(f"{address}?stop=11", timeout=30_000)
            settle(page)
            assert title(page) == "11 Attention weights"
    page.goto(host.url)  # with no host at all
    settle(page)
    assert title(page) == "The whole model"


def test_a_part_that_is_gone_asks_for_a_reload(page, site, tmp_path):
    folder = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("*.bin"))
    with static_host(folder) as host:
        page.goto(host.url)
        status = page.wait_for_selector("#status[data-state=failed]")
        assert "The site has changed. Reload" in status.inner_text()
    page.problems[:] = [text for text in page.problems if not re.search("integrity|404", text)]


def test_a_link_to_another_model_is_refused_before_any_download(page, site):
    with static_host(site) as host:
        page.goto(f"{host.url}?model=gpt2-xl")
        assert "for the model 'gpt2-xl'" in page.wait_for_selector("#error").inner_text()
        assert not any("/parts/" in path for path in host.asked)


def test_a_duplicated_tab_is_not_taken_for_a_crashed_one(page, site):
    with static_host(site) as host:
        host.damages = lambda path: "/parts/" in path  # so that the first is still starting
        page.goto(host.url)
        page.wait_for_selector("#status[data-state=loading]")
        with page.expect_popup() as opened:  # which gets a copy of the session's storage
            page.evaluate("void open(location.href)")
        status = "#status:is([data-state=loading], [data-state=failed])"
        assert opened.value.wait_for_selector(status).get_attribute("data-state") == "loading"

        crashed = page.context.new_page()
        crashed.add_init_script("sessionStorage.setItem('glassformer-starting', 'a lost tab')")
        crashed.goto(host.url)
        assert "too little memory" in crashed.wait_for_selector(status).inner_text()
    page.problems[:] = [text for text in page.problems if "integrity" not in text]


def test_firefox(site, hosted, tmp_path):
    """Playwright cannot drive Debian's build, so a script on the page reports to the host."""
    folder = shutil.copytree(site, tmp_path / "site")
    (folder / "report.js").write_text("""
        setInterval(() => {
          const shown = document.querySelector("button.candidate .prob")?.textContent;
          if (shown && !document.body.matches(".approximate")) fetch("shown/" + shown.replace("%", ""));
        }, 500);""")
    with (folder / "index.html").open("a") as page:
        page.write('<script src="report.js"></script>')
    profile = tmp_path / "profile"
    profile.mkdir()
    # Without names to look up, it cannot call its makers.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')
    with static_host(folder) as host:
        arguments = ["--headless", "--profile", profile, f"{host.url}?prompt=Once+upon+a"]
        with subprocess.Popen(["firefox-esr", *arguments]) as firefox:
            for _ in range(1800):
                if shown := re.search(r"shown/([\d.]+)", " ".join(host.asked)):
                    break
                time.sleep(0.1)
            firefox.terminate()
    expected = hosted.load("gpt2").next("Once upon a").probs.max()
    assert float(shown[1]) == pytest.approx(100 * expected, abs=0.02)


@pytest.mark.parametrize("build", runtime.WASM_BUILDS.values(), ids=runtime.WASM_BUILDS)
def test_the_kernels_conform_as_webassembly(tmp_path, build):
    sources = [
        "tests/conformance",
        "tests/plain_buffer",
        "kernels/table",
        "wasm/pool",
        "dispatch",
        "storage",
    ]
    files = [runtime.NATIVE / f"{source}.cpp" for source in sources]
    runtime.zig("c++", *runtime.WASM_FLAGS, build, *files, "-o", "test.wasm", folder=tmp_path)
    script = """
        if (parseInt(process.versions.node) < 21) {
          require("v8").setFlagsFromString("--experimental-wasm-relaxed-simd");
        }
        const wasi = new (require("wasi").WASI)({version: "preview1", returnOnExit: true});
        const module = new WebAssembly.Module(require("fs").readFileSync("test.wasm"));
        const imports = {wasi_snapshot_preview1: wasi.wasiImport};
        process.exitCode = wasi.start(new WebAssembly.Instance(module, imports));"""
    result = subprocess.run(["node", "-e", script], cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"kernels: \d{4} passed, 0 failed", result.stdout), (
        result.stdout + result.stderr
    )


def test_a_site_needs_a_decoder_and_leaves_nothing_when_refused(tmp_path):
    result = command("site", "-o", tmp_path / "site", "-m", "google-t5/t5-small")
    assert (result.returncode, "decoder-only" in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []
