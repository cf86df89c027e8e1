"""Surprisal by layer, under edits and with few words of context, and word vectors."""

import json

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf

from ..conftest import command, load, log_softmax
from .test_perplexity import stop_after

TEXT, TAP = "The cat sat on mats.", "blocks.1.resid_post"
CUT = gf.Zero("blocks.0.attn.z", head=1)


def raw(result):
    return [token.surprisal for token in result.tokens]


def with_start(model, text):
    return model.trace(text, [], bos=True).ids


def test_layers_are_the_logit_lens_and_the_last_is_the_model(model):
    ids, blocks = with_start(model, TEXT), model.config.n_layers
    texts = ["The cat sat up.", TEXT, "The cat"]  # which share their beginnings
    result = gf.surprisal(model, texts, layers="all", unit="nats")[1]
    assert list(result.layers) == list(range(blocks + 1))
    assert raw(result.layers[blocks]) == raw(result)
    assert_allclose(raw(result), raw(gf.surprisal(model, TEXT, unit="nats")), atol=1e-4)
    stream = model.trace(ids, "blocks.1.resid_pre")["blocks.1.resid_pre"][:-1]
    maps = [None, lambda x: x[:, ::-1], *[None] * (blocks - 2)]
    tuned = gf.surprisal(model, TEXT, layers=[1], translators=maps, unit="nats")
    for found, vectors in ((result, stream), (tuned, stream[:, ::-1])):
        expected = -log_softmax(np.asarray(model.unembed(vectors)))[range(len(stream)), ids[1:]]
        assert_allclose(raw(found.layers[1]), expected, atol=1e-4)
    with pytest.raises(gf.InputError, match="A layer"):
        gf.surprisal(model, TEXT, layers=[blocks + 1])


@pytest.mark.parametrize("edit", [CUT, gf.Scale("blocks.0.mlp_out", 3, pos=-2)])
def test_edits_mean_what_they_do_for_each_text_alone(model, edit):
    texts = [TEXT, "The cat sat"]
    for text, result in zip(
        texts, gf.surprisal(model, texts, edits=edit, unit="nats"), strict=True
    ):
        expected = -model.score(text, bos=True, edits=[edit]).logprobs
        assert_allclose(raw(result), expected, atol=1e-4)
        found = gf.perplexity(model, text, bos=True, edits=[edit]).logprob
        assert found == pytest.approx(-expected.sum(), abs=1e-3)


def test_pairs_and_cloze_take_edits(folder):
    model = load(folder)
    word = gf.surprisal(model, "cat", context="The", edits=CUT).words[0]
    filled = gf.cloze(model, "The", "cat", top=1, edits=CUT)
    assert filled.probability == pytest.approx(2**-word.surprisal_corrected, rel=1e-3)
    pair = gf.pairs_table(model, pandas.DataFrame({"good": [TEXT], "bad": ["a"]}), edits=CUT)
    assert pair.good_surprisal[0] == gf.surprisal(model, TEXT, edits=CUT).total
    assert pair.good_surprisal[0] != gf.surprisal(model, TEXT).total


def test_edits_are_recorded_and_a_journal_is_not_resumed_with_others(folder, tmp_path, monkeypatch):
    model, corpus, output = load(folder), tmp_path / "in.txt", tmp_path / "out.csv"
    corpus.write_text(TEXT * 400)
    stop_after(1, monkeypatch, model, corpus, output, edits=CUT)
    with pytest.raises(gf.InputError, match="restart"):
        gf.perplexity_files(model, corpus, output)
    gf.perplexity_files(model, corpus, output, edits=CUT)
    record = json.loads((tmp_path / "out.csv.meta.json").read_text())
    assert record["settings"]["edits"] == [CUT.to_json()]


@pytest.mark.parametrize("count", [0, 2, 9])
def test_context_words(model, count):
    words = TEXT.split()
    result = gf.surprisal(model, TEXT, context_words=count, leading_space=True)
    for index, word in enumerate(result.words):
        shown = " ".join(words[max(0, index - count) : index + 1])
        alone = gf.surprisal(model, shown, leading_space=True).words[-1]
        assert word[3:] == pytest.approx(alone[3:], abs=1e-3)


@pytest.mark.parametrize(("pool", "rows"), [("mean", slice(None)), ("last", [-1]), ("first", [0])])
def test_word_vectors_pool_a_trace(model, pool, rows):
    tokens = model.trace(TEXT, TAP, bos=True)[TAP][1:]
    ends = np.cumsum([word.tokens for word in gf.surprisal(model, TEXT).words])
    expected = [own[rows].mean(0) for own in np.split(tokens, ends[:-1])]
    assert_allclose(gf.word_vectors(model, TEXT, TAP, pool=pool), expected, atol=1e-4)
    with pytest.raises(gf.InputError, match="one tap that has a value at each position"):
        gf.word_vectors(model, TEXT, "blocks.0.attn.pattern")


def test_a_file_of_vectors_has_a_row_for_each_row_of_a_shuffled_table(folder, tmp_path):
    rows = "item,pos,word\n2,2,up\n1,2,cat\n1,1,The\n2,1,Sit\n1,2,cat\n2,3,\n"
    (tmp_path / "in.csv").write_text(rows)
    flags = ["--group-by", "item", "--order-by", "pos", "--vectors", TAP, "--layers", "0,2"]
    command("surprisal", tmp_path / "in.csv", "-m", folder, *flags, "-o", tmp_path / "out.csv")
    (the, cat), (sit, up) = gf.word_vectors(load(folder), ["The cat", "Sit up"], TAP)
    assert_array_equal(np.load(tmp_path / "out.csv.npy"), [up, cat, the, sit, cat, cat * np.nan])
    layer = gf.surprisal(load(folder), "Sit up", layers=2).layers[2]
    found = pandas.read_csv(tmp_path / "out.csv").surprisal_layer_2[0]
    assert found == pytest.approx(layer.words[1].surprisal)
    (tmp_path / "in.txt").write_text(TEXT)
    with pytest.raises(gf.InputError, match="vectors of an earlier run"):
        gf.surprisal_file(load(folder), tmp_path / "in.txt", tmp_path / "out.csv")


@pytest.mark.oracle
@pytest.mark.parametrize("window", [1024, 8])
def test_layers_and_vectors_equal_a_direct_computation_with_transformers(gpt2, window):
    import torch
    from transformers import AutoModelForCausalLM

    theirs = AutoModelForCausalLM.from_pretrained("gpt2").eval()
    text = "The unflappable hippopotamus raced past the barn, and then it fell into the marmalade."
    start, *ids = with_start(gpt2, text)

    def states(last):
        """In the first window that predicts after this many tokens. A start token begins each."""
        dropped = max(0, -(-(last - window + 2) // (window // 2)) * (window // 2))
        if dropped and len(ids) - dropped + window // 2 < window:  # the last window is read whole
            dropped -= window // 2
        with torch.no_grad():
            prompt = torch.tensor([[start, *ids[dropped:last]]])
            return [x[0, -1] for x in theirs(prompt, output_hidden_states=True).hidden_states]

    streams = [states(last) for last in range(len(ids) + 1)]
    result = gf.surprisal(gpt2, text, layers="all", unit="nats", window=window)
    owners = np.array([token.word_index for token in result.tokens])
    for layer, found in result.layers.items():
        x = torch.stack([stream[layer] for stream in streams[:-1]])
        logits = theirs.lm_head(x if layer == 12 else theirs.transformer.ln_f(x)).detach().numpy()
        expected = np.bincount(owners, -log_softmax(logits)[range(len(ids)), ids])
        assert_allclose([word.surprisal for word in found.words], expected, atol=2e-3)
    x = np.stack([stream[6] for stream in streams[1:]])
    expected = [x[owners == word].mean(0) for word in range(len(result.words))]
    vectors = gf.word_vectors(gpt2, text, "blocks.5.resid_post", window=window)
    assert_allclose(vectors, expected, atol=2e-3)
