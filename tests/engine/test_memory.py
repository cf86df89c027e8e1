"""Memory follows the job. The NumPy backend's is what tracemalloc can see."""

import tracemalloc
from contextlib import contextmanager

import pytest

import glassformer as gf
from glassformer.engine.running.memory import bytes_needed
from glassformer.scoring.predictors.windows import Sliding
from glassformer.support import machine

from .. import tiny

PATTERN = "blocks.1.attn.pattern"


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    tiny.write(folder, model_type="llama", max_position_embeddings=131_072, num_hidden_layers=2)
    return gf.load(folder, backend="numpy")


@contextmanager
def measured():
    """Fills in the bytes that are still held at the end, and the peak."""
    use = {}
    tracemalloc.start()
    try:
        yield use
        use["held"], use["peak"] = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_samples_far_apart_do_not_keep_their_caches(folder):
    model = gf.load(folder, backend="numpy")
    prompts = [[i, *tiny.IDS[:60]] for i in range(200)]
    with measured() as use:
        completions = model.generate_many(prompts * 2, batch_size=4, max_tokens=2, seed=1)
    assert use["peak"] < 200 * 62 * gf.parameters(model).cache_bytes_per_token / 2
    alone = model.generate_many([prompts[7]] * 2, max_tokens=2, seed=1)[1]
    assert completions[207].ids == alone.ids
    assert completions[207].logprobs == pytest.approx(alone.logprobs, abs=1e-5)  # BLAS may vary


def test_the_default_window_is_bounded(roomy):
    assert Sliding.checked(roomy.config, None, None) == Sliding(8192, 4096)
    assert Sliding.checked(roomy.config, 131_072, None).window == 131_072


@pytest.mark.parametrize(
    "edits", [[], [gf.Scale(PATTERN, 2, head=0)], [gf.Apply(PATTERN, abs)]], ids=repr
)
def test_a_pattern_takes_no_more_than_is_counted(roomy, edits):
    taps = [roomy.taps[PATTERN]]
    applied = taps if any(isinstance(edit, gf.Apply) for edit in edits) else []
    with measured() as use:
        roomy.trace(tiny.IDS * 20, PATTERN, edits=edits)
    assert use["peak"] < bytes_needed(roomy.config, taps, [1600], applied)


def test_a_function_of_a_pattern_that_cannot_fit_is_refused(roomy, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 1e9)
    with pytest.raises(gf.InputError, match="This Apply would take"):
        roomy.next(tiny.IDS * 100, edits=[gf.Apply(PATTERN, abs)])


def test_a_trace_keeps_only_what_it_records(tmp_path):
    model = gf.load(tiny.write(tmp_path, n_embd=300, n_layer=1), backend="numpy")
    model.trace(tiny.IDS)
    with measured() as use:
        traces = model.trace_many([tiny.IDS] * 20, "ln_final.scale")
    assert use["held"] < len(traces) * 80 * 300 * 4 / 5


LONG = [[first, *tiny.IDS * 2] for first in (1, 2)]
JOBS = {
    "trace": lambda model: model.trace_many(LONG * 8),
    "gradients": lambda model: gf.lens.gradients(model, LONG[0], answers=5),
    "edges": lambda model: gf.lens.edges(model, *LONG, (5, 9), 2),
    "patch": lambda model: gf.lens.patch(model, LONG * 4, LONG[::-1] * 4, (5, 9), "mlp.post"),
    "attribution": lambda model: gf.lens.attribution_patch(model, LONG, LONG[::-1], (5, 9)),
    "means": lambda model: gf.lens.means(model, LONG * 4, "*"),
}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    sizes = {"n_embd": 192, "n_head": 6, "n_layer": 4, "n_positions": 256}
    return gf.load(tiny.write(tmp_path_factory.mktemp("wide"), **sizes), backend="numpy")


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_each_estimate_is_near_the_measured_peak_and_not_under_it(wide, job, monkeypatch):
    monkeypatch.setattr("glassformer.engine.running.memory._ALWAYS_FITS", 0)
    with measured() as use:
        job(wide)
    monkeypatch.setattr(machine, "available_memory", lambda: use["peak"] / 0.9)
    with pytest.raises(gf.InputError, match="would take"):
        job(wide)
    monkeypatch.setattr(machine, "available_memory", lambda: 4 * use["peak"])
    job(wide)
