"""Several models at once: a run's snapshots, long tables, and curves."""

import csv
import gc
import io
import json
import weakref

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import glassformer as gf
from glassformer.cli import glassformer, scoring
from glassformer.scoring.curves import Curves
from glassformer.scoring.results import Accuracy

from .. import tiny, tiny_masked
from ..conftest import command

STEPS = list(range(0, 200, 10))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "copier"
    for step in STEPS:
        tiny.write(folder / f"step-{step}", layer_norm_epsilon=0.01 * (1 + step))
    (folder / "pairs.csv").write_text("good,bad\nthe cat,the tac\nall in,all ni\n")
    (folder / "lines.txt").write_text("the cat\nall in the hall\n")
    tiny.write_suite(folder / "suite.json")
    return folder


def table(text, separator=","):
    return list(csv.DictReader(io.StringIO(text), delimiter=separator))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "column"),
    [
        ("surprisal", "lines.txt", "surprisal"),
        ("pairs", "pairs.csv", "difference"),
        ("suite", "suite.json", "surprisal"),
        ("perplexity", "lines.txt", "logprob"),
    ],
)
def test_a_long_table_has_each_snapshots_own_values_and_one_model_is_in_memory(
    run, tmp_path, monkeypatch, name, file, column
):
    loaded = []

    def load(*arguments, **options):
        assert not any(weights() for weights in loaded)
        model = gf.load(*arguments, **options)
        loaded.append(weakref.ref(model._runner.weights))
        return model

    def rows(*flags):
        arguments = [name, str(run / file), "-o", str(tmp_path / "out.csv"), *flags]
        result = CliRunner().invoke(glassformer, arguments)
        assert result.exit_code == 0, result.output or result.exception
        return table((tmp_path / "out.csv").read_text())

    alone = rows("-m", str(run / "step-30"))
    monkeypatch.setattr(scoring, "load", load)
    gc.disable()
    try:
        long = rows("-m", str(run), "--snapshots", "--long")
    finally:
        gc.enable()
    assert len(loaded) >= len(STEPS)
    assert {(row["model"], int(row["step"])) for row in long} == {("copier", n) for n in STEPS}
    assert [row[column] for row in long if row["step"] == "30"] == [row[column] for row in alone]
    assert len({row[column] for row in long}) >= len(STEPS)
    assert len(json.loads((tmp_path / "out.csv.meta.json").read_text())["models"]) == len(STEPS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "out.csv.meta.json"]


def test_a_model_with_no_step_has_none_in_a_long_table(run, folder):
    models = {"plain": gf.load(folder), "pythia_70m_step512": gf.load(f"{run}@step-10")}
    gf.surprisal_file(models, run / "lines.txt", out := io.StringIO(), long=True, per="text")
    rows = table(out.getvalue(), "\t")
    assert [(row["model"], row["step"]) for row in rows] == [
        ("plain", "NA"),
        ("pythia_70m", "512"),
    ] * 2


def test_a_long_table_never_mixes_surprisal_with_pseudo_log_likelihood(run, folder, tmp_path):
    models = [gf.load(folder), gf.load(tiny_masked.write(tmp_path, "bert"))]
    (tmp_path / "lines.txt").write_text("the cat\n")
    with pytest.raises(gf.InputError, match="pseudo-log-likelihood in one column"):
        gf.surprisal_file(models, tmp_path / "lines.txt", tmp_path / "out.csv", long=True)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "file"), [("pairs", "pairs.csv"), ("suite", "suite.json")])
def test_accuracy_is_drawn_against_step(run, folder, tmp_path, name, file):
    pytest.importorskip("matplotlib")
    figure, flags = tmp_path / "curve.svg", ["-m", f"{run}@step-0", "-m", f"{run}@step-50"]
    refused = command(name, run / file, *flags, "-m", folder, "--plot", figure)
    assert ("names no step" in refused.stderr, refused.stdout) == (True, "")
    assert command(name, run / file, *flags, "--plot", figure).returncode == 0
    assert "Accuracy of copier" in figure.read_text("utf-8")


def test_equal_curves_are_drawn_apart_but_at_their_steps():
    pytest.importorskip("matplotlib")
    results = [Accuracy(f"run_step{n}", (kind,), 10, 7) for n in (0, 100) for kind in "ab"]
    (axes,) = Curves(results).plot().axes
    first, second = (
        (line.get_transform() - axes.transData).transform(line.get_xydata())[-1, 0]
        for line in axes.lines[:2]
    )
    assert 99 < first < 100 < second < 101


def test_a_missing_snapshot_is_named(run, folder):
    with pytest.raises(gf.CheckpointError, match=r"no snapshot step-5\. It has step-0, step-10"):
        gf.load(f"{run}@step-5")
    with pytest.raises(gf.CheckpointError, match=r"Name it .*@step-10"):
        gf.load(run, revision="step-10")
    assert "no step-N" in command("surprisal", "a cat", "-m", folder, "--snapshots").stderr


def test_several_taps_come_from_one_pass(model):
    texts, taps = ["the cat sat", "all in"], ["blocks.1.mlp.post", "blocks.*.attn.z"]
    found = gf.word_vectors(model, texts, taps)
    assert len(found) == 4
    for name, vectors in found.items():
        for own, alone in zip(vectors, gf.word_vectors(model, texts, name), strict=True):
            assert_array_equal(own, alone)


def test_a_tuned_lens_from_a_file_is_added_to_the_stream(folder, tmp_path):
    maps = [(tiny.noise(f"W{n}", 36, 36, spread=0.1), tiny.noise(f"b{n}", 36)) for n in range(3)]
    tensors = {
        f"{n}.{name}": x
        for n, own in enumerate(maps)
        for name, x in zip(("weight", "bias"), own, strict=True)
    }
    save_file(tensors, path := tmp_path / "lens.safetensors")
    result = command(
        "surprisal", "the cat", "-m", folder, "--layers", "1", "--translators", path, "--json"
    )
    translators = [lambda x, w=w, b=b: x + x @ w.T + b for w, b in maps]
    expected = gf.surprisal(gf.load(folder), "the cat", layers=[1], translators=translators)
    shown = [json.loads(line)["surprisal_layer_1"] for line in result.stdout.splitlines()]
    assert np.allclose(shown, [word.surprisal for word in expected.layers[1].words], atol=1e-4)
