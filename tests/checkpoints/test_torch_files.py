"""pytorch_model.bin is read without torch, and a damaged or hostile one is refused."""

import json
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import glassformer as gf
from glassformer.checkpoints.tensors import open_tensor_file
from glassformer.engine.model import runner_of

from .. import tiny, tiny_seq2seq
from ..conftest import python

RECORDED = Path(__file__).parents[1] / "recorded"
FORMATS = {"zip": True, "older": False}
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
VIEWS = {"whole": GRID, "transposed": GRID.T, "part": GRID[1:, 1::2], "half": GRID, "bfloat": GRID}


def record():
    """Writes the two files in recorded/. It needs torch."""
    import torch

    grid = torch.nn.Parameter(torch.tensor(GRID))
    state = torch.nn.Module().state_dict()
    state |= {"whole": grid, "transposed": grid.data.T, "part": grid.data[1:, 1::2]}
    state |= {"half": grid.data.half(), "bfloat": grid.data.bfloat16(), "tied": grid.data}
    state |= {"ids": torch.arange(3).expand(5, 3), "step": 7}
    for name, is_zip in FORMATS.items():
        torch.save(state, RECORDED / f"torch-{name}.bin", _use_new_zipfile_serialization=is_zip)


@pytest.mark.parametrize("kind", FORMATS)
def test_views_of_shared_storage_and_16_bits(kind):
    tensors = dict(open_tensor_file(RECORDED / f"torch-{kind}.bin").items())
    for name, values in VIEWS.items():
        assert_array_equal(tensors[name].read(), values, strict=True)
        assert_array_equal(tensors[name].read(1, 3), values[1:3], strict=True)
    assert tensors["tied"] is tensors["whole"]
    assert (tensors["half"].saved_as, tensors["bfloat"].saved_as) == ("f16", "bf16")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [2, 4])
def test_another_name_is_refused_and_not_called(tmp_path, protocol):
    (tiny.write(tmp_path) / "model.safetensors").unlink()
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(tmp_path / "sprung"), protocol))
    with pytest.raises(gf.CheckpointError, match=r"holds \w+\.mkdir.*not safe"):
        gf.load(tmp_path)
    assert not (tmp_path / "sprung").exists()


BOMBS = [
    b"\x80\x02Nr\xff\xff\xff\x7f.",  # a slot far into the memo
    b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".",  # a terabyte of bytes
    b"\x80\x02}N" + b"\x85" * 1_000_000 + b"Ns.",  # a key that is nested too deeply to hash
    b"\x80\x02}N" + b"2\x86" * 80 + b"Ns.",  # a key with 2^80 leaves
    b"\x80\x02}N\x85" + b"q\x00h\x00\x86" * 80 + b"Ns.",  # and likewise, through the memo
]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_gets_a_clear_error_in_little_time_and_memory(tmp_path, kind):
    whole, random = (RECORDED / f"torch-{kind}.bin").read_bytes(), np.random.default_rng(0)
    damaged = [whole[:length] for length in range(0, len(whole), 37)]
    for _ in range(400):
        data = np.frombuffer(whole, np.uint8).copy()
        data[random.integers(len(data), size=2)] = random.choice([0, 255, *random.bytes(2)], 2)
        damaged.append(data.tobytes())
    path, refused = tmp_path / "weights.bin", []
    tracemalloc.start()
    for data in [*damaged, *BOMBS]:
        path.write_bytes(data)
        try:
            for name, tensor in open_tensor_file(path).items():
                if name in VIEWS:
                    tensor.read()
        except gf.CheckpointError:
            refused.append(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert set(refused) >= {*BOMBS, *(data for data in damaged if len(data) < len(whole))}
    assert peak < 30e6


def save_with_torch(source, target, is_zip, shards=1):
    import torch

    target.mkdir()
    for path in source.iterdir():
        if path.suffix != ".safetensors":
            (target / path.name).write_bytes(path.read_bytes())
    tensors = {n: torch.from_numpy(v) for n, v in load_file(source / "model.safetensors").items()}
    files = {name: f"{index % shards}.bin" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        own = {name: tensors[name] for name in tensors if files[name] == file}
        path = target / (file if shards > 1 else "pytorch_model.bin")
        torch.save(own, path, _use_new_zipfile_serialization=is_zip)
    if shards > 1:
        (target / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    return target


WITHOUT_TORCH = """
import hashlib, re, sys
sys.modules["torch"] = None
import glassformer as gf
model = gf.load(sys.argv[1])
logits = model.logits([5, 9, 7] if model.config.kind == "decoder-only" else gf.Seq2Seq([5, 9, 7]))
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(hashlib.sha256(logits.tobytes()).hexdigest(), peak)
"""


@pytest.mark.oracle
@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux")  # noqa: PTH110
@pytest.mark.parametrize("name", ["gpt2", "marian"])
def test_what_torch_saved_gives_the_same_bits_in_as_little_memory(tmp_path, gpt2, name):
    source = gpt2._checkpoint.folder
    if name == "marian":
        (tmp_path / name).mkdir()
        source = tiny_seq2seq.write(tmp_path / name, name)

    def run(folder):
        result = python("-c", WITHOUT_TORCH, folder, GLASSFORMER_CACHE="off")
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    bits, peak = run(source)
    for index, (is_zip, shards) in enumerate([(True, 1), (False, 1), (True, 3)]):
        own_bits, own_peak = run(save_with_torch(source, tmp_path / str(index), is_zip, shards))
        print(
            f"{name}, zip {is_zip}, {shards} files: {int(own_peak) / int(peak):.3f} of the memory"
        )
        assert own_bits == bits
        assert int(own_peak) < 1.2 * int(peak)


@pytest.mark.oracle
def test_a_tied_table_stays_tied(tmp_path):
    import torch

    from .. import reference

    state = reference.load(tiny.write(tmp_path)).state_dict()
    (tmp_path / "model.safetensors").unlink()
    torch.save(state, tmp_path / "pytorch_model.bin")
    assert "lm_head.weight" in state
    assert runner_of(gf.load(tmp_path)).architecture.is_tied
