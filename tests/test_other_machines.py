"""Windows, macOS and GPUs, as far as their differences can be played out here."""

import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from click.testing import CliRunner

from glassformer import cli
from glassformer.backends import open_backend
from glassformer.cli import inputs
from glassformer.support import machine

from .tiny import noise

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))


def test_windows_builds_with_clang():
    overrides = PROJECT["tool"]["scikit-build"]["overrides"]
    (windows,) = (entry for entry in overrides if entry["if"] == {"platform-system": "win32"})
    assert windows["cmake"]["args"] == ["-TClangCL"]


def test_the_oldest_tokenizers_can_go_with_the_hubs_client():
    (requirement,) = (r for r in PROJECT["project"]["dependencies"] if r.startswith("tokenizers"))
    oldest = requirement.removeprefix("tokenizers>=").partition(",")[0]
    assert tuple(map(int, oldest.split("."))) >= (0, 22, 1)  # earlier ones need huggingface_hub<1


def test_windows_expands_files_and_not_prompts(monkeypatch, tmp_path):
    given = {}
    monkeypatch.setattr(cli, "glassformer", lambda **options: given.update(options))
    for name in ("signal", "sys", "warnings"):
        monkeypatch.setattr(cli, name, Mock())
    cli.main()
    assert given["windows_expand_args"] is False
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").touch()
    monkeypatch.setattr(inputs, "sys", SimpleNamespace(platform="win32", stdout=None))
    assert inputs.input_files(None, None, ["*.txt", "b.txt"]) == ["a.txt", "b.txt"]


def levels(*listed):
    lines = ["hw.ncpu: 12"]
    for level, (name, cores) in enumerate(listed):
        lines += [f"hw.perflevel{level}.physicalcpu{end}: {cores}" for end in ("", "_max")]
        lines += [f"hw.perflevel{level}.name: {name}"] if name else []
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("platform", "facts", "cores"),
    [
        ("win32", range(12), 6),
        ("win32", [0, 1, 2, 3], 2),
        ("win32", [0, 2, 4], 3),
        ("darwin", levels(), 6),
        ("darwin", levels((None, 8), (None, 2)), 8),
        ("darwin", levels(("Performance", 4), ("Efficiency", 6)), 4),
        ("darwin", levels(("Super", 6), ("Performance", 12)), 18),
    ],
)
def test_cores_and_memory(monkeypatch, tmp_path, platform, facts, cores):
    monkeypatch.setattr(psutil, "Process", lambda: SimpleNamespace(cpu_affinity=lambda: facts))
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(machine, "_fast_cores", machine._fast_cores.__wrapped__)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 12 if logical else 6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=123))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=facts))
    assert (machine.usable_cores(tmp_path), machine.available_memory(tmp_path)) == (cores, 123)


def test_a_full_gpu_ends_without_a_traceback(monkeypatch):
    def load(**_):
        raise RuntimeError(
            "CUDA out of memory. Tried to allocate 2.00 GiB"
        )  # torch's is a subclass

    monkeypatch.setattr("glassformer.cli.next.load", load)
    result = CliRunner().invoke(cli.glassformer, ["next", "a"])
    assert (result.exit_code, "not enough memory" in result.stderr) == (1, True)


@pytest.mark.torch
def test_a_gpu_gets_whole_heads_and_reports_its_own_memory(monkeypatch):
    import torch

    from glassformer.core.ops import AttentionRule

    ops, calls = open_backend("torch"), []
    q, k = ops.array(noise("q", 5, 6, 8)), ops.array(noise("k", 5, 2, 8))
    expected, original = (
        ops._mix(1, AttentionRule(1), q, k, k),
        torch.nn.functional.scaled_dot_product_attention,
    )
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *given, **options: (
            calls.append(options["enable_gqa"]) or original(*given, **options)
        ),
    )
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (123, 456))
    ops.device = "cuda:1"
    assert ops._mix(1, AttentionRule(1), q, k, k).allclose(expected, atol=1e-6)
    assert (calls, ops.free_memory()) == ([False], 123)


@pytest.mark.torch
def test_dask_workers_are_told_the_device(folder, monkeypatch):
    import distributed

    import glassformer as gf
    from glassformer.scoring.perplexity import cluster

    model, given = gf.load(folder, backend="torch"), {}
    worker = SimpleNamespace(state=SimpleNamespace(nthreads=1))
    monkeypatch.setattr(distributed, "get_worker", lambda: worker)
    monkeypatch.setattr(cluster, "load", lambda _, **options: given.update(options) or model)
    model._runner.ops.device = "cuda:1"
    cluster._model.__wrapped__(*cluster._recipe(model))
    assert given["device"] == "cuda"


@pytest.mark.torch
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_training_maps_no_file_that_it_must_replace(tmp_path):
    import glassformer as gf

    def report(_):
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()

    (tmp_path / "text.txt").write_text("in the hall " * 99)
    gf.train(tmp_path / "text.txt", tmp_path / "out", steps=1, d_model=8, report=report)
