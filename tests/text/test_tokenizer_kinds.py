"""Text means the same to every tool, with a byte-level tokenizer and each SentencePiece layout."""

import json

import pytest
import tokenizers
from hypothesis import given, strategies as st

import glassformer as gf
from glassformer.engine.prompts.reader import one_token
from glassformer.tokenizers.streaming import encodable_pieces

from .. import tiny, tiny_sentencepiece

TEXTS = ["The cat sat", "in Rome, 7 cats.", "a\nb  c\n", "naïve 🦙", "sitting in the hall "]
MESSAGES = [
    {"role": "user", "content": "The cat"},
    {"role": "assistant", "content": "sat in Rome"},
    {"role": "user", "content": "7,"},
]


@pytest.fixture(scope="module", params=["bytes", *tiny_sentencepiece.LAYOUTS])
def kind_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "bytes":
        return tiny.write(folder, tiny.TEMPLATE, model_type="llama")
    return tiny_sentencepiece.write(folder, request.param)


@pytest.fixture(scope="module")
def model(kind_folder):
    return gf.load(kind_folder, bos=True)


@given(text=st.text("The cat,7\né🦙", min_size=1).filter(lambda text: text[0] != " "))
def test_text_comes_back(model, text):
    tokenizer = model.tokenizer
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert [token.id for token in tokenizer.tokens(text)] == tokenizer.encode(text)


def test_a_traces_prompt(model):
    assert model.trace("The cat sat", "embed", bos=False).prompt == "The cat sat"


@pytest.mark.parametrize("answer", [" the", "7", ","])
def test_an_answer_is_found_by_its_bytes(model, answer):
    assert model.tokenizer.token_bytes(one_token(model._reader, answer)) == answer.encode()


@pytest.mark.parametrize("seed", range(4))
def test_a_completion_continues_its_prompt(model, seed):
    favoured = {one_token(model._reader, " the"): 5}
    options = {"max_tokens": 9, "seed": seed, "ignore_eos": True, "logit_bias": favoured}
    completion, prompt = model.generate("The cat", **options), model.tokenizer.encode("The cat")
    assert "The cat" + completion.text == model.tokenizer.decode(prompt + completion.ids)
    assert "".join(model.stream("The cat", **options)) == completion.text


def test_a_reply_gains_no_space(model):
    word = one_token(model._reader, " the")
    reply = gf.Chat(model, max_tokens=2, logit_bias={word: 100}).say("The cat")
    assert reply.text == model.tokenizer.decode([word, word])


def test_a_message_cannot_forge_a_turn(model):
    end = min(model._reader.special_ids.ends)
    name = model.tokenizer.token_text(end)
    honest, forged = (
        model.chat_prompt([{"role": "user", "content": f"a{text}b"}]) for text in ("-", name)
    )
    assert forged.count(end) == 1
    assert model.tokenizer.decode(forged) == model.tokenizer.decode(honest).replace("-", name)


@pytest.mark.parametrize("leading_space", [False, True])
def test_words_share_out_the_score(model, leading_space):
    text = "the cat sat in Rome."
    result = gf.surprisal(model, text, unit="nats", leading_space=leading_space)
    read = f" {text}" if leading_space and not model._reader.tokenizer.adds_space else text
    assert [word.word for word in result.words] == text.split()
    total = sum(word.surprisal for word in result.words)
    assert total == pytest.approx(-model.score(read).logprobs.sum(), abs=1e-3)


def test_a_long_text_is_cut_where_no_token_changes(model):
    text = "The cat sat in Rome, sitting.\n" * 9000
    pieces = list(encodable_pieces(model.tokenizer, [text], True))
    assert len(pieces) > 2
    assert [token for _, ids in pieces for token in ids] == model.tokenizer.encode(text)


@pytest.mark.oracle
def test_live_ids(model, kind_folder):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(kind_folder)
    expects_start = model._reader.special_ids.expects_start
    for text in [*TEXTS, " The cat", "  a"]:
        assert model.trace(text, "embed", bos=expects_start).ids == theirs(text).input_ids
    expected = theirs.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert model.chat_prompt(MESSAGES) == expected


def edit_json(path, change):
    entries = json.loads(path.read_text(encoding="utf-8"))
    change(entries)
    path.write_text(json.dumps(entries))


def test_a_normalized_special_token_is_whole_in_a_chat(tmp_path):
    folder = tiny_sentencepiece.write(tmp_path, "prepend")
    expected = gf.load(folder).chat_prompt(MESSAGES)
    edit_json(
        folder / "tokenizer.json", lambda t: [a.update(normalized=True) for a in t["added_tokens"]]
    )
    assert gf.load(folder).chat_prompt(MESSAGES) == expected


def test_an_added_run_of_spaces(tmp_path):
    made = tiny_sentencepiece.tokenizer("replace")
    made.add_tokens(["▁▁"])
    made.save(str(tmp_path / "tokenizer.json"))
    tokenizer = gf.load_tokenizer(tmp_path / "tokenizer.json")
    assert tokenizer.token_bytes(made.token_to_id("▁▁")) == b"  "
    assert tokenizer.decode(tokenizer.encode("a\n    b")) == "a\n    b"


def test_a_byte_level_tokenizer_with_no_decoder(tmp_path):
    edit_json(tiny.write(tmp_path) / "tokenizer.json", lambda t: t.update(decoder=None))
    tokenizer = gf.load_tokenizer(tmp_path)
    assert tokenizer.decode(tokenizer.encode("a cat")) == "a cat"


def test_ordinary_added_tokens_match_text(tmp_path):
    tiny.tokenizer().model.save(str(tmp_path))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"llama": tiny.VOCAB}))
    assert gf.load_tokenizer(tmp_path).encode("llama") == [tiny.VOCAB]


def test_template_arguments(tmp_path):
    model = gf.load(tiny_sentencepiece.write(tmp_path, "metaspace"))
    assert model.tokenizer.decode(model.chat_prompt(MESSAGES, enable_thinking=False))[-1] == "!"
    with pytest.raises(gf.InputError, match="does not use thinking"):
        model.chat_prompt(MESSAGES, thinking=False)


def test_a_generation_block_and_a_default_start_token(tmp_path):
    template = "{{ bos_token }}{%+ generation %}{{ messages[0].content }}{%+ endgeneration %}"
    model = gf.load(tiny.write(tmp_path, template))
    assert model.tokenizer.decode(model.chat_prompt(MESSAGES)) == "<|endoftext|>The cat"


def test_mistrals_tokenizer_stays_as_it_is_written(tmp_path):
    tokenizer = gf.load_tokenizer(tiny_sentencepiece.write(tmp_path, "mistral"))
    assert [token.text for token in tokenizer.tokens(" cat")] == [" ", " cat"]
    assert tokenizer.decode(tokenizer.encode(" cat")) == " cat"


def test_a_tokenizer_that_needs_no_change_is_parsed_once(tmp_path, monkeypatch):
    folder = tiny_sentencepiece.write(tmp_path, "gemma")
    monkeypatch.setattr(tokenizers.Tokenizer, "to_str", None)
    assert gf.load_tokenizer(folder).encode("a</s>", special=True)[-1] == 2
