"""An output never replaces an input, and a killed run leaves nothing for long."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import glassformer as gf
from glassformer.io.writing import replacing

from ..conftest import command, python
from ..sae_reference import FOLDER

TAP = ["--tap", "blocks.0.mlp.post"]
PAIRS = "good,bad\nin a,a in\n"


@pytest.fixture
def here(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder, "m")
    shutil.copytree(FOLDER / "standard", "sae")
    for name in ("c.txt", "p.svg"):
        (tmp_path / name).write_text("in the hall")
    (tmp_path / "pairs.csv").write_text(PAIRS)
    (tmp_path / "edit.svg").write_text("zero blocks.0.mlp_out")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["harvest", "c.txt", *TAP, "-o", "m/model.safetensors"],
        ["harvest", "c.txt", "--sae", "sae", "--no-sae-check", "-o", "sae/sae_weights.safetensors"],
        ["pairs", "pairs.csv", "-o", "m/config.json"],
        ["explain", "-f", "c.txt", "--html", "./c.txt"],
        ["why", "-f", "p.svg", "-o", "p.svg"],
        ["why", "in a", "--edit", "@edit.svg", "-o", "edit.svg"],
    ],
    ids=" ".join,
)
def test_no_command_replaces_what_it_reads(here, arguments):
    before = contents(here)
    result = command(*arguments, "-m", "m")
    assert (result.returncode, "never replaced" in result.stderr) == (1, True)
    assert contents(here) == before


@pytest.mark.parametrize(
    ("arguments", "name"), [(["harvest", *TAP], "c.txt"), (["pairs"], "pairs.csv")]
)
def test_nor_its_standard_input(here, arguments, name):
    before = contents(here)
    with (here / name).open("rb") as source:
        words = [sys.executable, "-m", "glassformer", *arguments, "-", "-m", "m", "-o", name]
        result = subprocess.run(words, stdin=source, capture_output=True, text=True)
    assert "also the input" in result.stderr
    assert contents(here) == before


def test_nor_does_the_library_under_another_name(here):
    model = gf.load("m")
    os.link("m/tokenizer.json", "linked.safetensors")
    with pytest.raises(gf.InputError, match="file of the model"):
        model.trace("a").save("linked.safetensors")
    gf.pairs_file(model, "pairs.csv", "scored.csv")
    gf.pairs_file(model, "scored.csv", "pairs.csv")  # which is an input no longer


def test_a_rerun_clears_what_a_killed_run_left(tmp_path):
    code = "import os, sys; from glassformer.io.writing import replacing\n"
    python(
        "-c",
        code + "with replacing(sys.argv[1]) as p: p.write_text('ha'); os._exit(9)",
        tmp_path / "a",
    )
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
    with replacing(tmp_path / "a") as draft:
        draft.write_text("whole")
        with (
            pytest.raises(gf.InputError, match="Another run is writing"),
            replacing(tmp_path / "a"),
        ):
            pass
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "whole")]


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no SIGHUP")
def test_a_closed_terminal_leaves_nothing(here):
    (here / "c.txt").write_text("in the hall " * 400_000)
    words = [sys.executable, "-m", "glassformer", "harvest", "c.txt", *TAP, "-m", "m", "-o", "out"]
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # in case the tests run under nohup
    with subprocess.Popen(words) as process:
        signal.signal(signal.SIGHUP, previous)
        while process.poll() is None and not list(here.glob(".*.partial/draft/out")):
            time.sleep(0.01)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, list(here.glob(".*"))) == (129, [])
