"""The explorer for a class: its key, its queue, its models, and a notebook's."""

import asyncio
import json
import threading
from urllib.parse import urlsplit

import httpx
import pytest
from fastapi.testclient import TestClient

import glassformer as gf
from glassformer.explorer import cache, models
from glassformer.explorer.app import create_app
from glassformer.explorer.models import ModelList, ModelSource
from glassformer.explorer.replies import priority_of
from glassformer.explorer.scheduler import MOST_WAITING, BusyError, Priority, Scheduler
from glassformer.explorer.view import View
from glassformer.tour import Lesson

from .. import tiny
from ..conftest import command, load

VIEW = {"prompt": "abc", "page": "map"}


def test_without_the_key_nothing_answers(folder):
    client = TestClient(
        create_app(ModelList.of([load(folder)]), "secret"), base_url="http://lectern:8765"
    )
    for path in (
        "/",
        "/main.js",
        "/api/model",
        "/secre/",
        "/secrets/api/model",
        "/x/secret/",
        "/é/",
    ):
        assert client.get(path).status_code == 403
    assert client.post("/api/view", json=VIEW).status_code == 403
    for path in ("/secret", "/secret/", "/secret/main.js"):
        assert client.get(path).status_code == 200
    assert client.get("/secret").url.path == "/secret/"  # or the page would not find its scripts
    assert client.post("/secret/api/model", json={}).status_code == 200
    assert client.post("/secret/api/view", json=VIEW).json()["tokens"] == ["a", "b", "c"]


def test_a_short_request_is_answered_in_the_middle_of_a_long_one(model):
    scheduler, ids, blocks, short = Scheduler(), list(range(20)), [], []

    def note(x):
        blocks.append("long")
        if not short:
            short.append(scheduler.submit(Priority.SHORT, urgent))
        return x

    def urgent():
        blocks.append("short")
        return model.logits("xyz")

    edits = [gf.Apply(f"blocks.{layer}.resid_post", note) for layer in range(3)]
    long = scheduler.submit(Priority.LONG, lambda: Lesson(model, ids, edits).last_logits)
    assert long.result(60) == pytest.approx(model.logits(ids)[-1], abs=1e-4)
    assert (short[0].result(60) == model.logits("xyz")).all()
    assert blocks == ["long", "short", "long", "long"]


def test_what_counts_as_long():
    views = [View(prompt="a"), View(prompt="a", page="why"), View(prompt="a", added=[1] * 100)]
    assert list(map(priority_of, views)) == [Priority.SHORT, Priority.LENS, Priority.LONG]


def test_the_queue_is_bounded_and_outlives_a_failure():
    scheduler, started, go = Scheduler(), threading.Event(), threading.Event()
    scheduler.submit(Priority.LONG, lambda: started.set() or go.wait(60))
    started.wait(60)
    failing = [scheduler.submit(Priority.LONG, lambda: 1 / 0) for _ in range(MOST_WAITING[2])]
    with pytest.raises(BusyError):
        scheduler.submit(Priority.LONG, int)
    short = scheduler.submit(Priority.SHORT, lambda: "answered")
    go.set()
    assert short.result(60) == "answered"
    assert all(isinstance(job.exception(60), ZeroDivisionError) for job in failing)


def test_old_passes_are_let_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_KEPT_TOKENS", 60)
    lessons = cache.LessonCache(load(folder))
    first, *_, before_last, _ = [lessons.lesson([token] * 20, []) for token in range(4)]
    assert lessons.lesson(before_last.ids, []) is before_last
    assert lessons.lesson(first.ids, []) is not first


def test_only_the_models_named_at_the_start_are_loaded_and_only_a_few_at_once(folder):
    loads = []

    def choice(name):
        return ModelSource(name, name, None, lambda: loads.append(name) or load(folder))

    names = [str(number) for number in range(models.MOST_LOADED + 1)]
    client = TestClient(
        create_app(ModelList(list(map(choice, names)))), base_url="http://localhost"
    )
    for name in [*names, names[-1], names[0]]:
        assert (
            client.post("/api/view", json=VIEW | {"model": name}).json()["model"]["choice"] == name
        )
    assert loads == [*names, names[0]]
    refused = client.post("/api/view", json=VIEW | {"model": str(folder)})
    assert (refused.status_code, len(loads)) == (400, len(names) + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tap", "blocks.1.mlp.post", "--all"], "without --all"),
        (["--tap", "blocks.1.resid_post"], "mlp.post or attn.z"),
        (["--tap", "blocks.1.mlp.post"], "not among the models here"),
    ],
)
@pytest.mark.slow
def test_examples_that_would_mislead_are_refused(folder, tmp_path, arguments, message):
    (tmp_path / "text.txt").write_text("some text to harvest")
    (tmp_path / "other").mkdir()
    other, harvest = tiny.write(tmp_path / "other"), tmp_path / "harvest.safetensors"
    made = command("harvest", tmp_path / "text.txt", "-m", other, "-o", harvest, *arguments)
    assert made.returncode == 0, made.stderr
    result = command("explore", "-m", folder, "--no-browser", "--port", 0, "--examples", harvest)
    assert result.returncode == 1
    assert message in result.stderr


def test_from_a_notebook(folder, capsys):
    model = load(folder)
    harvests = [gf.lens.top_examples(model, ["some text"], f"blocks.{n}.attn.z") for n in range(3)]
    explorer = gf.explore(model, '"a" <b>', examples=harvests)
    root = explorer.url.partition("?")[0]
    try:
        assert gf.explore(model, examples=harvests).url == root
        with httpx.Client(trust_env=False) as client:
            assert (
                "frame-ancestors" not in client.get(explorer.url).headers["content-security-policy"]
            )
            assert client.get(f"http://{urlsplit(root).netloc}/").status_code == 403
            view = {"prompt": "abcd", "page": "why", "because": "none"}
            reply = client.post(f"{root}api/view", json=view).json()
            while (steps := client.post(f"{root}api/examples", json={"prompt": ""}).json())[
                "done"
            ] < steps["total"]:
                pass
            later = client.post(f"{root}api/view", json=view).json()
    finally:
        explorer.close()
    parts = reply["stop"]["data"]["parts"]
    assert {part["kind"] for part in parts if part["passages"]} == {"head"}
    assert {part["kind"] for part in later["stop"]["data"]["parts"] if part["passages"]} == {
        "head",
        "neuron",
    }
    exec(reply["python"], {"model": model})
    assert repr(gf.lens.why(model, "abcd", baseline="mean")) in capsys.readouterr().out
    with pytest.raises(httpx.ConnectError):
        httpx.get(root, trust_env=False)
    with pytest.raises(gf.InputError, match="takes a model"):
        gf.explore("gpt2")


def test_a_client_that_leaves_gives_up_its_place_and_its_pass(folder, monkeypatch):
    model, blocks = load(folder), []
    started, go, ended = (threading.Event() for _ in range(3))

    def slow(x):
        blocks.append(1)
        started.set()
        go.wait(60)
        return x

    def answer(*_):
        try:
            return model.next("a", edits=[gf.Apply("*.resid_post", slow)]).top(1)[0].id
        finally:
            ended.set()

    monkeypatch.setattr("glassformer.explorer.replies.answer", answer)
    app, body = (
        create_app(ModelList.of([model])),
        json.dumps({"prompt": "a", "added": [1] * 100}).encode(),
    )
    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/api/view", "query_string": b""}

    async def visit_and_leave():
        messages, sent = [{"type": "http.request", "body": body}], []

        async def receive():
            await asyncio.to_thread(started.wait, 0 if messages else 60)
            return messages.pop() if messages else {"type": "http.disconnect"}

        async def send(message):
            sent.append(message)

        await app(scope | {"headers": headers}, receive, send)
        return sent[0]["status"]

    statuses = {asyncio.run(visit_and_leave()) for _ in range(2 * MOST_WAITING[Priority.LONG])}
    go.set()
    assert ended.wait(60)
    assert (statuses, blocks) == ({499}, [1])
