import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import glassformer as gf
from glassformer.backends import has_native

from .. import tiny
from ..conftest import needs_native, python

WEIGHTS = tiny.weights(tiny.BASE)


def load(folder):
    return gf.load(folder, backend="native" if has_native() else "numpy")


def with_weights(folder, tensors):
    save_file(tensors, tiny.write(folder) / "model.safetensors")
    return folder


def assert_same(first, second):
    assert_array_equal(load(first).logits(tiny.IDS), load(second).logits(tiny.IDS))


def shard(folder):
    (tiny.write(folder) / "model.safetensors").unlink()
    files = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(WEIGHTS)}
    for file in set(files.values()):
        save_file({name: t for name, t in WEIGHTS.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def test_keys_without_a_prefix_and_mask_buffers(tmp_path, folder):
    tensors = {name.removeprefix("transformer."): tensor for name, tensor in WEIGHTS.items()}
    tensors["h.0.attn.bias"] = np.tri(80, dtype=bool)[None, None]
    tensors["h.0.attn.masked_bias"] = np.array(-1e4, np.float32)
    assert_same(with_weights(tmp_path, tensors), folder)


def test_tied_weights_saved_as_the_head(tmp_path, folder):
    tensors = {name.replace("transformer.wte", "lm_head"): t for name, t in WEIGHTS.items()}
    assert_same(with_weights(tmp_path, tensors), folder)


def test_shards(tmp_path, folder):
    assert_same(shard(tmp_path), folder)
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(gf.CheckpointError, match=r"part-1\.safetensors is missing"):
        load(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../b"}}')
    with pytest.raises(gf.CheckpointError, match="its own folder"):
        load(tmp_path)


def test_f16(tmp_path):
    halves = {name: tensor.astype(np.float16) for name, tensor in WEIGHTS.items()}
    widened = {name: tensor.astype(np.float32) for name, tensor in halves.items()}
    assert_same(with_weights(tmp_path / "a", halves), with_weights(tmp_path / "b", widened))


def test_bf16_in_a_misaligned_file(tmp_path):
    bits = {name: tensor.view(np.uint32) >> 16 for name, tensor in WEIGHTS.items()}
    file = with_weights(tmp_path / "a", {n: b.astype(np.uint16) for n, b in bits.items()})
    data = (file := file / "model.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = data[8 : 8 + size].replace(b'"U16"', b'"BF16"')
    header += b" " * (len(header) % 2 == 0)
    file.write_bytes(len(header).to_bytes(8, "little") + header + data[8 + size :])
    widened = {name: (b << 16).view(np.float32) for name, b in bits.items()}
    assert_same(tmp_path / "a", with_weights(tmp_path / "b", widened))


def test_vocab_and_merges_as_windows_saves_them(tmp_path, folder):
    (tiny.write(tmp_path) / "tokenizer.json").unlink()
    tiny.tokenizer().model.save(str(tmp_path))
    for name in ("vocab.json", "merges.txt", "config.json"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    text = "all in the 🦙<|endoftext|>"
    for special in (False, True):
        expected = load(folder).tokenizer.tokens(text, special=special)
        assert load(tmp_path).tokenizer.tokens(text, special=special) == expected


def test_end_of_text_ids_come_from_the_checkpoint(tmp_path):
    model = load(tiny.write(tmp_path, eos_token_id=list(range(tiny.VOCAB))))
    assert model.generate("a").finish_cause == "end_of_text"
    assert model.score("").ids == [tiny.END]
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": {tiny.END}}}')
    assert load(tmp_path).generate("a", logit_bias={tiny.END: -100}).finish_cause == "max_tokens"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "model_type 'mamba' is not supported"),
        ({"activation_function": "mish"}, "activation_function 'mish' is not supported"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"n_head": 5}, "does not divide into 5 heads"),
        ({"n_layer": "3"}, "n_layer must be a whole number"),
        ({"n_layer": 4}, r"lacks the tensor transformer\.h\.3\."),
        ({"n_inner": 9}, r"mlp\.c_fc\.weight has the shape \[36, 144\].*\[36, 9\]"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"eos_token_id": "x"}, "eos_token_id must be"),
    ],
    ids=str,
)
def test_configs_that_cannot_be_honoured(tmp_path, changes, message):
    (tiny.write(tmp_path) / "config.json").write_text(json.dumps(tiny.BASE | changes))
    with pytest.raises(gf.CheckpointError, match=message):
        load(tmp_path)


def test_a_block_that_the_config_leaves_out_is_refused(tmp_path):
    (tiny.write(tmp_path) / "config.json").write_text(json.dumps(tiny.BASE | {"n_layer": 2}))
    with pytest.raises(gf.CheckpointError, match=r"transformer\.h\.2\..*does not use"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("keep", [0, 0.01, 0.9, None])
def test_cut_off_and_missing_files_are_named(tmp_path, name, keep):
    file = tiny.write(tmp_path) / name
    if keep is None:
        file.unlink()
    else:
        os.truncate(file, int(file.stat().st_size * keep))
    with pytest.raises(gf.CheckpointError, match=name):
        load(tmp_path)


def test_names_that_are_no_model(folder):
    with pytest.raises(gf.CheckpointError, match="Give the folder"):
        load(folder / "config.json")
    for name in ("./nowhere", "", "a b", "x" * 5000, folder / "nowhere"):
        with pytest.raises(gf.CheckpointError, match="neither a folder nor"):
            load(name)


def test_only_the_needed_files_are_downloaded(tmp_path, monkeypatch):
    import huggingface_hub

    files = [*(path.name for path in shard(tmp_path).iterdir()), "pytorch_model.bin", "tf_model.h5"]
    fetched = []
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: files)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, f, **__: fetched.append(f) or tmp_path / f
    )
    gf.load_tokenizer("example/uncached")
    assert fetched == ["tokenizer.json"]
    load("example/uncached")
    assert set(fetched) == set(files[:-2])


@pytest.mark.usefixtures("gpt2")
@pytest.mark.slow
def test_a_cached_model_needs_no_network_and_no_torch():
    script = """
import sys
sys.addaudithook(lambda event, _: print(event) if event.startswith("socket.") else None)
import glassformer as gf
print(gf.load("gpt2").next("a").probs.shape, {"torch", "transformers"} & set(sys.modules))
"""
    assert python("-c", script).stdout == "(50257,) set()\n"


def test_an_uncached_model_without_a_network(tmp_path):
    result = python("-m", "glassformer", "next", "a", HF_HUB_OFFLINE=1, HF_HUB_CACHE=tmp_path)
    assert result.returncode == 1
    assert (
        "'gpt2' is not a folder, is not in the cache, and could not be downloaded" in result.stderr
    )


def test_without_the_kernels_it_says_so_once(folder):
    script = """
import sys, warnings
warnings.simplefilter("always")
sys.modules["glassformer.backends._kernels"] = None
import glassformer as gf
print(gf.load(sys.argv[1]).backend, gf.load(sys.argv[1]).backend)
gf.load(sys.argv[1], precision="int8")
"""
    result = python("-c", script, folder)
    assert result.stdout == "numpy numpy\n"
    assert result.stderr.count("runs on NumPy") == 1
    assert "has only the numpy backend, at f32" in result.stderr


@needs_native
def test_bad_backend_settings(folder, monkeypatch):
    for settings in ({"precision": "int4"}, {"backend": "cuda"}, {"threads": 0}):
        with pytest.raises(gf.InputError, match=f"{next(iter(settings))} must be"):
            gf.load(folder, **settings)
    monkeypatch.setenv("GLASSFORMER_ISA", "mmx")
    with pytest.raises(gf.InputError, match=r"'mmx'.*baseline"):
        gf.load(folder)
