"""A model as it travels to a browser, in files that NumPy alone can read.

The folder has the high byte of each weight in a matrix, which is enough to run the model roughly.
One more file has the low bytes, which give float32's probabilities to about 0.01 points.
"""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.quantized import QuantizedOps, QuantizedTensor, quantized
from ..checkpoints.tensors import NoTensors
from ..core.trees import leaves, map_leaves, stored_tensors
from ..core.weights import InMemory, LazyTensor, Leaf, Linear
from ..models.family import Weights
from ..tokenizers.tokenizer import Tokenizer
from .loading import read_family, read_prompt_reader
from .model import Model
from .running.runner import Runner
from .weight_edits import copy_model_files

_WEIGHTS, _ABOUT = "weights.npz", "about.json"
_READ_BYTES = 2**22  # at once, as each read in a browser is a message to another process


def write_portable(model: Model, folder: Path, low_bytes: Path) -> None:
    checkpoint = model._checkpoint
    assert checkpoint is not None
    copy_model_files(checkpoint.folder, folder)
    about = {
        "name": model.name,
        "revision": model.revision,
        "bos": model._reader.bos,
        "tensors": list(checkpoint.tensors),
    }
    (folder / _ABOUT).write_text(json.dumps(about), "ascii")
    weights = checkpoint.weights()
    matrices = {leaf.weight for leaf in leaves(weights) if isinstance(leaf, Linear)}
    first: dict[str, Any] = {}
    second = []
    for name, tensor in _numbered(weights).items():
        values = tensor.read()
        if tensor in matrices:
            values = values.T
        elif tensor in (weights.embed.weight, weights.unembed.weight):
            mean, deviation = values.mean(0, np.float64), values.std(0, np.float64).clip(1e-6)
            first[f"{name}/statistics"] = statistics = np.array([mean, deviation], np.float32)
            values = (values - statistics[0]) / statistics[1]  # as for `PackedUnembedding`
        else:
            first[f"{name}/values"] = values
            continue
        fields, low = quantized(values)
        second.append(low.tobytes())
        first |= {f"{name}/{field}": array for field, array in fields.items()}
    np.savez(folder / _WEIGHTS, **first)
    low_bytes.write_bytes(b"".join(second))


class Portable:
    def __init__(self, folder: Path, tokenizer: Tokenizer | None = None) -> None:
        self._about = about = json.loads((folder / _ABOUT).read_bytes())
        family, config = read_family(folder)
        self._reader = replace(read_prompt_reader(folder, config, tokenizer), bos=about["bos"])
        outline = family.read_weights(config, NoTensors(about["tensors"]))
        with (folder / _WEIGHTS).open("rb", _READ_BYTES) as file, np.load(file) as arrays:
            fields = defaultdict[str, list[str]](list)
            for name, _, field in (key.partition("/") for key in arrays):
                fields[name].append(field)
            found = {
                tensor: _tensor(tensor.shape, {f: arrays[f"{name}/{f}"] for f in fields[name]})
                for name, tensor in _numbered(outline).items()
            }

        def filled(leaf: Leaf) -> Leaf:
            return replace(leaf, weight=found[leaf.weight], bias=leaf.bias and found[leaf.bias])

        self._weights = map_leaves(filled, outline)

    def add_low_bytes(self, piece: bytes, start: int = 0) -> None:
        """Adds a piece of that file in place. Its ends are multiples of 1,024.

        Models that were opened before must then be dropped, with all that they have cached.
        """
        for tensor in _numbered(self._weights).values():
            if isinstance(tensor, QuantizedTensor):
                size = tensor.panels["values"].size
                if own := piece[max(0, -start) : max(0, size - start)]:
                    tensor.add_low_bytes(own, max(0, start))
                start -= size

    def open(self) -> Model:
        ops = QuantizedOps()
        runner = Runner(self._reader.config, ops, ops.prepare(self._weights))
        return Model(self._about["name"], self._about["revision"], runner, self._reader)


def _numbered(weights: Weights) -> dict[str, LazyTensor]:
    """A tied table counts once."""
    return {str(n): tensor for n, tensor in enumerate(dict.fromkeys(stored_tensors(weights)))}


def _tensor(shape: tuple[int, ...], fields: dict[str, Any]) -> LazyTensor:
    return InMemory(**fields) if "values" in fields else QuantizedTensor.of(shape, **fields)
