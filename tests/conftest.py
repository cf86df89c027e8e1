import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import glassformer as gf
from glassformer.backends import has_native

from . import tiny, tiny_masked, tiny_seq2seq

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

needs_native = pytest.mark.skipif(not has_native(), reason="the native backend was not built")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, files or fork")
BACKENDS = [
    pytest.param("native", marks=needs_native),
    "numpy",
    pytest.param("torch", marks=pytest.mark.torch),
]

load = cache(gf.load)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_of_packed_weights():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["GLASSFORMER_CACHE"] = folder
        yield


def pytest_addoption(parser):
    parser.addoption("--trust-replay", action="store_true", help="see backends/test_replay.py")


def pytest_sessionstart():
    if os.environ.get("GLASSFORMER_REQUIRE_NATIVE") and not has_native():
        pytest.exit("The native backend was not built.", returncode=1)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session", params=BACKENDS)
def model(request, folder):
    """The tiny model, on each backend."""
    return gf.load(folder, backend=request.param)


@pytest.fixture(scope="session", params=list(tiny.BASES))
def family_folder(request, tmp_path_factory):
    return tiny.write(
        tmp_path_factory.mktemp(request.param), tiny.TEMPLATE, model_type=request.param
    )


@pytest.fixture(scope="session", params=BACKENDS)
def any_model(request, family_folder):
    """A tiny model of each family, on each backend."""
    return gf.load(family_folder, backend=request.param)


@pytest.fixture(scope="session", params=list(tiny_seq2seq.CONFIGS))
def seq2seq_folder(request, tmp_path_factory):
    return tiny_seq2seq.write(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="session", params=BACKENDS)
def seq2seq(request, seq2seq_folder):
    """A tiny encoder-decoder of each family, on each backend."""
    return gf.load(seq2seq_folder, backend=request.param)


@pytest.fixture(scope="session", params=list(tiny_masked.CONFIGS))
def masked_folder(request, tmp_path_factory):
    return tiny_masked.write(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="session", params=BACKENDS)
def masked(request, masked_folder):
    """A tiny masked model of each family, on each backend."""
    return gf.load(masked_folder, backend=request.param)


@pytest.fixture(scope="session")
def gpt2():
    return load("gpt2", backend="native" if has_native() else "numpy")


@pytest.fixture(params=["cpu", "cuda", "mps"])
def device(request):
    import torch

    if not getattr(torch, request.param).is_available():
        pytest.skip(f"there is no {request.param} device")
    return request.param


@pytest.fixture(scope="session")
def data():
    """Finds a file of outside data, or skips the test."""

    def find(name):
        root = os.environ.get("GLASSFORMER_TEST_DATA")
        if not root:
            pytest.skip(f"needs {name}, in the folder that GLASSFORMER_TEST_DATA names")
        return Path(root, name)

    return find


def python(*arguments, stdin=b"", timeout=120, **environment):
    """Runs a new interpreter. The result's output is decoded."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        timeout=timeout,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )
    result.stdout = result.stdout.decode().replace(os.linesep, "\n")
    result.stderr = result.stderr.decode().replace(os.linesep, "\n")
    return result


def command(*arguments, **options):
    result = python("-m", "glassformer", *arguments, **options)
    assert "Traceback" not in result.stderr
    return result


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def wait_for_lines(path, count):
    for _ in range(6000):
        if path.exists() and path.read_bytes().count(b"\n") >= count:
            return
        time.sleep(0.01)
    raise TimeoutError(path)
