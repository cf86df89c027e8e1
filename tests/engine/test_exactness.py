"""Looking never changes the answer: a position's logits are the same bit for bit."""

import shutil

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import glassformer as gf

from .. import reference, tiny
from ..conftest import load

kernels = pytest.importorskip("glassformer.backends._kernels", reason="it was not built")

PRECISIONS = ["f32", "f16", "int8"]
prompts = st.integers(1, 70).flatmap(
    lambda n: st.lists(st.integers(0, tiny.VOCAB - 1), min_size=n, max_size=n)
)


WIDE = {  # enough that sums have several groups
    "gpt2": {"n_embd": 78, "n_layer": 2},
    "gpt_neo": {"hidden_size": 72, "window_size": 3},
    "gpt_neox": {"hidden_size": 96, "num_hidden_layers": 2},
    "llama": {"hidden_size": 88, "num_hidden_layers": 2},
}
WIDE |= dict.fromkeys(("mistral", "qwen2", "qwen3", "gemma2", "gemma3_text"), WIDE["llama"])
SETS = kernels.instruction_sets()
CASES = [("gpt2", name, precision) for name in SETS for precision in PRECISIONS]
CASES = [case for case in CASES if "_" not in case[1] or case[2] == "int8"]  # the rest is shared
CASES += [("gpt_neox", SETS[0], "f16"), ("llama", SETS[0], "int8"), ("llama", SETS[-1], "f32")]
CASES += [("gpt_neo", SETS[0], "f32"), ("gpt_neo", SETS[-1], "int8")]
CASES += [("mistral", SETS[0], "f16"), ("qwen2", SETS[0], "int8"), ("qwen3", SETS[0], "f32")]
CASES += [("gemma2", SETS[0], "f32"), ("gemma3_text", SETS[0], "int8")]
QUICK = [("gpt2", SETS[0], "f32"), ("llama", SETS[0], "int8")]


@pytest.fixture(
    scope="module",
    params=[pytest.param(case, marks=[] if case in QUICK else pytest.mark.slow) for case in CASES],
    ids="-".join,
)
def models(request, tmp_path_factory):
    """One model on 1, 2 and 5 threads."""
    family, instruction_set, precision = request.param
    folder = tiny.write(tmp_path_factory.mktemp("wide"), model_type=family, **WIDE[family])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLASSFORMER_ISA", instruction_set)
        return [gf.load(folder, precision=precision, threads=n) for n in (1, 2, 5)]


def in_chunks(model, ids, cuts):
    runner, parts = model._runner, []
    sequence = runner.sequence(ids, keep_cache=True)
    for stop in sorted({len(ids), *cuts} - {0}):
        sequence.ids = ids[:stop]
        parts.append(runner.logits([sequence]))
    return np.concatenate(parts)


@given(ids=prompts, data=st.data())
def test_chunks(models, ids, data):
    cuts = data.draw(st.sets(st.integers(0, len(ids))))
    assert_array_equal(in_chunks(models[0], ids, cuts), models[0].logits(ids))


@given(ids=prompts, rows=st.integers(1, 30))
def test_a_long_prompt_is_read_in_chunks(models, ids, rows):
    model, edits = models[0], [gf.Scale("*.pattern", 0.5, head=1, pos=slice(len(ids) // 2, None))]

    def results():
        trace, scores = model.trace(ids, edits=edits), model.score(ids, edits=edits)
        return [*trace.values(), scores.logprobs, model.next(ids).probs]

    whole = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("glassformer.engine.running.batching.ROWS_PER_PASS", rows)
        for chunked, expected in zip(results(), whole, strict=True):
            assert_array_equal(chunked, expected)


@given(ids=prompts)
def test_threads(models, ids):
    for model in models[1:]:
        assert_array_equal(model.logits(ids), models[0].logits(ids))


@given(ids=prompts, data=st.data())
def test_tracing(models, ids, data):
    model = models[0]
    taps = data.draw(st.sets(st.sampled_from(list(model.taps))))
    trace, everything = model.trace(ids, taps), model.trace(ids, list(model.taps))
    assert_array_equal(trace.logits, model.logits(ids))
    assert_array_equal(everything.logits, model.logits(ids))
    for name in taps:
        assert_array_equal(trace[name], everything[name])


@given(ids=prompts, seed=st.integers(0, 99))
def test_the_cache(models, ids, seed):
    model, options = models[0], {"max_tokens": 9, "seed": seed, "ignore_eos": True}
    cached = model.generate(ids, **options)
    assert cached == model.generate(ids, cache=False, **options)
    assert cached.logprobs == model.score(ids + cached.ids).logprobs[len(ids) - 1 :].tolist()
    recorded = model.generate(ids, taps="logits", **options).trace.logits
    assert_array_equal(recorded, model.logits(ids + cached.ids[:-1]))


@given(batch=st.lists(prompts, min_size=1, max_size=5, unique_by=tuple), size=st.integers(1, 5))
def test_batches(models, batch, size):
    model = models[1]
    for ids, trace, scores in zip(
        batch,
        model.trace_many(batch, ["*.pattern", "logits"]),
        model.score_many(batch),
        strict=True,
    ):
        assert_array_equal(trace.logits, model.logits(ids))
        assert_array_equal(scores.logprobs, model.score(ids).logprobs)
    options = {"max_tokens": 12, "seed": 1, "stop": list("etaoin")}  # so they leave at odd times
    together = model.generate_many(batch, batch_size=size, **options)
    assert together == [model.generate(ids, **options) for ids in batch]


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
def test_real_gpt2(precision):
    model, ids = load("gpt2", precision=precision), reference.LONG_IDS[:300]
    whole = model.logits(ids)
    assert_array_equal(in_chunks(model, ids, [1, 4, 100, 257, 298, 299]), whole)
    assert_array_equal(model.trace_many([ids[:9], ids])[1].logits, whole)
    assert_array_equal(gf.load(precision=precision, threads=1).logits(ids[:40]), whole[:40])


def test_a_window_that_skips_whole_groups_of_keys(tmp_path):
    folder = tiny.write(tmp_path, model_type="gpt_neo", max_position_embeddings=900, window_size=70)
    model, ids = gf.load(folder), (tiny.IDS * 12)[:900]
    whole = model.logits(ids)
    assert_array_equal(model.trace(ids, ["*.pattern", "logits"]).logits, whole)
    assert_array_equal(in_chunks(model, ids, [1, 133, 134, 325, 326, 837, 838, 899]), whole)


@pytest.mark.parametrize("kind", ["F16", "BF16"])
def test_weights_saved_in_16_bits_stay_so_and_change_nothing(family_folder, tmp_path, kind):
    tensors = load_file(family_folder / "model.safetensors")
    if kind == "F16":
        narrow = {name: t.astype(np.float16) for name, t in tensors.items()}
        wide = {name: t.astype(np.float32) for name, t in narrow.items()}
    else:
        narrow = {name: (t.view(np.uint32) >> 16).astype(np.uint16) for name, t in tensors.items()}
        wide = {name: (t.astype(np.uint32) << 16).view(np.float32) for name, t in narrow.items()}
    models = []
    for name, saved in (("narrow", narrow), ("wide", wide)):
        file = shutil.copytree(family_folder, tmp_path / name) / "model.safetensors"
        tiny.save_as(saved, file)
        models.append(gf.load(file.parent))
    assert_array_equal(models[0].logits(tiny.IDS), models[1].logits(tiny.IDS))
    assert models[0]._runner.ops.weight_bytes < 0.62 * models[1]._runner.ops.weight_bytes
