"""Every tool on the encoder-decoder families: an answer that equals a plain run, or a refusal."""

import inspect
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import glassformer as gf
from glassformer.cli import COMMANDS
from glassformer.engine.model import reader_of, runner_of
from glassformer.engine.prompts.reader import answer_tokens
from glassformer.engine.running import batching
from glassformer.engine.running.runner import Runner

from .. import tiny, tiny_seq2seq
from ..conftest import command, load, log_softmax

SOURCE, TARGET = [5, 9, 7, 8, 11, 6, 13, 12], [10, 14, 15]
PAIR, OTHER = gf.Seq2Seq(SOURCE, TARGET), gf.Seq2Seq([5, 9, 16, *SOURCE[3:]], TARGET)
SITES = [
    "encoder.blocks.1.attn.z",
    "blocks.1.cross_attn.v",
    "blocks.1.cross_attn.z",
    "blocks.0.attn.z",
]


def assert_same(model, ours, theirs):
    """Bit for bit on the native backend."""
    assert_allclose(ours, theirs, rtol=0, atol=0 if model.backend == "native" else 2e-4)


def difference(model, prompt, edits=()):
    logits = model.logits(prompt, edits=edits)[-1]
    return logits[5] - logits[9]


def test_looking_batching_and_chunking_change_nothing(seq2seq, monkeypatch):
    plain = seq2seq.logits(PAIR)
    assert_same(seq2seq, seq2seq.trace(PAIR)["logits"], plain)
    batch = [gf.Seq2Seq([7], [8] * 9), PAIR, OTHER]
    assert_same(seq2seq, seq2seq.trace_many(batch, "logits")[1]["logits"], plain)
    monkeypatch.setattr(batching, "ROWS_PER_PASS", 2)
    assert_same(seq2seq, seq2seq.trace(PAIR, "logits")["logits"], plain)
    scores = seq2seq.score_many(batch)[1]
    expected = log_softmax(plain)[range(len(plain) - 1), scores.ids[1:]]
    assert_allclose(scores.logprobs, expected, atol=1e-4)
    assert_allclose(seq2seq.next(PAIR).probs, np.exp(log_softmax(plain)[-1]), atol=1e-5)
    assert_allclose(gf.lens.logit_lens(seq2seq, PAIR).logits(), plain, atol=1e-4)


@pytest.mark.parametrize("options", [{"seed": 1}, {"beams": 3}])
def test_generated_tokens_score_as_they_were_written_in_any_batch(seq2seq, options):
    options = options | {"max_tokens": 7, "edits": [gf.Scale(SITES[0], 2, head=1, pos=-1)]}
    first, alone, last = seq2seq.generate_many([PAIR, OTHER, PAIR], **options)
    assert alone.ids == seq2seq.generate(OTHER, **options).ids
    for prompt, completion in ((PAIR, first), (OTHER, alone), (PAIR, last)):
        whole = gf.Seq2Seq(prompt.source, TARGET + completion.ids)
        scores = seq2seq.score(whole, edits=options["edits"]).logprobs[-len(completion.ids) :]
        assert_same(seq2seq, np.float32(completion.logprobs), scores)


@pytest.mark.parametrize("tap", SITES)
def test_sweeps_patches_and_gradients_equal_plain_runs(seq2seq, tap):
    edits = [gf.Zero(tap, head=2, pos=-2)]
    swept = gf.lens.sweep(seq2seq, PAIR, {"none": [], "cut": edits}, answers=(5, 9))
    assert_same(seq2seq, swept.values, [difference(seq2seq, PAIR, own) for own in ([], edits)])

    clean, corrupt = (seq2seq.trace(prompt, tap)[tap] for prompt in (PAIR, OTHER))
    patched = gf.lens.patch(seq2seq, PAIR, OTHER, (5, 9), over=tap, by="position")
    cells = [[gf.Replace(tap, clean, pos=pos)] for pos in range(len(clean))]
    assert_same(seq2seq, patched.values[0], [difference(seq2seq, OTHER, own) for own in cells])

    gradient = gf.lens.gradients(seq2seq, OTHER, taps=tap, answers=(5, 9))[tap]
    step = 0.003 * gradient / np.abs(gradient).max()
    ahead, behind = (difference(seq2seq, OTHER, [gf.Add(tap, s)]) for s in (step, -step))
    assert (ahead - behind) / 2 == pytest.approx((gradient * step).sum(), rel=0.05)
    estimate = gf.lens.attribution_patch(seq2seq, PAIR, OTHER, (5, 9), over=tap).values[0]
    assert estimate == pytest.approx(
        patched.corrupt + (gradient * (clean - corrupt)).sum(), abs=1e-3
    )


def test_keys_and_positions_lie_on_their_own_side(seq2seq, tmp_path):
    trace, tap = seq2seq.trace(PAIR), "blocks.1.cross_attn.pattern"
    source, target = len(trace.source_ids), len(trace.ids)
    assert trace.source_ids[: len(SOURCE)] == SOURCE
    for name, value in trace.items():
        assert value.shape == seq2seq.taps[name].shape(seq2seq.config, target, source)
        assert seq2seq.taps[name].meaning != "A value that this model names", name
    assert (trace["encoder.blocks.0.attn.pattern"][:, 0, -1] > 0).all()
    assert_same(seq2seq, gf.lens.attention(seq2seq, PAIR, 1, kind="cross").values, trace[tap])
    assert gf.lens.attention(seq2seq, PAIR, -1, 0, kind="encoder").values.shape == (source, source)
    assert_same(seq2seq, seq2seq.trace(PAIR, tap, pos=0, key=-1)[tap], trace[tap][:, :1, -1:])
    cut = seq2seq.trace(PAIR, tap, edits=[gf.Zero(tap, pos=0, key=-1)])[tap]
    assert np.argwhere(cut[0] == 0).tolist() == [[0, source - 1]]
    for of, embed in (("source", "encoder.embed"), ("target", "embed")):
        gradient = gf.lens.gradients(seq2seq, PAIR, taps=embed, answers=5)[embed]
        found = gf.lens.saliency(
            seq2seq, PAIR, answers=5, of=of, method="gradient_times_input"
        ).values
        assert_allclose(found, (gradient * trace[embed]).sum(-1), atol=1e-4)
    with pytest.raises(gf.InputError, match="one kind"):
        seq2seq.trace(PAIR, pos=0)
    trace.save(tmp_path / "trace")
    assert gf.Trace.load(tmp_path / "trace").source_tokens == trace.source_tokens
    assert_same(seq2seq, pickle.loads(pickle.dumps(seq2seq.trace(PAIR, tap))).logits, trace.logits)


def test_changed_weights_are_saved_and_counted(seq2seq_folder, tmp_path):
    model, name = load(seq2seq_folder), "blocks.1.cross_attn.W_V"
    changed = model.with_weights({name: 2 * model.weights[name]})
    changed.save(tmp_path / "new")
    assert_allclose(gf.load(tmp_path / "new").logits(PAIR), changed.logits(PAIR), atol=1e-5)
    assert not np.allclose(changed.logits(PAIR), model.logits(PAIR))
    stored = model._checkpoint.tensors.values()
    assert gf.parameters(model).total == sum(np.prod(tensor.shape) for tensor in stored)


def test_no_shortcut_is_taken_when_attention_is_not_causal(folder, monkeypatch):
    causal = gf.load(folder)
    runner = runner_of(causal)
    blocks = tuple(
        replace(w, attn=replace(w.attn, rule=replace(w.attn.rule, causal=False)))
        for w in runner.weights.blocks
    )
    runner = Runner(runner.config, runner.ops, replace(runner.weights, blocks=blocks))
    model = gf.Model("both ways", None, runner, reader_of(causal))
    plain = model.logits(SOURCE)
    assert not np.allclose(plain[0], causal.logits(SOURCE)[0])
    monkeypatch.setattr(batching, "ROWS_PER_PASS", 3)
    expected = log_softmax(plain)[range(len(SOURCE) - 1), SOURCE[1:]]
    with pytest.warns(gf.GlassformerWarning, match="sees the token"):
        assert_allclose(model.score(SOURCE).logprobs, expected, atol=1e-4)
    edits = [gf.Zero("blocks.0.attn.z", pos=4)]
    swept = gf.lens.sweep(model, SOURCE, {"cut": edits}, answers=(5, 9))
    assert swept["cut"] == pytest.approx(difference(model, SOURCE, edits), abs=1e-4)
    first, second = model.generate(SOURCE, max_tokens=2, temperature=0, ignore_eos=True).ids
    assert second == model.logits([*SOURCE, first])[-1].argmax()


@pytest.fixture(scope="module")
def t5_folder(tmp_path_factory):
    return tiny_seq2seq.write(tmp_path_factory.mktemp("t5"), "t5")


CHECKED_ABOVE = {"attention", "attribution_patch", "gradients", "logit_lens", "patch", "saliency"}
CHECKED_ABOVE |= {"sweep", "parameters", "translate"}
CHECKED_IN_LENS = {"attribute", "attribute_attention", "why", "path_patch", "head_scores", "means"}
OF_WEIGHTS_ALONE = {"nearest", "ov", "qk"}


def test_every_other_function_refuses(t5_folder, tmp_path):
    model, table, out = load(t5_folder), tmp_path / "in.csv", tmp_path / "out.csv"
    table.write_text("text,context,good,bad\na b,a,a b,b a\n")
    rows, task = pandas.read_csv(table), (PAIR, OTHER, (5, 9))
    arguments = {
        "composition": ("q",),
        "circuit": task,
        "edges": task,
        "harvest": ([table], "embed", out),
        "top_examples": ("a", "embed"),
        "explore": (),
        "surprisal": ("a",),
        "word_vectors": ("a", "embed"),
        "suite_file": (tiny.write_suite(tmp_path / "suite.json"),),
        "cloze": ("a",),
        "perplexity": ("a",),
        "perplexity_files": (table,),
    }
    arguments |= dict.fromkeys(["surprisal_table", "cloze_table", "pairs_table"], (rows,))
    arguments |= dict.fromkeys(["surprisal_file", "cloze_file", "pairs_file"], (table, out))
    public = {name: getattr(owner, name) for owner in (gf, gf.lens) for name in dir(owner)}
    functions = {
        name: function
        for name, function in public.items()
        if inspect.isfunction(function) and "model" in inspect.signature(function).parameters
    }
    others = {"load", "train", "variance_explained", "show"}
    assert set(functions) - CHECKED_ABOVE - CHECKED_IN_LENS - OF_WEIGHTS_ALONE - others == set(
        arguments
    )
    for name, given in arguments.items():
        with pytest.raises(gf.InputError, match="is an encoder-decoder model"):
            functions[name](model, *given)
    for call in (gf.Chat, lambda m: m.with_sae(None), lambda m: m.unembed([0] * 24, linear=True)):
        with pytest.raises(gf.InputError, match="is an encoder-decoder model"):
            call(model)
    assert gf.lens.nearest(model, 5, 1)[0].id == 5
    block = {kind: model.weights[f"blocks.1.attn.W_{kind}"][2] for kind in "QKVO"}
    assert_allclose(gf.lens.ov(model, 1, 2), block["V"] @ block["O"])
    assert_allclose(gf.lens.qk(model, 1, 2), block["Q"] @ block["K"].T)


@pytest.mark.slow
def test_every_command_answers_or_refuses(t5_folder, tmp_path):
    model, table = load(t5_folder), tmp_path / "in.csv"
    table.write_text("text,context,good,bad\na b,a,a b,b a\n")
    prefixed = gf.Seq2Seq(model.tokenizer.encode("de: ") + model.tokenizer.encode("abc"))
    answers = {
        "generate": (["abc", "--beams", 2], "ids", model.generate("abc", beams=2).ids),
        "next": (
            ["abc", "--target", "d", "--top", 1],
            "top",
            [model.next(gf.Seq2Seq("abc", "d")).top(1)[0]._asdict()],
        ),
        "translate": (["abc"], "ids", model.generate(prefixed, beams=3, max_tokens=8).ids),
        "why": (
            ["abc", "--because=abc", "--instead=abd"],
            "metric",
            gf.lens.why(model, "abc", because="abc", instead="abd").metric,
        ),
        "params": ([], "total", gf.parameters(model).total),
        "tokens": (["abc"], "ids", model.tokenizer.encode("abc")),
    }
    for name, (flags, field, expected) in answers.items():
        named = [t5_folder] if name == "params" else ["-m", t5_folder]
        assert json.loads(command(name, *flags, *named, "--json").stdout)[field] == expected
    refusing = {
        "explain": ["a"],
        "explore": ["--no-browser", "--port", 0],
        "chat": [],
    }
    refusing |= {"surprisal": ["a"], "cloze": ["a"], "pairs": [table], "perplexity": [table]}
    refusing |= {
        "harvest": [table, "--tap", "embed", "-o", tmp_path / "out"],
        "serve": ["--port", 0],
        "bench": [],
        "suite": [tiny.write_suite(tmp_path / "suite.json")],
    }
    assert {*answers, *refusing, "course", "grade", "site", "train"} == set(COMMANDS)
    for name, flags in refusing.items():
        result = command(name, *flags, "-m", t5_folder)
        assert (result.returncode, "is an encoder-decoder model" in result.stderr) == (1, True), (
            name
        )


@pytest.mark.torch
def test_training_refuses(t5_folder):
    with pytest.raises(gf.InputError, match="is an encoder-decoder model"):
        gf.Trainable(t5_folder)


def test_a_score_needs_a_target(seq2seq):
    with pytest.raises(gf.InputError, match=r"gf\.Seq2Seq\(source, target\)"):
        seq2seq.score("a cat")


@pytest.mark.parametrize("pos", [None, -1])
def test_patching_heads_covers_all_three_kinds(seq2seq, pos):
    clean, corrupt = gf.Seq2Seq([5, 9, 7], [6, 8]), gf.Seq2Seq([5, 11, 7], [6, 8])
    found = gf.lens.patch(seq2seq, clean, corrupt, (5, 9), over="heads", pos=pos)
    assert sorted(found.rows) == sorted(name for name in seq2seq.taps if name.endswith("attn.z"))
    donor = seq2seq.trace(clean, found.rows)
    for row, tap in enumerate(found.rows):
        edit = gf.Replace(tap, donor[tap], head=1, pos=None if "encoder" in tap else pos)
        logits = seq2seq.logits(corrupt, edits=[edit])[-1]
        assert found[row, 1] == pytest.approx(logits[5] - logits[9], abs=1e-4)


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_a_tied_table_under_another_of_its_names(seq2seq_folder, tmp_path, stack):
    path = shutil.copytree(seq2seq_folder, tmp_path / "renamed") / "model.safetensors"
    tensors = load_file(path).items()
    save_file({k.replace("shared", f"{stack}.embed_tokens"): v for k, v in tensors}, path)
    prompt = gf.Seq2Seq([5, 9], [6])
    assert_array_equal(gf.load(path.parent).logits(prompt), gf.load(seq2seq_folder).logits(prompt))


def test_marians_answer_gains_no_space(tmp_path):
    model = gf.load(tiny_seq2seq.write(tmp_path, "marian"))
    for answer in ("ze und", " Katzen und"):
        assert (
            "".join(map(model.tokenizer.token_text, answer_tokens(model._reader, answer))) == answer
        )
