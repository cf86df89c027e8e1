"""The explorer's routes. Its pages are in browser/."""

import socket

import numpy as np
import pytest
from fastapi.testclient import TestClient

from glassformer.display.text import visible
from glassformer.explorer.app import MOST_BYTES, create_app
from glassformer.explorer.course.files import default_course
from glassformer.explorer.models import ModelList, ModelSource
from glassformer.explorer.replies import answer
from glassformer.explorer.scheduler import Priority
from glassformer.explorer.view import View
from glassformer.tour import STOPS, lesson, prediction
from glassformer.tour.arithmetic import WORKINGS

from ..conftest import command

CHANGES = [
    {"kind": "head", "layer": 1, "index": 2, "factor": 0},
    {"kind": "neuron", "layer": 0, "index": 5, "factor": 3},
    {"kind": "block", "layer": 2, "factor": 0.5},
    {"kind": "head", "layer": 0, "index": 1, "factor": 0, "position": 2},
]
PLACES = [
    *({"stop": number} for number in range(1, len(STOPS) + 1)),
    {"page": "map"},
    {"page": "why", "answer": 100},
    {"page": "compare", "other": 'it\'s "b"\n\\'},
    {"page": "compare", "other": 'it\'s "b"\n\\', "over": "positions"},
]


@pytest.fixture(autouse=True)
def _no_second_vocabulary(monkeypatch):
    monkeypatch.setattr(prediction, "_fetch_gpt35_tokenizer", list)


@pytest.fixture
def client(model):
    models = ModelList([ModelSource(model.name, model.name, model.revision, lambda: model)])
    return TestClient(create_app(models), base_url="http://localhost:8765")


def test_without_cl100k_the_first_stop_says_so(client):
    stop = client.post("/api/view", json={"prompt": "abc"}).json()["stop"]
    assert "needs one download" in stop["sentences"][-1]
    assert len(stop["data"]["vocabularies"]) == 1


@pytest.mark.parametrize("place", PLACES, ids=str)
def test_the_script_of_every_page_prints_its_bars(client, place, capsys):
    view = {"prompt": 'it\'s "a"\n\\', "added": [7], "changes": CHANGES, "top_k": 5}
    reply = client.post("/api/view", json=view | place).json()
    exec(reply["python"], {})
    lines = capsys.readouterr().out.splitlines()
    printed = [[float(cell[:-1]) / 100 for cell in line.split()[:3]] for line in lines[:10]]
    bars = [[c["before"], c["prob"], c["chance"]] for c in reply["prediction"]["candidates"]]
    assert np.array(printed) == pytest.approx(np.array(bars), abs=1e-4)
    assert len(lines) > 10


@pytest.mark.parametrize("prompt", ["a", "a prompt that is longer than the map has lanes for"])
def test_the_map_of_any_family(any_model, prompt, monkeypatch):
    monkeypatch.setattr(lesson, "_SHORT", 20)  # past which attention is not kept, but run again
    view = View(prompt=prompt, page="map", layer=1, position=25)
    data = answer(ModelList.of([any_model]), view)["stop"]["data"]
    trace, lanes = any_model.trace(prompt), np.array(data["lanes"])
    assert {0, len(trace.ids) - 1} <= set(lanes)
    assert data["links"][1]["weights"]
    for layer, links in enumerate(data["links"]):
        pairs = trace[f"blocks.{layer}.attn.pattern"][
            :, lanes[links["queries"]], lanes[links["keys"]]
        ]
        assert links["weights"] == pytest.approx(pairs.max(0), abs=1e-4)
    assert data["neurons"] == pytest.approx(trace["blocks.1.mlp.post"][lanes, :32], abs=1e-4)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"page": "compare"}, "Change a word"),
        ({"page": "compare", "other": "abcd"}, "has 3 tokens and the second has 4"),
        ({"page": "compare", "prompt": "a" * 65, "other": "b"}, "up to 64 tokens"),
    ],
)
def test_a_page_with_no_answer_says_why(client, view, message):
    stop = client.post("/api/view", json={"prompt": "abc"} | view).json()["stop"]
    assert message in stop["sentences"][0]
    assert stop["data"] == {}


def test_only_a_filter_cuts_tokens_off(gpt2):
    def bars(**sampling):
        view = View(prompt="Canadians are friendly and", stop=2, temperature=0.05, **sampling)
        return answer(ModelList.of([gpt2]), view)["prediction"]

    assert [bars()[name] for name in ("cut", "kept")] == [0, 50257]
    assert [bars(top_k=5000)["kept"], bars(top_p=0.9)["kept"]] == [5000, 2]


def test_neurons_are_ranked_by_their_outputs_after_edits(any_model):
    def ranked(**view):
        view = View(prompt="abc", stop=8, layer=1, **view)
        top = answer(ModelList.of([any_model]), view)["stop"]["data"]["top"]
        return [row["neuron"] for row in top]

    outputs = any_model.trace("abc")["blocks.1.mlp.post"][-1]
    order = np.argsort(-np.abs(outputs) if any_model.config.gated else -outputs).tolist()
    assert ranked() == order[:7]
    off = {"kind": "neuron", "layer": 1, "index": order[0], "factor": 0}
    assert ranked(changes=[off])[:3] == order[1:4]


@pytest.mark.parametrize(
    ("token", "shown"), [("\ufe0f", "\\ufe0f"), ("\u0301", "◌\u0301"), ("é", "é")]
)
def test_no_token_looks_empty(token, shown):
    assert visible(token) == shown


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
    models = ModelList.of([model])
    loaded = models.open()
    classroom = loaded.lessons[Priority.SHORT]
    for stop in range(1, len(STOPS) + 1):
        view = View(prompt="a longer prompt", stop=stop, changes=CHANGES)
        answer(models, view)
        kept, _ = classroom.open(view)
        for move, most in (({"layer": 2}, 1), ({"layer": 2, "head": 1}, 0), ({"layer": 0}, 1)):
            before = kept.blocks_rerun
            answer(models, view.model_copy(update=move))
            assert classroom.open(view)[0] is kept
            assert kept.blocks_rerun - before <= most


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
        assert client.post("/api/model", json={}, headers=headers).status_code == 403
    assert client.get("/%2e%2e/app.py").status_code == 404


def test_large_requests_are_refused(client):
    assert client.post("/api/view", content=b" " * (MOST_BYTES + 1)).status_code == 413
    assert client.post("/api/view", content=iter([b" " * MOST_BYTES] * 2)).status_code == 413


def test_a_port_in_use(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("explore", "-m", folder, "--no-browser", "--port", taken.getsockname()[1])
    assert result.returncode == 1
    assert "Choose another --port" in result.stderr


def test_each_example_has_as_many_tokens_as_its_twin(gpt2):
    for example in default_course().opening.examples:
        prompt, twin = example.prompt, example.twin
        assert len(gpt2.tokenizer.encode(prompt)) == len(gpt2.tokenizer.encode(twin)), prompt
