"""Which tokens start and end a text, and when a start token is added."""

import json
from urllib.request import Request, urlopen

import pytest

import glassformer as gf

from .. import reference, tiny, tiny_sentencepiece
from ..conftest import command
from ..serving import running

TEXT = "The cat sat"


@pytest.fixture(scope="module")
def expecting(tmp_path_factory):
    return tiny_sentencepiece.write(tmp_path_factory.mktemp("expecting"), "llama2")


def test_the_library_adds_it_once(expecting):
    model = gf.load(expecting)
    ids = [1, *model.tokenizer.encode(TEXT)]
    assert [model.trace(prompt, "embed").ids for prompt in (TEXT, ids, ids[1:])] == [ids] * 3
    assert model.trace(f"<s>{TEXT}", "embed").ids.count(1) == 1


@pytest.mark.filterwarnings("error")
def test_a_models_default(expecting):
    model, plain = gf.load(expecting, bos=True), gf.load_tokenizer(expecting).encode(TEXT)
    assert model.trace(TEXT, "embed").ids == [1, *plain]
    assert model.trace([1, *plain], "embed").ids == [1, *plain]
    assert model.trace(TEXT, "embed", bos=False).ids == plain
    assert gf.load(expecting, bos=False).trace(TEXT, "embed").ids == plain


@pytest.mark.parametrize(("flags", "bos"), [([], True), (["--no-bos"], False)])
def test_the_commands_add_it(expecting, flags, bos):
    result = command("generate", TEXT, "-m", expecting, "-n", 6, "-t", 0, "--json", *flags)
    expected = gf.load(expecting).generate(TEXT, max_tokens=6, temperature=0, bos=bos)
    assert json.loads(result.stdout)["logprobs"] == pytest.approx(expected.logprobs)
    assert "expects" not in result.stderr


def test_the_tour_compares_the_text_without_it(expecting, data):
    result = command(
        "explain", TEXT, "-m", expecting, "--stop", 1, TIKTOKEN_CACHE_DIR=data("tiktoken")
    )
    assert "cuts the same text into 3." in " ".join(result.stdout.split())


def test_the_server_adds_it_to_text_alone(expecting):
    def prompt_tokens(route, **body):
        data = json.dumps(body | {"max_tokens": 1}).encode()
        request = Request(f"{url}/{route}", data, {"Content-Type": "application/json"})
        with urlopen(request) as reply:
            return json.load(reply)["usage"]["prompt_tokens"]

    messages = [{"role": "user", "content": TEXT}]
    chat = len(gf.load(expecting).chat_prompt(messages))
    with running("serve", "-m", expecting) as server:
        url = server.url.rstrip("/").removesuffix("/v1") + "/v1"
        assert prompt_tokens("completions", prompt=TEXT) == 4
        assert prompt_tokens("completions", prompt=TEXT, add_special_tokens=False) == 3
        assert prompt_tokens("completions", prompt=[7, 8, 9]) == 3
        assert prompt_tokens("chat/completions", messages=messages) == chat
        unthinking = {"chat_template_kwargs": {"enable_thinking": False}}
        assert prompt_tokens("chat/completions", messages=messages, **unthinking) == chat + 1


@pytest.mark.parametrize("stride", [3, 7, 8])
def test_it_begins_every_window(expecting, monkeypatch, stride):
    model, text, seen = gf.load(expecting, bos=True), "The cat sat in Rome, " * 6, []
    sequence = model._runner.sequence

    def watched(ids, *arguments, **options):
        seen.append(list(ids))
        return sequence(ids, *arguments, **options)

    monkeypatch.setattr(model._runner, "sequence", watched)
    result = gf.perplexity(model, text, window=8, stride=stride)
    assert result.tokens == len(model.tokenizer.encode(text))
    assert len(seen) > 3
    assert all(ids[0] == 1 and 1 not in ids[1:] and len(ids) <= 8 for ids in seen)


def test_it_begins_every_slide(expecting):
    model, prompt = gf.load(expecting, bos=True), [300] * 79
    made = model.generate(prompt, max_tokens=2, temperature=0, slide=True, ignore_eos=True)
    kept = [1, *prompt[-39:], *made.ids]
    assert made.logprobs[1] == pytest.approx(model.score(kept).logprobs[-1], abs=1e-5)


def test_a_config_that_names_an_ordinary_piece(tmp_path):
    with pytest.warns(gf.GlassformerWarning, match="is 70, which is an ordinary piece"):
        model = gf.load(tiny.write(tmp_path, bos_token_id=70, eos_token_id=70))
    assert model.trace("a", "embed", bos=True).ids[0] == tiny.END
    assert model.generate("a", logit_bias={tiny.END: 100}).ids == [tiny.END]


def test_a_chat_also_ends_on_the_tokenizers_end_token(tmp_path):
    path = tiny_sentencepiece.write(tmp_path, "metaspace") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token_id": 0}))
    model, options = gf.load(tmp_path, bos=True), {"max_tokens": 3, "logit_bias": {2: 100}}
    assert gf.Chat(model, **options).say("a").ids == [2]
    assert model.generate("a", **options).ids == [2, 2, 2]


@pytest.mark.slow
def test_scoring_never_starts_from_a_chat_marker():
    model = gf.load(reference.LATER_MODELS["smollm2"])
    assert model.trace(TEXT, "embed", bos=True).tokens[0] == "<|endoftext|>"
    expected = gf.surprisal(model, TEXT, start_token="<|endoftext|>")
    assert gf.surprisal(model, TEXT).total == expected.total


@pytest.mark.slow
def test_a_rendered_chat_is_read_as_its_tokens(tmp_path):
    name, path = reference.LATER_MODELS["smollm2"], tmp_path / "prompt.txt"
    path.write_text(
        "<|im_start|>user\nName a red fruit.<|im_end|>\n<|im_start|>assistant\nA red fruit is an\n"
    )
    model = gf.load(name)
    ids = model.trace(path.read_text()[:-1], "embed").ids
    assert [token for token in ids if token < 3] == [1, 2, 1]
    (best,) = json.loads(command("next", "-f", path, "-m", name, "--top", 1, "--json").stdout)[
        "top"
    ]
    assert best["prob"] == pytest.approx(model.next(ids).top(1)[0].prob)
