"""Changes and saves a model's weights, as the tensors of its checkpoint."""

import copy
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..checkpoints.folder import CONFIG, DESCRIBING_FILES, WEIGHT_FILES, read_settings
from ..checkpoints.tensors import save_tensors
from ..core.config import Config
from ..core.naming import named_weights
from ..core.trees import factors, leaves, load_leaves
from ..core.weights import Floats, FusedTensor, InMemory, LazyTensor, Tensors
from ..io.writing import new_folder
from ..models import FAMILIES, text_model_of
from ..models.family import Weights
from ..support.errors import InputError
from ..support.foreign import as_numpy
from .running.runner import Runner


@dataclass(frozen=True, eq=False)
class Checkpoint:
    folder: Path  # of the config and the tokenizer
    config: Config
    tensors: Mapping[str, LazyTensor]

    @staticmethod
    def of(folder: Path, config: Config, tensors: Tensors) -> "Checkpoint":
        """With those of the tensors that the family reads."""
        noting = _Noting(tensors)
        FAMILIES[config.family].read_weights(config, noting)
        return Checkpoint(folder, config, noting.found)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def get(self, name: str, *shape: int) -> LazyTensor:
        return self.tensors[name]

    def weights(self) -> Weights:
        return FAMILIES[self.config.family].read_weights(self.config, self)

    def changed(self, changes: Mapping[str, Floats]) -> "Checkpoint":
        """A copy with new values for names in `Model.weights`. Changing a tied table unties it."""
        base = self._untied() if changes.keys() & {"W_E", "W_U"} else self
        named = named_weights(base.weights())
        wholes: dict[LazyTensor, Floats] = {}
        for name, values in changes.items():
            stored, view = named[name]
            if stored not in wholes:
                wholes[stored] = np.ascontiguousarray(stored.read())
            part = view(wholes[stored])
            assert np.may_share_memory(part, wholes[stored])
            part[...] = values
        new = {part: v for stored, whole in wholes.items() for part, v in _parts(stored, whole)}
        tensors = {name: new.get(stored, stored) for name, stored in base.tensors.items()}
        return replace(base, tensors=tensors)

    def save(self, path: str | os.PathLike[str]) -> None:
        weights = self.weights()
        is_tied = factors(weights.unembed.weight)[0] is factors(weights.embed.weight)[0]
        with new_folder(path) as draft:
            # T5 reads that setting as whether to scale its output, so it must stay as it is.
            has_encoder = self.config.kind == "encoder-decoder"
            settings = {} if has_encoder else {"tie_word_embeddings": is_tied}
            copy_model_files(self.folder, draft, **settings)
            tensors = {name: stored.read() for name, stored in self.tensors.items()}
            save_tensors(draft / WEIGHT_FILES[0], tensors, {"format": "pt"})

    def _untied(self) -> "Checkpoint":
        weights = self.weights()
        if weights.unembed.weight is not weights.embed.weight:
            return self
        config = replace(cast("Any", self.config), tied=False)
        # The reader now asks for a second table, by a name that only it knows. That gets an alias.
        tensors = defaultdict(lambda: _Alias(weights.embed.weight), self.tensors)
        Checkpoint(self.folder, config, tensors).weights()
        return Checkpoint(self.folder, config, dict(tensors))


class _Noting:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors, self.found = tensors, dict[str, LazyTensor]()

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def get(self, name: str, *shape: int) -> LazyTensor:
        self.found[name] = self._tensors.get(name, *shape)
        return self.found[name]


class _Alias:
    """A tensor with another's values, which can be replaced without replacing that one."""

    def __init__(self, stored: LazyTensor) -> None:
        self.shape, self.saved_as, self.read = stored.shape, stored.saved_as, stored.read


def with_checkpoint(runner: Runner, checkpoint: Checkpoint) -> Runner:
    """Only the leaves whose tensors are new are read and packed."""
    weights = checkpoint.weights()
    pairs = list(zip(leaves(runner.weights), leaves(weights), strict=True))
    changed = [new for old, new in pairs if (old.weight, old.bias) != (new.weight, new.bias)]
    prepared = copy.copy(runner.ops).prepare(tuple(changed))
    loaded = {id(new): old.loaded for old, new in pairs}
    loaded |= {id(new): done.loaded for new, done in zip(changed, prepared, strict=True)}
    weights = load_leaves(lambda leaf: loaded[id(leaf)], weights)
    return Runner(checkpoint.config, runner.ops, weights, runner.attachments)


def checked_changes(changes: object, weights: Mapping[str, Floats]) -> dict[str, Floats]:
    if not isinstance(changes, Mapping):
        raise InputError(f"Give a dict of weights' names and arrays, not {changes!r:.60}.")
    checked = {}
    for name, given in changes.items():
        shape = weights[name].shape
        values = as_numpy(given)
        if values.dtype.kind not in "fiu" or values.shape != shape:
            raise InputError(
                f"{name} needs numbers of shape {list(shape)}, not {values.dtype} of shape "
                f"{list(values.shape)}. Change a copy of model.weights[{name!r}]."
            )
        with np.errstate(over="ignore"):
            checked[name] = values.astype(np.float32)
        if not np.isfinite(checked[name]).all():
            raise InputError(f"The new {name} holds a number that is not finite.")
    return checked


def copy_model_files(source: Path, target: Path, **settings: object) -> None:
    """Copies the tokenizer, and writes the text model's config with the dtype float32."""
    for name in DESCRIBING_FILES:
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)
    config = text_model_of(read_settings(source)).entries()
    config.pop("torch_dtype", None)
    text = json.dumps(config | {"dtype": "float32"} | settings, indent=2)
    (target / CONFIG).write_text(text + "\n", encoding="ascii")


def _parts(stored: LazyTensor, whole: Floats) -> list[tuple[LazyTensor, LazyTensor]]:
    """Each of the checkpoint's tensors that make up a weight, with its new values."""
    if not isinstance(stored, FusedTensor):
        return [(stored, InMemory(whole))]
    # To undo `arrange`, see what it adds to each number, and where it puts it.
    lengths = [part.shape[0] for part in stored.parts]
    stacked = np.empty((sum(lengths), *stored.parts[0].shape[1:]), np.float32)
    added = stored.arrange(np.zeros(stacked.shape, np.int8))
    places = stored.arrange(np.arange(stacked.size).reshape(stacked.shape)) - added
    stacked.reshape(-1)[places] = whole - added
    pieces = np.split(stacked, np.cumsum(lengths)[:-1])
    return list(zip(stored.parts, map(InMemory, pieces), strict=True))
