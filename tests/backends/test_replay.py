"""A replayed decoding step gives Python's bits, and only code that has shown so is replayed."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import glassformer as gf
from glassformer.backends import trust
from glassformer.core.run import Run
from glassformer.models import FAMILIES, gpt2, llama

from .. import tiny, tiny_seq2seq

native = pytest.importorskip("glassformer.backends.native", exc_type=ImportError)
program = pytest.importorskip("glassformer.backends.replay.program", exc_type=ImportError)

PROMPTS = [tiny.IDS[:length] for length in (3, 9, 1, 30, 17)]


@pytest.fixture
def both_ways(monkeypatch):
    """Runs a job with replay and without, and says whether any step was replayed."""
    monkeypatch.setattr(trust, "IS_TESTED", True)

    def compare(job):
        replays, make = [], program.Program

        def counting(*arguments):
            made = make(*arguments)
            run = made._run
            made._run = lambda *inputs: replays.append(1) or run(*inputs)
            return made

        with monkeypatch.context() as patch:
            patch.setattr(program, "Program", counting)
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


def check_decoder(model, both_ways):
    assert both_ways(lambda: generated(model, PROMPTS[:1]))
    assert both_ways(lambda: generated(model, PROMPTS, batch_size=3))
    assert both_ways(lambda: generated(model, [PROMPTS[1]] * 3))
    assert both_ways(lambda: generated(model, PROMPTS[:2], beams=3, max_tokens=8))
    length = model.config.context + 40
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=length))
    assert both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=length, slide=True))
    assert both_ways(lambda: generated(model, PROMPTS[:2], batch_size=1, top_p=0.9))


def check_encoder_decoder(model, both_ways):
    sources = [gf.Seq2Seq([5, 9, 7, 8]), gf.Seq2Seq([11, 6])]
    assert both_ways(lambda: generated(model, sources, max_tokens=9, temperature=1))
    assert both_ways(lambda: generated(model, sources, beams=3, max_tokens=8))


@pytest.mark.filterwarnings("ignore:.*round poorly")
def test_replay_gives_pythons_bits(tmp_path, both_ways, request):
    """With --trust-replay, passing this is what marks the code as fit to be replayed."""
    checks = {tiny.write(tmp_path / n, model_type=n): check_decoder for n in tiny.BASES}
    checks[tiny.write(tmp_path / "post-norm", **tiny.VARIANTS["opt projected"])] = check_decoder
    for name in tiny_seq2seq.CONFIGS:
        (tmp_path / name).mkdir()
        checks[tiny_seq2seq.write(tmp_path / name, name)] = check_encoder_decoder
    tested = set()
    for folder, precision in itertools.product(checks, ["f32", "int8"]):
        model = gf.load(folder, precision=precision)
        checks[folder](model, both_ways)
        tested.add(model.config.family)
    assert all("bert" in family for family in set(FAMILIES) - tested)  # which do not decode
    if request.config.getoption("--trust-replay"):
        trust.HASH_FILE.write_text(trust.source_hash() + "\n")
    assert trust.HASH_FILE.read_text().strip() == trust.source_hash(), (
        "The code has changed, so it is no longer replayed. If a step still does the same ops every "
        "time, run: pytest tests/backends/test_replay.py --trust-replay"
    )


def test_an_edit_takes_pythons_way(folder, both_ways):
    edits = [gf.Zero("blocks.1.attn.z", head=1)]
    assert not both_ways(lambda: generated(gf.load(folder), PROMPTS[:2], edits=edits))


@pytest.mark.parametrize(
    ("owner", "name"),
    [(gpt2, "mlp"), (gpt2, "embed"), (native.NativeOps, "activate"), (native.NativeOps, "embed")],
)
def test_a_patched_function_is_what_runs(folder, both_ways, monkeypatch, owner, name):
    model, original = gf.load(folder), getattr(owner, name)
    before = generated(model, PROMPTS[:2], max_tokens=8)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments: 3 * original(*arguments))
        assert not both_ways(lambda: generated(model, PROMPTS[:2], max_tokens=8))
        assert generated(model, PROMPTS[:2], max_tokens=8) != before
    assert both_ways(lambda: generated(model, PROMPTS[:2], max_tokens=8))


@pytest.mark.parametrize(("owner", "name"), [(gpt2, "mlp"), (Run, "tap")])
def test_a_patch_in_mid_stream_holds_from_the_next_token(
    folder, both_ways, monkeypatch, owner, name
):
    model, original = gf.load(folder), getattr(owner, name)

    def streamed(patched_after):
        logprobs = []
        with monkeypatch.context() as patch:
            for piece in model.stream(PROMPTS[0], max_tokens=9, seed=1, ignore_eos=True):
                logprobs += piece.logprobs
                if len(logprobs) == patched_after:
                    patch.setattr(owner, name, lambda *arguments: 2 * original(*arguments))
        return logprobs

    assert both_ways(lambda: streamed(4))
    assert np.equal(streamed(4), streamed(None)).tolist() == [True] * 4 + [False] * 5


def test_swapped_code_is_not_replayed(folder, both_ways, monkeypatch):
    model = gf.load(folder)
    monkeypatch.setattr(gpt2.mlp, "__code__", (lambda x, w, run: x).__code__)
    assert not both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=4))


def test_a_family_from_elsewhere_is_not_replayed(tmp_path, both_ways, monkeypatch):
    own = SimpleNamespace(**vars(llama) | {"embed": lambda w, run: llama.embed(w, run)})
    monkeypatch.setitem(FAMILIES, "llama", own)
    model = gf.load(tiny.write(tmp_path, model_type="llama"))
    assert not both_ways(lambda: generated(model, PROMPTS[:1], max_tokens=4))


def test_an_unembedding_that_drops_rows_is_an_error(folder, monkeypatch):
    model, unembed = gf.load(folder), gpt2.unembed
    monkeypatch.setattr(gpt2, "unembed", lambda x, w, run: unembed(x, w, run)[-1:])
    with pytest.raises(gf.GlassformerError, match="must keep every row: it made 1 of 2"):
        generated(model, PROMPTS[:2])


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
