"""A replayed decoding step gives Python's bits, and what cannot be replayed runs in Python."""

import itertools
import random
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

import glassformer as gf
from glassformer.models import gpt2

from .. import tiny

native = pytest.importorskip("glassformer.backends.native", exc_type=ImportError)
replay = pytest.importorskip("glassformer.backends.replay", exc_type=ImportError)

PROMPTS = [tiny.IDS[:length] for length in (3, 9, 1, 30, 17)]


@pytest.fixture
def both_ways(monkeypatch):
    """Runs a job with replay and without, and says whether any step was replayed."""

    def compare(job):
        replays, make = [], replay._Replay

        def counting(program, *rest):
            return make(SimpleNamespace(run=lambda *a: replays.append(1) or program.run(*a)), *rest)

        with monkeypatch.context() as patch:
            patch.setattr(replay, "_Replay", counting)
            patch.setenv("GLASSFORMER_REPLAY", "0")
            expected = job()
            assert not replays
            patch.delenv("GLASSFORMER_REPLAY")
            assert job() == expected
        return bool(replays)

    return compare


def generated(model, prompts, **options):
    sampling = {} if "beams" in options else {"seed": 1, "ignore_eos": True}
    options = {"max_tokens": 36} | sampling | options
    return [(c.ids, list(c.logprobs)) for c in model.generate_many(prompts, **options)]


@pytest.mark.filterwarnings("ignore:.*round poorly")
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_every_decoder(family_folder, precision, both_ways):
    model = gf.load(family_folder, precision=precision)
    assert both_ways(lambda: generated(model, PROMPTS[:1]))
    assert both_ways(lambda: generated(model, PROMPTS, batch_size=3))
    assert both_ways(lambda: generated(model, [PROMPTS[1]] * 3))
    assert both_ways(lambda: generated(model, PROMPTS[:2], beams=3, max_tokens=8))


@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_every_encoder_decoder(seq2seq_folder, precision, both_ways):
    model = gf.load(seq2seq_folder, precision=precision)
    sources = [gf.Seq2Seq([5, 9, 7, 8]), gf.Seq2Seq([11, 6])]
    assert both_ways(lambda: generated(model, sources, max_tokens=9, temperature=1))
    assert both_ways(lambda: generated(model, sources, beams=3, max_tokens=8))


def test_a_lone_text_to_the_end_of_the_context_and_past_it(family_folder, both_ways):
    model = gf.load(family_folder)
    length = model.config.context + 40
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=length))
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=length, slide=True))
    assert both_ways(lambda: generated(model, PROMPTS[:2], batch_size=1, top_p=0.9))


def test_an_edit_takes_pythons_way(folder, both_ways):
    edits = [gf.Zero("blocks.1.attn.z", head=1)]
    assert not both_ways(lambda: generated(gf.load(folder), PROMPTS[:2], edits=edits))


def in_place(x, run):
    x[:, :4] = 0
    return x


def forgiving(x, run):
    with suppress(TypeError):
        return np.tanh(x)
    return x


def doubled_in_place(x, run):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("change", "is_replayed"),
    [
        (lambda x, run: 0.3 * x - x / 7, True),
        (lambda x, run: 1 - x + np.linspace(-1, 1, x.shape[1], dtype=np.float32), True),
        (lambda x, run: x * x[:, 3:4], True),
        (lambda x, run: run.ops.activate(x, "relu"), True),
        (doubled_in_place, True),
        (in_place, False),
        (forgiving, False),
        (lambda x, run: x / 2 if isinstance(x, np.ndarray) else x, False),
        (lambda x, run: np.tanh(x), False),
        (lambda x, run: x[:, ::-1], False),
        (lambda x, run: x[:, 3:4] * x, False),
        (lambda x, run: x * 2 if x[0, 0] > 0 else x, False),
        (lambda x, run: x * 2 if run.ids[-1] % 2 else x, False),
        (lambda x, run: x * 2 if run.segments[0].position == 7 else x, False),
        (lambda x, run: x + np.float32(run.positions[:, None]), False),
        (lambda x, run: (x * np.float64(0.1)).astype(np.float32), False),
        (lambda x, run: x + np.linspace(-1, 1, x.shape[1]), False),  # in float64
        (lambda x, run: 2 * x if f"{x}" else None, False),
    ],
)
def test_a_students_change_is_what_runs(folder, both_ways, monkeypatch, change, is_replayed):
    model, mlp = gf.load(folder), gpt2.mlp
    before = generated(model, PROMPTS[:1], max_tokens=8)
    monkeypatch.setattr(gpt2, "mlp", lambda x, w, run: change(mlp(x, w, run), run))
    assert both_ways(lambda: generated(model, PROMPTS[:2], max_tokens=8)) == is_replayed
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=8)) == is_replayed
    assert generated(model, PROMPTS[:1], max_tokens=8) != before


@pytest.mark.parametrize(
    "change", [lambda x: x - x[:1] / 2, lambda x: x * 2 if len(x) == 1 else x * 3]
)
def test_a_change_that_depends_on_the_batch_is_replayed_only_alone(
    folder, both_ways, monkeypatch, change
):
    model, mlp = gf.load(folder), gpt2.mlp
    monkeypatch.setattr(gpt2, "mlp", lambda x, w, run: change(mlp(x, w, run)))
    assert not both_ways(lambda: generated(model, PROMPTS[:2], max_tokens=8))
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=8))


def with_table(w, run, table):
    return run.ops.embed(run.ids, w.embed) + run.by_position(table)


def with_tables_from_a_loop(w, run):
    x = run.ops.embed(run.ids, w.embed)
    for shift in (0, 1):
        x = x + run.by_position(lambda p: run.ops.embed(p + shift, w.embed))  # noqa: B023
    return x


def with_an_alias(w, run):
    alias = positions = run.positions
    alias += 2
    return run.ops.embed(positions, w.embed)


@pytest.mark.parametrize(
    ("embed", "is_replayed"),
    [
        (lambda w, run: with_table(w, run, lambda p: run.ops.embed(p // 2, w.pos_embed)), True),
        (lambda w, run: with_table(w, run, lambda p: run.ops.embed(p - p[0], w.embed)), False),
        (lambda w, run: with_table(w, run, lambda p: run.ops.embed([5], w.embed)), False),
        (lambda w, run: run.ops.embed(run.positions + 2, w.pos_embed), False),  # it ends too soon
        (with_tables_from_a_loop, False),
        (with_an_alias, False),
        (lambda w, run: run.ops.embed(run.ids, w.embed), True),
        (lambda w, run: run.ops.embed(run.positions + 3, w.embed), True),
        (lambda w, run: run.ops.embed(run.ids + 1, w.embed), False),
        (lambda w, run: run.ops.embed(run.positions * 0, w.pos_embed), False),
        (
            lambda w, run: (
                run.ops.embed(run.ids, w.embed) * (2 if np.any(run.positions == 5) else 1)
            ),
            False,
        ),
        (lambda w, run: run.ops.embed(np.minimum(run.ids, 9), w.embed), False),
    ],
)
def test_a_students_embedding_is_what_runs(folder, both_ways, monkeypatch, embed, is_replayed):
    model = gf.load(folder)
    before = generated(model, PROMPTS[:1], max_tokens=8)
    monkeypatch.setattr(gpt2, "embed", embed)
    assert both_ways(lambda: generated(model, PROMPTS[:2], max_tokens=8)) == is_replayed
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=8)) == is_replayed
    assert generated(model, PROMPTS[:1], max_tokens=8) != before


def test_positions_that_depend_on_the_batch_are_not_replayed(folder, both_ways, monkeypatch):
    def embed(w, run):
        tokens = run.ops.embed(run.ids, w.embed)
        return tokens + run.ops.embed(run.positions + min(len(tokens), 5), w.embed)

    monkeypatch.setattr(gpt2, "embed", embed)
    assert not both_ways(lambda: generated(gf.load(folder), PROMPTS[:2], max_tokens=8))


def test_an_unembedding_that_drops_rows_is_an_error(folder, monkeypatch):
    model, unembed = gf.load(folder), gpt2.unembed
    monkeypatch.setattr(gpt2, "unembed", lambda x, w, run: unembed(x, w, run)[-1:])
    with pytest.raises(gf.GlassformerError, match="must keep every row: it made 1 of 2"):
        generated(model, PROMPTS[:2])


def with_a_counter():
    calls = 0

    def change(x):
        nonlocal calls
        calls += 1
        return x * 3 if calls > 20 else x

    return change


def with_a_list():
    seen = []
    return lambda x: x * 3 if seen.append(1) or len(seen) > 20 else x


def with_an_iterator():
    calls = itertools.count()
    return lambda x: x * 3 if next(calls) > 20 else x


def with_rare_chances():
    random.seed(4)
    return lambda x: x * 3 if random.random() < 0.02 else x


def with_numpys_noise():
    np.random.seed(0)
    return lambda x: x * np.random.random()


def with_a_class_in_the_family():
    class Noise:
        __module__, generator = gpt2.__name__, np.random.default_rng(0)

    return lambda x: x * Noise.generator.normal()


def with_an_attribute():
    def change(x):
        return x * change.generator.normal()

    change.generator = np.random.default_rng(0)
    return change


@pytest.mark.parametrize(
    "begin",
    [
        with_a_counter,
        with_a_list,
        with_an_iterator,
        with_rare_chances,
        with_numpys_noise,
        with_a_class_in_the_family,
        with_an_attribute,
    ],
)
def test_code_with_a_memory_is_never_recorded(folder, both_ways, monkeypatch, begin):
    model, mlp = gf.load(folder), gpt2.mlp
    before = generated(model, PROMPTS[:1])

    def job():
        change = begin()
        monkeypatch.setattr(gpt2, "mlp", lambda x, w, run: change(mlp(x, w, run)))
        return generated(model, PROMPTS[:1])

    assert not both_ways(job)
    assert job() != before


def test_a_memory_on_the_weights_is_never_recorded(folder, both_ways, monkeypatch):
    model, embed = gf.load(folder), gpt2.embed

    def job():
        monkeypatch.setattr(gpt2.Weights, "noise", np.random.default_rng(0), raising=False)
        monkeypatch.setattr(gpt2, "embed", lambda w, run: embed(w, run) * w.noise.normal())
        return generated(model, PROMPTS[:1])

    assert not both_ways(job)


def test_a_program_checks_its_sizes():
    cpu, add = native._cpu("baseline", 1), native._kernels.Op.add
    x, constant = (0, 0, 4), (1, 0, 4)
    for operands, message in [
        ([x, x, (0, 1, 4)], "outside its slot"),
        ([constant, x, x], "cannot be written"),
        ([x, x, (0, 0, 2)], "differ in width"),
    ]:
        with pytest.raises(ValueError, match=message):
            cpu.program([4, bytes(16)], [(add, operands, [], None)], [0], x).run(
                [np.ones((1, 4), np.float32)], [], [0]
            )
