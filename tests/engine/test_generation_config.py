"""A checkpoint's generation_config.json: honoured, or refused by name."""

import json

import pytest

import glassformer as gf
from glassformer.engine.decoding import beams

from .. import tiny, tiny_seq2seq
from ..conftest import load

SOURCES = [[5, 9, 7, 8], [11, 6, 30, 11, 6], [20, 21]]


def configured(folder, **settings):
    path = folder / "generation_config.json"
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | settings))
    return gf.load(folder)


def test_an_encoder_decoder_searches_as_its_checkpoint_says(tmp_path):
    model, source = gf.load(tiny_seq2seq.write(tmp_path, "marian")), gf.Seq2Seq(SOURCES[0])
    found = model.generate(source)
    assert found == model.generate(source, beams=2, max_tokens=8)
    assert "".join(model.stream(source)) == found.text
    assert model.generate(source, temperature=0) == model.generate(source, beams=1)
    assert len({model.generate(source, temperature=2, seed=seed).text for seed in range(4)}) > 1


@pytest.mark.parametrize(
    "setting",
    [{"guidance_scale": 2}, {"num_beam_groups": 2}, {"do_sample": True, "typical_p": 0.5}],
)
def test_what_is_not_supported_is_named(tmp_path, setting):
    model = configured(tiny_seq2seq.write(tmp_path, "t5"), **setting)
    with pytest.raises(gf.CheckpointError, match=list(setting)[-1]):
        model.generate("a")


def test_a_chat_takes_the_sampling_defaults_and_plain_sampling_does_not(tmp_path):
    own = {"temperature": 0.3, "top_k": 4, "repetition_penalty": 1.4}
    plain = gf.load(tiny.write(tmp_path / "plain", tiny.TEMPLATE))
    folder = tiny.write(tmp_path / "own", tiny.TEMPLATE)
    model = configured(folder, do_sample=True, max_new_tokens=9, **own)
    expected = gf.Chat(plain, seed=1, max_tokens=9, **own).say("hi")
    assert gf.Chat(model, seed=1).say("hi") == expected != gf.Chat(plain, seed=1).say("hi")
    overruled = gf.Chat(plain, seed=1, max_tokens=9, **own | {"top_k": 1}).say("hi")
    assert gf.Chat(model, seed=1, top_k=1).say("hi") == overruled
    assert model.generate("hi", seed=1) == plain.generate("hi", seed=1)


def test_searches_are_admitted_by_their_memory(folder, monkeypatch):
    model, prompts = load(folder), [[token] * 20 for token in range(6)]
    expected, rows = model.generate_many(prompts, beams=4, max_tokens=5), []
    predict = type(model._runner).predict

    def watched(runner, sequences, *arguments):
        rows.append(len(sequences))
        return predict(runner, sequences, *arguments)

    one = 4 * 24 * gf.parameters(model).cache_bytes_per_token
    monkeypatch.setattr(type(model._runner), "predict", watched)
    monkeypatch.setattr(beams, "_MOST_MEMORY", 2.5 * one)
    assert model.generate_many(prompts, beams=4, max_tokens=5) == expected
    assert max(rows) == 2 * 4
    monkeypatch.setattr(type(model._runner.ops), "free_memory", lambda _: one)
    with pytest.raises(gf.InputError, match="Use fewer beams"):
        model.generate(prompts[0], beams=4, max_tokens=5)


@pytest.mark.oracle
@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize(
    "name",
    [
        *("repetition_penalty", "min_new_tokens", "max_new_tokens"),
        *("encoder_no_repeat_ngram_size", "begin_suppress_tokens", "sequence_bias"),
    ],
)
def test_live_settings(tmp_path, family, num_beams, name):
    import torch
    from transformers import AutoModelForSeq2SeqLM

    usual = {"num_beams": num_beams, "max_length": 12, "use_cache": False}
    favoured = {"min_new_tokens": tiny.END, "encoder_no_repeat_ngram_size": SOURCES[0][0]}
    if name in favoured:
        usual["sequence_bias"] = [[[favoured[name]], 50.0]]
    plain = configured(tiny_seq2seq.write(tmp_path, family), **usual)
    first, second, *_ = [*plain.generate(gf.Seq2Seq(SOURCES[0])).ids, 0]
    before = [plain.generate(gf.Seq2Seq(source)).ids for source in SOURCES]
    value = {
        "repetition_penalty": 0.3 if family == "bart" else 3.0,
        "min_new_tokens": 4,
        "max_new_tokens": 5,
        "encoder_no_repeat_ngram_size": 1,
        "begin_suppress_tokens": [first],
        "sequence_bias": [[[first, 40], 30.0], [[second], -0.5]],
    }[name]
    model = configured(tmp_path, **{name: value})
    theirs, opening = (
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path),
        len(model._reader.decoder_prefix),
    )
    expected = [
        theirs.generate(torch.tensor([[*s, tiny.END]]))[0, opening:].tolist() for s in SOURCES
    ]
    assert [model.generate(gf.Seq2Seq(source)).ids for source in SOURCES] == expected != before
