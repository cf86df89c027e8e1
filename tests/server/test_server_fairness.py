"""No request hurts another. The server runs in this process, so that its passes can be watched."""

import json
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

import glassformer as gf
from glassformer.engine.running.runner import Runner
from glassformer.server.app import create_app
from glassformer.server.listening import address_of, listen
from glassformer.server.worker import Limits, Worker

from .. import tiny
from ..conftest import needs_native

pytestmark = needs_native

LONG = {"prompt": tiny.IDS * 100, "max_tokens": 1}
ENDLESS = {"prompt": "a", "max_tokens": 5000, "ignore_eos": True}


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    return gf.load(
        tiny.write(folder, tiny.TEMPLATE, model_type="llama", max_position_embeddings=8192)
    )


@contextmanager
def serving(model, **options):
    worker, listener = Worker(model, Limits(32, 256, 10**9)), listen("127.0.0.1", 0)
    app = create_app(model, worker, **{"api_key": None, "local_only": True} | options)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        with httpx.Client(base_url=f"{address_of(listener)}/v1", timeout=60) as client:
            client.worker = worker
            yield client
    finally:
        worker.stop(0)
        server.should_exit = True
        thread.join()


@pytest.fixture
def client(roomy):
    with serving(roomy) as client:
        yield client


@pytest.fixture
def furthest(monkeypatch):
    """Each pass's furthest position. A row takes a millisecond, as in a real model."""
    positions, original = [], Runner.predict

    def slowly(self, sequences, *rest):
        positions.append(max(map(len, sequences)))
        time.sleep(sum(len(sequence.unread()) for sequence in sequences) / 1000)
        return original(self, sequences, *rest)

    monkeypatch.setattr(Runner, "predict", slowly)
    return positions


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


def test_a_short_request_passes_a_long_prompt(client, furthest):
    with ThreadPoolExecutor() as pool:
        long = pool.submit(client.post, "/completions", json=LONG)
        wait_until(lambda: furthest)
        assert client.post("/completions", json={"prompt": "in the", "ignore_eos": True}).is_success
        assert max(furthest) < 8000 / 5
        client.worker.stop(0)  # which does not wait for the prompt either
        assert long.result().status_code == 503
    assert max(furthest) < 8000 / 2


def test_a_client_that_leaves_ends_the_reading(client, furthest):
    with pytest.raises(httpx.ReadTimeout):
        client.post("/completions", json=LONG, timeout=0.5)
    wait_until(lambda: furthest and client.worker.load["running"] == 0)
    assert max(furthest) < 8000 / 2


def test_a_prompt_read_in_chunks_gives_the_same_answer(client, roomy):
    ids, edits = tiny.IDS * 8, [gf.Scale("*.pattern", 0.5, pos=slice(300, None))]
    body = {"prompt": ids, "echo": True, "logprobs": 0, "seed": 1, "max_tokens": 3, "n": 2}
    choices = client.post("/completions", json=body | {"edits": [edits[0].to_json()]}).json()[
        "choices"
    ]
    read = roomy.score(ids, edits=edits).logprobs.tolist()
    samples = roomy.generate_many([ids] * 2, seed=1, max_tokens=3, edits=edits)
    for choice, sample in zip(choices, samples, strict=True):
        assert choice["logprobs"]["token_logprobs"] == [None, *read, *sample.logprobs]


def test_many_choices_do_not_hold_up_one(client, furthest):
    with ThreadPoolExecutor() as pool:
        many = pool.submit(client.post, "/completions", json=ENDLESS | {"n": 128})
        wait_until(lambda: client.worker.load["running"] >= 32)
        assert client.post("/completions", json={"prompt": "in the"}).is_success
        assert max(furthest) < 200
        client.worker.stop(0)
        assert many.result().status_code == 503


@pytest.mark.slow
def test_a_failure_belongs_to_its_sender(client, furthest, monkeypatch):
    def embed(self, segments):
        if any(segment.ids == [13, 13, 13] for segment in segments):
            raise RuntimeError("a fault of our own")
        return original(self, segments)

    original = Runner._embed
    monkeypatch.setattr(Runner, "_embed", embed)
    innocent = ENDLESS | {"max_tokens": 600, "seed": 1}
    expected = client.post("/completions", json=innocent).json()["choices"]
    overflow = {
        "repetition_penalty": 0.5,
        "edits": [{"op": "replace", "tap": "logits", "value": 3e38}],
    }
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.post, "/completions", json=innocent)
        wait_until(lambda: client.worker.load["running"])
        assert client.post("/completions", json=overflow).status_code == 400
        assert client.post("/completions", json={"prompt": [13, 13, 13]}).status_code == 500
        assert running.result().json()["choices"] == expected


HOSTILE = {
    "selectors": {"edits": [{"op": "zero", "tap": "*.z", "pos": [0] * 4000, "head": [0] * 4000}]},
    "ids": {"prompt": [0] * 990_000 + [None]},
    "lists of ids": {"prompt": [[None] * 390_000]},
    "stops": {"stop": [0] * 990_000},
    "edits": {"edits": [0] * 990_000},
    "biases": {"logit_bias": {str(i): "x" for i in range(140_000)}},
    "text": {"prompt": "a " * 990_000},
    "messages": {"messages": [0] * 990_000},
    "parts": {"messages": [{"role": "user", "content": [0] * 990_000}]},
    "chat": {"messages": [{"role": "user", "content": "a " * 990_000}]},
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.slow
def test_a_bad_body_is_refused_in_little_memory(client, name):
    route = "/chat/completions" if "messages" in HOSTILE[name] else "/completions"
    body = json.dumps(HOSTILE[name], separators=(",", ":"))
    tracemalloc.start()
    try:
        reply = client.post(route, content=body, headers={"content-type": "application/json"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (reply.status_code, peak < 100e6) == (400, True)


def test_a_prompt_that_is_too_long_is_refused_in_openais_words(client):
    for route, body in (
        ("/completions", {"prompt": [1] * 9000}),
        ("/chat/completions", {"messages": [{"role": "user", "content": "x" * 8995}]}),
    ):
        error = client.post(route, json=body).json()["error"]
        assert (error["code"], error["param"]) == ("context_length_exceeded", *body)
        assert "maximum context length is 8192 tokens" in error["message"]
        assert "resulted in 9000 tokens" in error["message"]


def test_minus_one_means_no_limit(client):
    body = {"prompt": [1] * 8100, "top_k": -1, "max_tokens": -1, "ignore_eos": True}
    assert client.post("/completions", json=body).json()["usage"]["total_tokens"] == 8193


def test_refusals_and_unfinished_messages(client, roomy):
    def read(content, **options):
        messages = [{"role": "user", "content": "x"}, {"role": "assistant", "content": content}]
        reply = client.post("/chat/completions", json={"messages": messages, **options})
        return reply.json()["usage"]["prompt_tokens"]

    assert read([{"type": "refusal", "refusal": "No."}]) == read("No.")
    assert read("No ", continue_final_message=True) == len([*"u:x", "end", *"a:No "])
    ids = roomy.chat_prompt([{"role": "assistant", "content": "No"}], continue_final_message=True)
    assert roomy.tokenizer.decode(ids) == "a:No"


def test_a_special_tokens_name(client):
    plain, special = (
        client.post("/completions", json={"prompt": "a<|endoftext|>", "special": flag}).json()
        for flag in (False, None)
    )
    assert plain["usage"]["prompt_tokens"] == 14
    assert (special["usage"]["prompt_tokens"], "warnings" in special) == (2, False)


def test_errors_say_the_way_out(client):
    assert "POST /v1/chat/completions" in client.post("/responses").json()["error"]["message"]
    refused = client.get("/models", headers={"origin": "http://localhost:3000"})
    assert "--allow-origin http://localhost:3000" in refused.text
    assert "--api-key" in client.get("/models", headers={"host": "box.test"}).text


@pytest.mark.parametrize("key", [None, "secret"])
def test_an_allowed_origin(roomy, key):
    page = {"origin": "http://localhost:3000"}
    with serving(roomy, api_key=key, local_only=not key, origins=[page["origin"]]) as client:
        asking = {
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        assert client.options("/completions", headers=page | asking).is_success
        reply = client.post(
            "/completions", json={}, headers=page | {"authorization": "Bearer secret"}
        )
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
            200,
            page["origin"],
        )
        other = client.get("/models", headers={"origin": "http://localhost:4000"})
        assert other.is_error
        assert "access-control-allow-origin" not in other.headers
