"""Every tool on the masked families: an answer that equals a plain run, or a refusal."""

import json

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.engine.running import batching

from .. import tiny_masked
from ..conftest import command, load, log_softmax
from ..tiny_masked import FIRST, LAST, MASK, PIECES
from .test_encoder_decoders import assert_same

PROMPT, OTHER, AT = "the [MASK] sat.", "the ___ dog.", 2


def ids(pieces):
    return [FIRST, *map(PIECES.index, pieces.split()), LAST]


def logprob(model, pieces, answer, edits=()):
    """At the first mask, by a plain run."""
    prompt = ids(pieces)
    return log_softmax(model.logits(prompt, edits=edits))[prompt.index(MASK), PIECES.index(answer)]


def difference(model, prompt, edits=()):
    logits = model.logits(prompt, edits=edits)[AT]
    return logits[6] - logits[8]


def test_next_reads_out_at_the_mask_and_sees_both_sides(masked, monkeypatch):
    assert masked.trace(PROMPT, []).ids == ids("the [MASK] sat .")
    plain = masked.logits(PROMPT)
    assert not np.allclose(plain[AT], masked.logits(OTHER)[AT])
    assert_same(masked, masked.trace(PROMPT)["logits"], plain)
    monkeypatch.setattr(batching, "ROWS_PER_PASS", 2)
    assert_allclose(masked.next(PROMPT).probs, np.exp(log_softmax(plain)[AT]), atol=1e-5)
    assert (gf.lens.attention(masked, PROMPT, 0).values > 0).all()
    assert_allclose(gf.lens.logit_lens(masked, PROMPT).logits(), plain, atol=1e-4)
    for prompt, count in (("the cat", "none"), ("___ ___s.", "2")):
        with pytest.raises(gf.InputError, match=f"This one has {count}"):
            masked.next(prompt)


@pytest.mark.parametrize("tap", ["blocks.0.attn.z", "blocks.2.attn.v", "blocks.1.resid_pre"])
def test_sweeps_patches_and_gradients_equal_plain_runs(masked, tap):
    edits = [gf.Scale(tap, 3, pos=-2)]
    swept = gf.lens.sweep(masked, PROMPT, {"none": [], "cut": edits}, answers=("cat", "dog"))
    assert_same(masked, swept.values, [difference(masked, PROMPT, own) for own in ([], edits)])

    clean = masked.trace(PROMPT, tap)[tap]
    patched = gf.lens.patch(masked, PROMPT, OTHER, (6, 8), over=tap, by="position")
    cells = [[gf.Replace(tap, clean, pos=pos)] for pos in range(len(clean))]
    assert_same(masked, patched.values[0], [difference(masked, OTHER, own) for own in cells])

    gradient = gf.lens.gradients(masked, OTHER, taps=tap, answers=(6, 8))[tap]
    step = 0.003 * gradient / np.abs(gradient).max()
    ahead, behind = (difference(masked, OTHER, [gf.Add(tap, s)]) for s in (step, -step))
    assert (ahead - behind) / 2 == pytest.approx((gradient * step).sum(), rel=0.05)


@pytest.mark.parametrize(("masking", "rest"), [("word", "[MASK]"), ("token", "##s")])
@pytest.mark.parametrize("edits", [[], [gf.Zero("blocks.2.attn.z", head=1)]])
def test_pseudo_log_likelihood(masked, masking, rest, edits):
    result = gf.surprisal(masked, "The CATS.", unit="nats", masking=masking, edits=edits)
    copies = {
        "the": "[MASK] cat ##s .",
        "cat": f"the [MASK] {rest} .",
        "##s": "the cat [MASK] .",
        ".": "the cat ##s [MASK]",
    }
    expected = [-logprob(masked, copy, answer, edits) for answer, copy in copies.items()]
    assert_allclose([token.surprisal for token in result.tokens], expected, atol=1e-4)
    assert [(word.word, word.tokens) for word in result.words] == [("The", 1), ("CATS.", 3)]


def test_a_long_text_is_read_around_each_token(masked_folder):
    model, words = load(masked_folder), ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"]
    result = gf.surprisal(model, " ".join(words), unit="nats", window=7, stride=1)
    copies = {0: "[MASK] b c d e", 5: "d e [MASK] g h", 9: "f g h i [MASK]"}
    for index, copy in copies.items():
        expected = -logprob(model, copy, words[index])
        assert result.words[index].surprisal == pytest.approx(expected, abs=1e-4)


def test_cloze_fills_a_blank(masked_folder):
    model = load(masked_folder)
    filled = gf.cloze(model, "the ___ sat.", "cat", top=40)
    expected = np.exp(logprob(model, "the [MASK] sat .", "cat"))
    assert filled.probability == pytest.approx(expected, rel=1e-4)
    assert filled.words[filled.rank - 1].word == "cat"
    assert not any("#" in word or "[" in word for word, _ in filled.words)
    with pytest.warns(gf.GlassformerWarning, match="several tokens"):
        longer = gf.cloze(model, "the ___ sat.", "cats").probability
    steps = {"cat": "the [MASK] [MASK] sat .", "##s": "the cat [MASK] sat ."}
    expected = sum(logprob(model, copy, answer) for answer, copy in steps.items())
    assert np.log(longer) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(gf.InputError, match="has 0 blanks"):
        gf.cloze(model, "the cat")


def test_a_sentence_that_ends_in_its_blank_is_refused(masked_folder):
    with pytest.raises(gf.InputError, match="Nothing follows the blank"):
        gf.cloze(gf.load(masked_folder), "the cat ___")


def test_a_table_has_only_columns_with_a_meaning_and_names_unknown_words(masked_folder, tmp_path):
    (tmp_path / "in.txt").write_text("the 42 sat\n")
    with pytest.warns(gf.GlassformerWarning, match=r"cannot spell '42', so the model sees \[UNK\]"):
        gf.surprisal_file(load(masked_folder), tmp_path / "in.txt", tmp_path / "out.csv")
    rows = pandas.read_csv(tmp_path / "out.csv")
    assert list(rows.columns[-3:]) == ["word", "tokens", "surprisal"]
    assert list(rows.word) == ["the", "42", "sat"]
    record = (tmp_path / "out.csv.meta.json").read_text()
    assert '"masking": "word"' in record
    assert "pseudo-log-likelihood" in record


def test_changed_weights_are_saved_and_counted(masked_folder, tmp_path):
    model, name = load(masked_folder), "blocks.1.attn.W_V"
    changed = model.with_weights({name: 2 * model.weights[name]})
    changed.save(tmp_path / "new")
    assert_allclose(gf.load(tmp_path / "new").logits(PROMPT), changed.logits(PROMPT), atol=1e-5)
    stored = model._checkpoint.tensors.values()
    assert gf.parameters(model).total == sum(np.prod(tensor.shape) for tensor in stored)


@pytest.fixture(scope="module")
def bert_folder(tmp_path_factory):
    return tiny_masked.write(tmp_path_factory.mktemp("bert"), "bert")


def test_the_rest_say_that_it_is_a_masked_model(bert_folder, tmp_path):
    model, text, task = load(bert_folder), tmp_path / "in.txt", (PROMPT, OTHER, (6, 8))
    text.write_text("the cat")
    arguments = {
        "composition": ("q",),
        "harvest": ([text], "embed", tmp_path / "out"),
        "top_examples": ("a", "embed"),
        "explore": (),
        "perplexity": ("a",),
        "perplexity_files": (text,),
    } | dict.fromkeys(["circuit", "edges"], task)
    public = {name: getattr(owner, name) for owner in (gf, gf.lens) for name in dir(owner)}
    calls = [(public[name], given) for name, given in arguments.items()]
    calls += [(gf.Chat, ()), (gf.Model.generate, (PROMPT,)), (gf.Model.score, (PROMPT,))]
    for function, given in calls:
        with pytest.raises(gf.InputError, match="is a masked model"):
            function(model, *given)


@pytest.mark.slow
def test_commands(bert_folder):
    shown = json.loads(command("next", PROMPT, "-m", bert_folder, "--json", "--top", 1).stdout)
    assert shown["top"] == [load(bert_folder).next(PROMPT).top(1)[0]._asdict()]
    for name, *flags in (["generate", "a"], ["chat"], ["explain", "a"], ["serve"], ["bench"]):
        result = command(name, *flags, "-m", bert_folder)
        assert (result.returncode, "is a masked model" in result.stderr) == (1, True), name


def test_the_logit_lens_and_patches_are_read_at_the_mask(masked):
    found = gf.lens.logit_lens(masked, PROMPT).distribution()
    assert_allclose(found.probs, masked.next(PROMPT).probs, atol=1e-6)
    with pytest.raises(gf.InputError, match="pos='MASK'"):
        gf.lens.logit_lens(masked, PROMPT, pos=-1).distribution()
    with pytest.raises(gf.InputError, match=r"\[SEP\].*pos='MASK'"):
        gf.lens.patch(masked, PROMPT, OTHER, ("cat", "dog"), pos=-1)
    patched = gf.lens.patch(masked, PROMPT, OTHER, ("cat", "dog"), "resid_post", pos="MASK")
    assert patched[-1] == pytest.approx(patched.clean, abs=1e-4)


def test_a_second_sentence_has_the_second_type(tmp_path):
    model = gf.load(tiny_masked.write(tmp_path, "bert"))
    _, pair = model.trace_many(["the cat", "the cat [SEP] ___ sat."], "type_embed")
    assert_allclose(pair["type_embed"], model.weights["type_embed"][[0, 0, 0, 0, 1, 1, 1, 1]])
