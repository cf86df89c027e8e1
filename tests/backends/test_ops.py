"""Every native op against the NumPy backend, on each instruction set and at awkward sizes."""

import mmap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glassformer.backends import BYTES_PER_WEIGHT, open_backend
from glassformer.core.cache import KVCache
from glassformer.core.ops import AttentionRule
from glassformer.core.run import Run, Segment
from glassformer.core.weights import Embedding, Linear, Norm, Unembedding
from glassformer.models.layers import attend_to

from ..tiny import Tensor, noise

kernels = pytest.importorskip("glassformer.backends._kernels", reason="it was not built")

NUMPY = open_backend("numpy")
ROWS = [1, 2, 3, 4, 5, 6, 7, 16, 101]
WIDTHS = [1, 7, 16, 63, 65, 576, 1601]
ERROR_PER_WEIGHT = {"f32": 5e-6, "f16": 4e-3, "int8": 6e-2}


@pytest.fixture(params=kernels.instruction_sets())
def backend(request, monkeypatch):
    monkeypatch.setenv("GLASSFORMER_ISA", request.param)

    def open_at(precision="f32"):
        ops = open_backend("native", precision, 3)
        assert ops.instruction_set == request.param
        return ops

    return open_at


@pytest.mark.parametrize("precision", ERROR_PER_WEIGHT)
@pytest.mark.parametrize("inputs", WIDTHS)
def test_linear_and_unembed(backend, precision, inputs):
    ops, tolerance = backend(precision), ERROR_PER_WEIGHT[precision] * inputs**0.5
    for outputs in (1, 15, 64, 97, 1030):
        linear = Linear(Tensor(noise("w", inputs, outputs)), Tensor(noise("b", outputs)))
        head = Unembedding(Tensor(noise("h", outputs, inputs) + 1))
        for name, stored in (("linear", linear), ("unembed", head)):
            ours, theirs = ops.prepare(stored), NUMPY.prepare(stored)
            for rows in ROWS:
                x = noise("x", rows, inputs).clip(-2, 2)
                expected = getattr(NUMPY, name)(x, theirs)
                assert_allclose(getattr(ops, name)(x, ours), expected, atol=tolerance, rtol=1e-5)
        chosen = [outputs - 1, 0, outputs // 2]
        assert_array_equal(
            ops.unembed(x, ops.select(ours, chosen)), ops.unembed(x, ours)[:, chosen]
        )


@pytest.mark.parametrize("precision", BYTES_PER_WEIGHT)
def test_the_bytes_that_a_weight_is_said_to_take(backend, precision):
    size = backend().cpu.format(precision).bytes_for(128, 64)
    assert size == 128 * 64 * BYTES_PER_WEIGHT[precision]


def test_an_outlier_leaves_the_other_inputs_their_bits(backend):
    """Rounded as they are to 8 bits, these inputs would be off by 0.7 in the mean."""
    ops, weight, x = backend("int8"), noise("w", 64, 200), noise("x", 50, 64)
    x[:, 5], weight[5] = 40, 0
    error = ops.linear(x, ops.prepare(Linear(Tensor(weight), None))) - x @ weight
    assert np.sqrt((error**2).mean()) < 0.4


def test_f16_rounds_as_ieee_does(backend):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = np.concatenate([halves, -(halves[1:] + halves[:-1]) / 2, halves[:-1] * 1.0003])[None]
    ops = backend("f16")
    weights = ops.prepare(Linear(Tensor(values), None))
    assert_array_equal(ops.linear(np.ones((1, 1), "f"), weights), values.astype(np.float16))


def test_int8_takes_groups_of_zeros_and_passes_on_nan(backend):
    ops, weight, x = backend("int8"), noise("w", 192, 20), noise("x", 3, 192)
    weight[:64], x[0], x[1, 64:128], x[2, 100] = 0, 0, 0, np.nan
    out = ops.linear(x, ops.prepare(Linear(Tensor(weight), None)))
    assert_allclose(out, x @ weight, atol=0.3)
    assert not out[0].any()


@pytest.mark.parametrize("width", [*WIDTHS, 50257])
def test_ops_on_rows(backend, width):
    ops = backend()
    norm = NUMPY.prepare(Norm(Tensor(noise("g", width)), Tensor(noise("b", width)), 1e-5))
    calls = [
        ("layer_norm", norm),
        ("rms_norm", norm),
        ("softmax",),
        ("soft_cap", 30.0),
        ("mean",),
        ("root_mean_square", 1e-5),
    ]
    calls += [("log_sum_exp",), *(("activate", a) for a in ("gelu", "gelu_tanh", "relu", "silu"))]
    rows = [noise("x", 1, width), noise("x", 9, width, spread=40), noise("x", width, 3).T]
    for x in (*rows, noise("x", width), noise("x", 2, 5, width)[:, 1:4]):
        for name, *arguments in calls:
            actual, expected = (getattr(o, name)(x, *arguments) for o in (ops, NUMPY))
            assert_allclose(actual, expected, atol=2e-5, rtol=2e-5, err_msg=name, strict=True)


@pytest.mark.parametrize(("d_head", "pairs"), [(2, 1), (64, 8), (64, 32), (70, 35), (23, 9)])
def test_rotate(backend, d_head, pairs):
    x, turns = noise("x", 5, 7, d_head)[:, 2:5], noise("t", 5, 2 * pairs)
    assert_allclose(backend().rotate(x, turns), NUMPY.rotate(x, turns), atol=1e-6, strict=True)


def test_softmax_gives_masked_scores_exactly_nothing(backend):
    ops = backend()
    pattern = ops.softmax(ops.causal_mask(noise("s", 2, 5, 21), -np.inf))
    assert_array_equal(pattern == 0, np.broadcast_to(~np.tri(5, 21, 16, bool), (2, 5, 21)))


def test_a_vocabularys_long_tail_counts_towards_its_total(backend):
    logits = np.full((1, 250_000), -17, np.float32)  # each too small to change a float32 of 1
    logits[0, :64] = 0
    total = np.exp(logits.astype(float)).sum()
    assert backend().probabilities(logits)[0, 0] == pytest.approx(1 / total, rel=1e-6)
    assert backend().log_sum_exp(logits)[0, 0] == pytest.approx(np.log(total), abs=1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 1, 7), (1, 9, 1), (7, 33, 17), (40, 300, 64)])
@pytest.mark.parametrize("count", [1, 2, 13])  # fewer than the threads, and more
def test_matmul(backend, shape, count):
    m, k, n = shape
    a = noise("a", count, m, k)
    for b in (noise("b", count, k, n), noise("b", n, count, k).transpose(1, 2, 0)):
        assert_allclose(backend().matmul(a, b), NUMPY.matmul(a, b), atol=1e-4)


@pytest.mark.parametrize("entries", [9, 70_000])  # the larger table stays on disk
def test_embed(backend, entries):
    table, ids = noise("e", entries, 33), np.array([entries - 1, 0, 3, 3])
    for ops in (backend(), NUMPY):
        assert_array_equal(ops.embed(ids, ops.prepare(Embedding(Tensor(table)))), table[ids])


@pytest.mark.parametrize(("d_head", "groups"), [(1, 6), (12, 2), (64, 6), (80, 1)])
@pytest.mark.parametrize(("window", "cap"), [(None, None), (1, None), (20, 0.5), (200, None)])
def test_fused_attention_is_the_written_out_steps(backend, d_head, groups, window, cap):
    rule = AttentionRule(0.2, window, cap)

    def run(ops):
        caches, positions, outputs = [KVCache(301), KVCache(40)], [0, 0], []
        for counts in ([1, 13], [270, 1], [30, 26]):
            segments = list(map(Segment, [[0] * n for n in counts], positions, caches))
            q, k, v = noise(str(counts), 3, sum(counts), 6, d_head)
            k, v = k[:, :groups], v[:, :groups]
            block = Run(ops, segments, {}).in_block(0)
            outputs.append(attend_to(q, block.append_cache(k, v), rule, block))
            positions = [p + n for p, n in zip(positions, counts, strict=True)]
        return np.concatenate(outputs)

    fused, in_steps = backend(), backend()
    in_steps.fused_attention = None
    assert_allclose(run(fused), run(NUMPY), atol=2e-5)
    assert_array_equal(run(fused), run(in_steps))


def test_any_layout_of_an_array_is_read_rightly():
    cpu, x = kernels.Cpu("baseline", 2), noise("x", 4, 6, 10)
    misaligned = np.zeros(161, np.uint8)[1:].view(np.float32).reshape(4, 10)
    misaligned[:] = x[:, 0]
    repeated = np.broadcast_to(x[0, 0], (3, 10))
    for view in (
        x[::-1],
        x[:, ::2],
        x[:, 1:3],
        x[..., 1:3],
        x.T,
        x[:, :, 0],
        x[:0],
        misaligned,
        repeated,
    ):
        assert_allclose(cpu.mean(view), view.mean(-1, keepdims=True), atol=1e-6)
    gain = x[0, :, 0]
    assert_array_equal(cpu.rms_norm(x[:, :, 0], gain, 0), cpu.rms_norm(x[:, :, 0], gain.copy(), 0))


def test_the_bindings_refuse_what_does_not_fit():
    cpu, ones = kernels.Cpu("baseline", 2), lambda *shape: np.ones(shape, np.float32)
    matrix, cache = (
        kernels.Matrix(kernels.Cpu("baseline", 1).format("f32"), 4, 20),
        kernels.KeyValues(2, 4, 3),
    )
    other = kernels.KeyValues(1, 8, 3)
    mapped = kernels.Arena.over(np.frombuffer(mmap.mmap(-1, 4096), np.uint8))
    read_only = kernels.Matrix(kernels.Cpu("baseline", 1).format("f32"), 1, 1, mapped)
    mistakes = [
        lambda: kernels.Cpu("vax", 1),
        lambda: kernels.Cpu("baseline", 0),
        lambda: kernels.Matrix(kernels.Cpu("baseline", 1).format("f32"), 0, 1),
        lambda: kernels.Matrix(kernels.Cpu("baseline", 1).format("f32"), 2**40, 2**40),
        lambda: kernels.KeyValues(2**30, 2**30, 2**30),
        lambda: kernels.Matrix(kernels.Cpu("baseline", 1).format("f32"), 4, 20, kernels.Arena(511)),
        lambda: cpu.pack(ones(1, 1), False, read_only, 0),
        lambda: matrix.select([20]),
        lambda: matrix.select([]),
        lambda: cpu.pack(ones(5, 20), False, matrix, 0),
        lambda: cpu.pack(ones(4, 21), False, matrix, 0),
        lambda: cpu.pack(ones(4, 5), False, matrix, 16),
        lambda: cpu.pack(ones(4, 1), False, matrix, 3),
        lambda: cpu.linear(ones(1, 5), matrix, None),
        lambda: cpu.linear(ones(1, 4), matrix, ones(19)),
        lambda: cpu.linear(np.ones((1, 4), np.int8), matrix, None),
        lambda: cpu.linear([[1.0] * 4], matrix, None),
        lambda: cpu.linear(np.broadcast_to(ones(1, 4), (2**58, 4)), matrix, None),
        lambda: cpu.matmul(ones(2, 3), ones(2, 3, 4), False),
        lambda: cpu.matmul(ones(2, 1, 3), ones(1, 3, 4), False),
        lambda: cpu.matmul(ones(2, 1, 3), ones(2, 4, 3), False),
        lambda: cpu.matmul(ones(2, 1, 3), ones(2, 3, 4), True),
        lambda: cpu.layer_norm(ones(1, 4), ones(3), ones(4), 0.1),
        lambda: cpu.rms_norm(ones(1, 4), ones(3), 0.1),
        lambda: cpu.rotate(ones(1, 2, 2), ones(1, 1)),
        lambda: cpu.rotate(ones(1, 2, 2), ones(1, 4)),
        lambda: cpu.rotate(ones(2, 2, 2), ones(1, 2)),
        lambda: cpu.softmax(ones(1, 0), False),
        lambda: cpu.append_cache(ones(4, 8), ones(4, 8), [(cache, 0, 4)]),
        lambda: cpu.append_cache(ones(1, 8), ones(1, 8), [(cache, 1, 1)]),
        lambda: cpu.append_cache(ones(1, 8), ones(1, 8), [(cache, 0, 2)]),
        lambda: cpu.append_cache(ones(1, 8), ones(1, 7), [(cache, 0, 1)]),
        lambda: cpu.append_cache(ones(1, 9), ones(1, 9), [(cache, 0, 1)]),
        lambda: cpu.append_cache(ones(2, 8), ones(2, 8), [(cache, 0, 1), (other, 0, 1)]),
        lambda: cpu.append_cache(ones(1, 8), ones(1, 8), [(None, 0, 1)]),
        lambda: cpu.attend(ones(1, 8), [(cache, 0, 1)], 1.0, 0, 0.0),
        lambda: cpu.attend(ones(1, 8), [(cache, 2**64 - 1, 1)], 1.0, 0, 0.0),
        lambda: cpu.attend(ones(1, 8), [], 1.0, 0, 0.0),
        lambda: cache.copy(other, 0),
        lambda: cache.copy(kernels.KeyValues(2, 4, 3), 1),
    ]
    for mistake in mistakes:
        with pytest.raises((ValueError, TypeError)):
            mistake()


@pytest.mark.parametrize("size", [1, 7, 128, 129, 5000])
def test_the_top_indices_are_those_of_a_stable_sort(size):
    values = np.random.default_rng(size).integers(-9, 9, size).astype(np.float32)
    values[::3] = -np.inf
    for name in kernels.instruction_sets():
        for count in {0, 1, min(size, 8), min(size, 200)}:
            wanted = np.argsort(-values, kind="stable")[:count].tolist()
            assert kernels.Cpu(name, 1).top_indices(values, count) == wanted


def test_a_cache_keeps_its_positions_as_it_grows_and_when_only_its_end_is_copied():
    cpu = kernels.Cpu("baseline", 1)
    keys, values = np.random.default_rng(0).standard_normal((2, 150, 2, 20), np.float32)
    whole, fork = kernels.KeyValues(2, 20, 150), kernels.KeyValues(2, 20, 150)
    for start in range(0, 150, 10):
        cpu.append_cache(keys[start : start + 10], values[start : start + 10], [(whole, start, 10)])
    fork.copy(whole, 21)
    cpu.append_cache(-keys[:5], -values[:5], [(fork, 21, 5)])
    fork.copy(whole, 140, same=21)
    assert_array_equal(fork.keys(), keys[:140])
    assert_array_equal(fork.values(), values[:140])
