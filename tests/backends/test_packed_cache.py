import os
import shutil

import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import glassformer as gf
from glassformer.backends import packed_cache

from .. import tiny
from ..conftest import needs_native

pytestmark = needs_native


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(packed_cache, "SMALLEST", 0)
    monkeypatch.setattr(packed_cache, "_SPARE_DISK", 0)
    return tmp_path / "cache"


def logits(folder, precision="f32"):
    return gf.load(folder, precision=precision).logits(tiny.IDS)


@pytest.mark.parametrize("precision", ["f32", "f16", "int8"])
def test_a_second_load_packs_nothing(folder, cache, precision, monkeypatch):
    first = logits(folder, precision)
    monkeypatch.setattr("glassformer.backends.packing.pack_floats", None)
    assert_array_equal(logits(folder, precision), first)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[1000:],
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: data.replace(b'"version": 3', b'"version": 2'),
        lambda data: data[4096:8192] + data[:4096] + data[8192:],  # two pages swapped
        lambda data: bytes(b ^ 0x80 if i in (7, 15) else b for i, b in enumerate(data)),  # signs
    ],
)
def test_a_damaged_file_is_rebuilt(folder, cache, damage):
    expected = logits(folder)
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert_array_equal(logits(folder), expected)
    assert file.read_bytes() == whole


def test_changed_weights_are_noticed(tmp_path, cache, monkeypatch):
    file = tiny.write(tmp_path / "model") / "model.safetensors"
    logits(file.parent)
    before = file.stat()
    save_file({name: 2 * t for name, t in tiny.weights(tiny.BASE).items()}, file, {"format": "pt"})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    cached = logits(file.parent)
    monkeypatch.setenv("GLASSFORMER_CACHE", "off")
    assert_array_equal(cached, logits(file.parent))


def test_a_cache_that_cannot_be_written_is_done_without(folder, cache):
    cache.write_text("a file where the folder should be")
    assert logits(folder).shape == (80, tiny.VOCAB)


def test_entries_go_when_their_checkpoint_has(tmp_path, folder, cache):
    logits(tiny.write(tmp_path / "model"))
    (orphan,) = cache.iterdir()
    shutil.rmtree(tmp_path / "model")
    logits(folder)
    assert len(list(cache.iterdir())) == 1
    assert not orphan.exists()


def test_changed_weights_get_a_new_file_in_place_of_the_old(tmp_path, cache):
    """Windows could not replace the old one while a process has it mapped."""
    logits(tiny.write(tmp_path / "model"))
    (old,) = cache.iterdir()
    logits(tiny.write(tmp_path / "model", layer_norm_epsilon=0.1))
    (new,) = cache.iterdir()
    assert new != old
