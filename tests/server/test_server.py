"""A real server process, driven by OpenAI's own client and by plain HTTP."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

import glassformer as gf

from .. import tiny
from ..conftest import command, load, needs_native
from ..serving import running

pytestmark = needs_native

ENDLESS = {"prompt": "a", "max_tokens": 60_000, "ignore_eos": True, "stream": True}
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("llama"), tiny.TEMPLATE, model_type="llama")


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return tiny.write(
        tmp_path_factory.mktemp("roomy"), model_type="llama", max_position_embeddings=200_000
    )


@pytest.fixture(scope="module")
def url(llama):
    with running("serve", "-m", llama) as server:
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0)


def post(url, **body):
    return httpx.post(f"{url}/completions", json=body, timeout=60)


def choice(url, **body):
    return post(url, **body).raise_for_status().json()["choices"][0]


def wait_for(url, **state):
    for _ in range(1000):
        if state.items() <= httpx.get(url.replace("/v1", "/health")).json().items():
            return
        time.sleep(0.01)
    raise TimeoutError(state)


def test_completions_are_the_librarys(client, llama):
    options = {"max_tokens": 9, "seed": 3, "top_p": 0.9, "frequency_penalty": 0.5, "stop": ["e"]}
    expected = load(llama).generate_many(["in", "in", "the hall", "the hall"], **options)
    request = {"model": "any", "prompt": ["in", "the hall"], "n": 2, "logprobs": 2, **options}
    reply = client.completions.create(**request)
    assert [(c.text, c.logprobs.token_logprobs, c.finish_reason) for c in reply.choices] == [
        (c.text, c.logprobs, c.finish_reason) for c in expected
    ]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        7,
        sum(len(c.ids) for c in expected),
    )

    *chunks, last = client.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert (last.choices, last.usage) == ([], reply.usage)
    for whole in reply.choices:
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == whole.index]
        assert "".join(part.text for part in parts) == whole.text
        assert [
            at for part in parts for at in part.logprobs.text_offset
        ] == whole.logprobs.text_offset
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [
            whole.finish_reason
        ]


def test_chat(client, llama):
    expected = gf.Chat(load(llama), max_tokens=6, seed=1).say("hello")
    request = {"model": "any", "messages": HELLO, "max_completion_tokens": 6, "seed": 1}
    (answer,) = client.chat.completions.create(**request, logprobs=True, top_logprobs=3).choices
    assert (answer.message.role, answer.message.content) == ("assistant", expected.text)
    assert [(t.logprob, len(t.top_logprobs)) for t in answer.logprobs.content] == [
        (p, 3) for p in expected.logprobs
    ]
    deltas = [
        chunk.choices[0].delta for chunk in client.chat.completions.create(**request, stream=True)
    ]
    assert (deltas[0].role, "".join(delta.content for delta in deltas)) == (
        "assistant",
        expected.text,
    )


def test_models(client, llama):
    assert [model.id for model in client.models.list()] == [str(llama)]
    with pytest.raises(openai.NotFoundError, match="has only"):
        client.models.retrieve("other")


def test_echo_scores_the_prompt_even_if_the_text_then_ends(url, llama):
    ids = load(llama).tokenizer.encode("a—b")
    answer = choice(
        url,
        prompt=[ids],
        echo=True,
        logprobs=1,
        max_tokens=1,
        temperature=0,
        logit_bias={tiny.END: 100},
    )
    scores = answer["logprobs"]
    assert (answer["text"], answer["finish_reason"]) == ("a—b", "stop")
    assert scores["tokens"] == [
        "a",
        "bytes:\\xe2",
        "bytes:\\x80",
        "bytes:\\x94",
        "b",
        "<|endoftext|>",
    ]
    assert scores["token_logprobs"] == [
        None,
        *load(llama).score([*ids, tiny.END]).logprobs.tolist(),
    ]
    assert scores["text_offset"] == [0, 1, 1, 1, 2, 3]
    pairs = zip(scores["tokens"][1:], scores["top_logprobs"][1:], strict=True)
    assert [top[token] for token, top in pairs] == scores["token_logprobs"][1:]
    assert scores["top_logprobs"][0] is None


def test_echo_changes_no_sample(url):
    request = {"prompt": "in the", "n": 3, "seed": 1, "logprobs": 0}
    plain, echoed = (post(url, **request, echo=echo).json()["choices"] for echo in (False, True))
    assert [c["text"] for c in echoed] == ["in the" + c["text"] for c in plain]


def test_edges(url, llama):
    assert len(choice(url, prompt="a", logprobs=20, top_k=1)["logprobs"]["top_logprobs"][0]) == 20
    assert (
        choice(url, prompt="", seed=1)["text"]
        == load(llama).generate("", seed=1, max_tokens=16).text
    )
    assert (
        len(choice(url, prompt="abc", max_tokens=0, echo=True, logprobs=0)["logprobs"]["tokens"])
        == 3
    )
    assert choice(url, prompt="abc", max_tokens=0)["text"] == ""
    assert choice(url, prompt="a", max_tokens=10**9, ignore_eos=True)["finish_reason"] == "length"
    for accepted in (
        {"stop": []},
        {"stop": ""},
        {"stop": list("abcdef")},
        {"unknown": 1},
        {"n": None},
    ):
        assert post(url, prompt="a", **accepted).status_code == 200


def test_edits(url, llama):
    edits, options = [gf.Zero("blocks.1.attn.z", head=1)], {"temperature": 0, "max_tokens": 5}
    answer = choice(
        url, prompt="in", edits=[edit.to_json() for edit in edits], logprobs=0, **options
    )
    assert (
        answer["logprobs"]["token_logprobs"]
        == load(llama).generate("in", edits=edits, **options).logprobs
    )
    assert answer["logprobs"]["token_logprobs"] != load(llama).generate("in", **options).logprobs


OVERFLOW = [{"op": "scale", "tap": "*.resid_post", "factor": 1e38}]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"prompt": [-1]}, 400, "no token -1"),
        ({"prompt": [60000]}, 400, "no token 60000"),
        ({"prompt": "x" * 81}, 400, "maximum context length is 80 tokens"),
        ({"prompt": "\ud83d"}, 400, "surrogate"),
        ({"prompt": ["a"] * 65, "n": 2}, 400, "limit is 128"),
        ({"temperature": -1}, 400, "temperature"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"logit_bias": {"999": 1}}, 400, "logit_bias"),
        ({"suffix": "x"}, 400, "suffix"),
        ({"edits": [{"op": "zero", "tap": "blocks.1.atn.z"}]}, 400, "Did you mean"),
        ({"edits": OVERFLOW}, 400, "not finite"),
        ({"edits": [{"op": "zero", "tap": "*.pattern"}] * 256, "n": 32}, 400, "prompts and n"),
        ({"edits": OVERFLOW, "stream": True}, 400, "not finite"),
        ({"edits": OVERFLOW, "prompt": "ab", "echo": True, "logprobs": 1}, 400, "not finite"),
        ({"prompt": "x" * 2_000_000}, 413, "limit of 2,000,000"),
        ([], 400, "JSON object"),
    ],
    ids=lambda value: str(value)[:40].encode(errors="replace").decode(),
)
def test_mistakes(url, body, status, message):
    reply = httpx.post(
        f"{url}/completions", content=json.dumps(body), headers={"content-type": "application/json"}
    )
    assert (reply.status_code, list(reply.json()["error"])) == (
        status,
        ["message", "type", "param", "code"],
    )
    assert message in reply.json()["error"]["message"]
    assert post(url, prompt="a").status_code == 200


@pytest.mark.slow
def test_a_seed_gives_the_same_answer_under_load(url):
    bodies = [
        {"prompt": "in " * (i % 7), "seed": i, "max_tokens": 40, "logprobs": 1} for i in range(24)
    ]
    alone = [choice(url, **body) for body in bodies]
    with ThreadPoolExecutor(24) as pool:
        failing = [pool.submit(post, url, edits=OVERFLOW) for _ in range(4)]
        assert list(pool.map(lambda body: choice(url, **body), bodies)) == alone
    assert {future.result().status_code for future in failing} == {400}


@pytest.mark.slow
def test_bounds_and_clients_that_leave(roomy):
    with running(
        "serve", "-m", roomy, "--batch-size", 1, "--queue", 1, "--cache-memory", 30
    ) as server:
        assert post(server.url, max_tokens=100_000).status_code == 503
        assert (
            "log-probabilities; the limit" in post(server.url, max_tokens=60_000, logprobs=20).text
        )
        with httpx.stream("POST", f"{server.url}/completions", json=ENDLESS):
            with ThreadPoolExecutor() as pool, httpx.Client() as impatient:
                waiting = pool.submit(
                    impatient.post, f"{server.url}/completions", json={}, timeout=2
                )
                wait_for(server.url, running=1, waiting=1)
                refused = post(server.url)
                assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
                assert isinstance(waiting.exception(), httpx.ReadTimeout)
            wait_for(server.url, running=1, waiting=0)
        wait_for(server.url, running=0, waiting=0)
        assert post(server.url).status_code == 200


def test_lost_text_is_reported_and_keeps_the_offsets(tmp_path):
    tiny.tokenizer(without="~").save(str(tiny.write(tmp_path) / "tokenizer.json"))
    with running("serve", "-m", tmp_path) as server:
        reply = post(server.url, prompt="a~~ the", echo=True, logprobs=0, max_tokens=1).json()
    assert "no token for '~'" in reply["warnings"][0]
    assert reply["choices"][0]["logprobs"]["text_offset"] == [0, 3, 7]


@pytest.mark.slow
def test_sigterm_ends_cleanly(roomy):
    with running("serve", "-m", roomy) as server, socket.socket() as stalled:
        stalled.connect(("127.0.0.1", httpx.URL(server.url).port))
        stalled.sendall(
            b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        )
        with httpx.stream("POST", f"{server.url}/completions", json=ENDLESS) as reply:
            server.terminate()
            *_, error, done = filter(None, reply.iter_lines())
        assert ("shutting down" in error, done, server.wait(20)) == (True, "data: [DONE]", 0)


@pytest.mark.slow
def test_who_may_ask(url, llama):
    assert httpx.get(f"{url}/models", headers={"origin": "https://example.com"}).status_code == 403
    assert "Set --api-key" in command("serve", "--host", "0.0.0.0").stderr
    with running("serve", "-m", llama, "--api-key", "secret") as server:
        assert openai.OpenAI(base_url=server.url, api_key="secret").models.list().data
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=server.url, api_key="secrex").models.list()
        wait_for(server.url, status="ok")


@pytest.mark.oracle
def test_live_schemathesis_finds_no_server_error(url, tmp_path):
    options = ["--checks", "not_a_server_error", "--seed", "1", "--max-examples", "150"]
    arguments = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        url.replace("/v1", "/openapi.json"),
    ]
    result = subprocess.run([*arguments, *options], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout


TASK = """
task: local
dataset_path: json
dataset_kwargs: {data_files: {test: questions.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: question
doc_to_choice: choices
doc_to_target: 0
metric_list: [{metric: acc}]
"""
QUESTIONS = {
    "The capital of France is": ["Paris", "a small café—naïvely so"],
    "One, two, three,": ["four", "seven."],
    "Words. " * 600: ["Words.", "Enough"],  # longer than the context
}


@pytest.mark.oracle
def test_live_lm_eval_gets_its_own_log_likelihoods(tmp_path, monkeypatch):
    program = os.environ.get("GLASSFORMER_LM_EVAL")
    if not program:
        pytest.skip("needs the path of lm_eval, in GLASSFORMER_LM_EVAL")
    monkeypatch.chdir(tmp_path)
    Path("local.yaml").write_text(TASK)
    lines = (
        json.dumps({"question": question, "choices": choices})
        for question, choices in QUESTIONS.items()
    )
    Path("questions.jsonl").write_text("\n".join(lines))

    def answers(kind, settings, *more):
        flags = ["--tasks", "local", "--include_path", ".", "--log_samples", "--output_path", kind]
        arguments = [program, "--model", kind, "--model_args", settings, *flags, *more]
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr
        (samples,) = Path(kind).rglob("samples_*.jsonl")
        return [
            pair
            for line in samples.read_text().splitlines()
            for pair in json.loads(line)["filtered_resps"]
        ]

    with running("serve") as server:
        ours = answers(
            "local-completions", f"model=gpt2,base_url={server.url}/completions,max_length=1024"
        )
    theirs = answers("hf", "pretrained=gpt2,dtype=float32,max_length=1022", "--device", "cpu")
    differences = [abs(float(a) - float(b)) for (a, _), (b, _) in zip(ours, theirs, strict=True)]
    print(differences)
    assert len(differences) == 6
    assert max(differences) <= 5e-3
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]
