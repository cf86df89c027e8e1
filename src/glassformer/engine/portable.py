"""A model as it travels to a browser: its matrices in 8 bits, in a folder that NumPy alone can read."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.ops import Ops
from ..core.trees import leaves
from ..core.weights import Floats, FusedTensor, InMemory, LazyTensor, Leaf, Linear, QuantizedTensor
from ..models.family import Weights
from ..tokenizers.tokenizer import Tokenizer
from .loading import read_family, read_prompt_reader
from .model import Model
from .running.runner import Runner
from .weight_edits import Checkpoint, copy_model_files

_WEIGHTS, _ABOUT = "weights.npz", "about.json"
_GROUP = 64  # inputs that share a scale, as in the kernels


def write_portable(model: Model, folder: Path) -> None:
    checkpoint = model._checkpoint
    assert checkpoint is not None
    copy_model_files(checkpoint.folder, folder)
    about = {"name": model.name, "revision": model.revision, "bos": model._reader.bos}
    (folder / _ABOUT).write_text(json.dumps(about), "ascii")
    names = {stored: name for name, stored in checkpoint.tensors.items()}
    arrays: dict[str, Any] = {}
    weights = checkpoint.weights()
    for leaf in leaves(weights):
        for tensor in (*_tensors(leaf.weight), *_tensors(leaf.bias)):
            if tensor in names:  # and not seen before, as a tied table is
                name, fields = names.pop(tensor), _fields(tensor, leaf, weights)
                arrays |= {f"{name}/{field}": value for field, value in fields.items()}
    np.savez(folder / _WEIGHTS, **arrays)


def open_portable(
    folder: Path,
    ops: Ops,
    tokenizer: Tokenizer | None = None,
    free: Callable[[str], object] = lambda _: None,
) -> Model:
    """`free` is told the name of the weights' file once that is read, before they are packed."""
    found = defaultdict[str, dict[str, Any]](dict)
    with np.load(folder / _WEIGHTS) as arrays:
        for key, value in arrays.items():
            name, _, field = key.rpartition("/")
            found[name][field] = tuple(value.tolist()) if field == "shape" else value
    free(_WEIGHTS)
    tensors: dict[str, LazyTensor] = {
        name: QuantizedTensor(**fields) if "scales" in fields else InMemory(**fields)
        for name, fields in found.items()
    }
    about = json.loads((folder / _ABOUT).read_bytes())
    _, config = read_family(folder)
    checkpoint = Checkpoint(folder, config, tensors)
    runner = Runner(config, ops, ops.prepare(checkpoint.weights()))
    reader = replace(read_prompt_reader(folder, config, tokenizer), bos=about["bos"])
    return Model(about["name"], about["revision"], runner, reader, checkpoint)


def is_portable(model: Model) -> bool:
    tensors = model._checkpoint.tensors.values() if model._checkpoint else ()
    return any(isinstance(tensor, QuantizedTensor) for tensor in tensors)


def _tensors(stored: LazyTensor | None) -> Iterator[LazyTensor]:
    if stored:
        yield from stored.parts if isinstance(stored, FusedTensor) else [stored]


def _fields(tensor: LazyTensor, leaf: Leaf, weights: Weights) -> dict[str, Any]:
    """A `QuantizedTensor`'s, for a layer's matrix or a table of tokens, and else an `InMemory`'s."""
    values = tensor.read()
    if tensor in (weights.embed.weight, weights.unembed.weight):
        mean, deviation = values.mean(0, np.float64), values.std(0, np.float64).clip(1e-6)
        statistics = np.array([mean, deviation], np.float32)
        standardized = (values - statistics[0]) / statistics[1]
        return {"shape": values.shape, "statistics": statistics, **_rounded(standardized)}
    if isinstance(leaf, Linear) and values.ndim == 2:
        is_transposed = tensor is leaf.weight
        rounded = _rounded(values.T if is_transposed else values)
        return {"shape": values.shape, "is_transposed": is_transposed, **rounded}
    return {"values": values}


def _rounded(rows: Floats) -> dict[str, Any]:
    groups = np.pad(rows, [(0, 0), (0, -rows.shape[1] % _GROUP)]).reshape(len(rows), -1, _GROUP)
    scales = np.abs(groups).max(-1, keepdims=True).clip(1e-15) / 127
    return {"values": np.rint(groups / scales).astype(np.int8, order="C"), "scales": scales}
