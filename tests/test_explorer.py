"""The explorer's routes. Its pages are in test_browser.py."""

import socket

import pytest
from fastapi.testclient import TestClient

from glassformer.explorer.app import MOST_BYTES, create_app
from glassformer.explorer.models import ModelList
from glassformer.explorer.replies import answer
from glassformer.explorer.scheduler import Priority
from glassformer.explorer.view import View
from glassformer.tour import STOPS, prediction
from glassformer.tour.arithmetic import WORKINGS

from .conftest import command

CHANGES = [
    {"kind": "head", "layer": 1, "index": 2, "factor": 0},
    {"kind": "neuron", "layer": 0, "index": 5, "factor": 3},
    {"kind": "block", "layer": 2, "factor": 0.5},
]


@pytest.fixture(autouse=True)
def _no_second_vocabulary(monkeypatch):
    monkeypatch.setattr(prediction, "_fetch_gpt35_tokenizer", list)


@pytest.fixture
def client(model):
    return TestClient(create_app(model), base_url="http://localhost:8765")


def test_without_cl100k_the_first_stop_says_so(client):
    stop = client.post("/api/view", json={"prompt": "abc"}).json()["stop"]
    assert "needs one download" in stop["sentences"][-1]
    assert len(stop["data"]["vocabularies"]) == 1


@pytest.mark.parametrize("stop", range(1, len(STOPS) + 1))
def test_the_script_of_every_stop_runs(client, stop, capsys):
    view = {"prompt": 'it\'s "a"\n\\', "added": [7], "stop": stop, "changes": CHANGES, "top_k": 5}
    reply = client.post("/api/view", json=view).json()
    exec(reply["python"], {})
    best = reply["prediction"]["candidates"][0]
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"{best['prob']:.2%}")
    assert len(lines) > 10


@pytest.mark.parametrize("kind", WORKINGS)
def test_arithmetic_arrives_at_the_models_number(client, kind):
    view = {"prompt": "a longer prompt", "layer": 1, "head": 2, "position": 11}
    working = client.post("/api/arithmetic", json={"view": view, "kind": kind, "index": 3}).json()
    assert working["steps"][-1][1] == pytest.approx(working["actual"], abs=1e-4)
    assert working["agrees"]
    bad = client.post("/api/arithmetic", json={"view": view, "kind": kind, "index": 999})
    assert bad.status_code == 400


def test_arithmetic_owns_up_to_an_edit(client):
    view = {"prompt": "abc", "layer": 1, "head": 2, "changes": CHANGES}
    working = client.post("/api/arithmetic", json={"view": view, "kind": "mix", "index": 0}).json()
    assert (working["actual"], working["agrees"]) == (0, False)


def test_a_change_of_head_or_layer_reruns_at_most_one_block(model):
    loaded = ModelList.of([model]).open()
    classroom = loaded.lessons[Priority.SHORT]
    for stop in range(1, len(STOPS) + 1):
        view = View(prompt="a longer prompt", stop=stop, changes=CHANGES)
        answer(loaded, view)
        lesson, _ = classroom.open(view)
        for move, most in (({"layer": 2}, 1), ({"layer": 2, "head": 1}, 0), ({"layer": 0}, 1)):
            before = lesson.blocks_rerun
            answer(loaded, view.model_copy(update=move))
            assert classroom.open(view)[0] is lesson
            assert lesson.blocks_rerun - before <= most


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"prompt": "z" * 81}, "81 tokens"),
        ({"prompt": "a", "added": [1] * 80}, "81 tokens"),
        ({"prompt": "a", "added": [999]}, "no token 999"),
        ({"prompt": "a", "layer": 3}, "layer must be"),
        ({"prompt": "a", "stop": 17}, "stop"),
        ({"prompt": "a", "temperature": -1}, "temperature must be"),
        ({"prompt": "a", "changes": [CHANGES[0] | {"index": 9}]}, "head 9 is out of range"),
        ({"prompt": "a", "model": "other"}, "model"),
        ({}, "prompt"),
    ],
)
def test_bad_views_are_explained(client, view, message):
    response = client.post("/api/view", json=view)
    assert response.status_code == 400
    assert message in response.json()["error"]


def test_other_sites_are_turned_away(client):
    assert client.get("/", headers={"Origin": "http://localhost:8765"}).status_code == 200
    for headers in ({"Host": "example.com"}, {"Host": "["}, {"Origin": "http://localhost:1"}):
        assert client.get("/api/model", headers=headers).status_code == 403
    assert client.get("/%2e%2e/app.py").status_code == 404


def test_large_requests_are_refused(client):
    assert client.post("/api/view", content=b" " * (MOST_BYTES + 1)).status_code == 413
    assert client.post("/api/view", content=iter([b" " * MOST_BYTES] * 2)).status_code == 413


def test_a_port_in_use(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("explore", "-m", folder, "--no-browser", "--port", taken.getsockname()[1])
    assert result.returncode == 1
    assert "Choose another --port" in result.stderr
