"""A trace's fields as a safetensors file: a tensor for each tap, and JSON in the metadata."""

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...checkpoints.tensors import save_tensors, saved_result
from ...core.config import Config
from ...core.edits import SELECTORS, Apply, Edit, Replace, WithValue
from ...core.weights import Floats
from ...support.errors import InputError

VERSION = 3  # 2 adds _SELECTED, and 3 _SOURCE. A trace is written as the lowest that holds it
_KEY = "glassformer.trace"
_DESCRIBED = ("model", "revision", "precision", "prompt", "ids", "tokens")
_SELECTED = ("positions", "key_positions")
_SOURCE = ("source_ids", "source_tokens")
# The format's own list, so that a new field of Config changes no file.
_CONFIG = ("family", "n_layers", "n_heads", "d_model", "d_head", "d_mlp", "vocab_size", "context")
_CONFIG_SUMMARY = ("n_kv_heads", "d_rotary", "rms_norm", "gated", "parallel")


def write_trace(
    path: str | os.PathLike[str], fields: Mapping[str, Any], logits: Floats | None
) -> None:
    tensors = dict(fields["_values"]) | ({} if logits is None else {"logits": logits})
    selected = {name: fields[name] for name in _SELECTED if fields[name] is not None}
    source = {name: fields[name] for name in _SOURCE if fields.get(name) is not None}
    edits = enumerate(fields["edits"])
    description = {
        "version": 3 if source else 2 if selected else 1,
        **selected,
        **source,
        **{name: fields[name] for name in _DESCRIBED},
        "config": {name: getattr(fields["config"], name) for name in _CONFIG + _CONFIG_SUMMARY},
        "taps": list(fields["_values"]),
        "edits": [_described(edit, f"edits.{i}.value", tensors) for i, edit in edits],
    }
    tensors = {name: np.asarray(value, order="C") for name, value in tensors.items()}
    save_tensors(path, tensors, {_KEY: json.dumps(description)})


def read_trace(path: str | os.PathLike[str]) -> dict[str, Any]:
    with saved_result(path, "trace", VERSION) as (description, file):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return dict(
            **{name: description[name] for name in _DESCRIBED},
            **{name: description.get(name) for name in _SELECTED + _SOURCE},
            config=Config(**description["config"]),
            edits=tuple(_restored(entry, tensors) for entry in description["edits"]),
            _values={name: tensors[name] for name in description["taps"]},
            _unembed=partial(np.asarray, tensors["logits"]) if "logits" in tensors else None,
        )


def _described(edit: Edit, name: str, tensors: dict[str, Any]) -> dict[str, Any]:
    """An edit's JSON form, with its array among the tensors, and its function by name alone."""
    selection = {selector: getattr(edit, selector) for selector in SELECTORS}
    if isinstance(edit, WithValue):
        tensors[name] = edit.value
        return type(edit)(edit.tap, 0, **selection).to_json() | {"value": name}
    if isinstance(edit, Apply):
        function = getattr(edit.function, "__name__", type(edit.function).__name__)
        form = Replace(edit.tap, 0, **selection).to_json()
        return form | {"op": "apply", "value": function, "reads": list(edit.reads)}
    return edit.to_json()


class _Unsaved:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *_: object) -> NoReturn:
        raise InputError(f"A saved trace keeps only the name of Apply's function, {self.__name__}.")


def _restored(entry: dict[str, Any], tensors: dict[str, Floats]) -> Edit:
    if entry["op"] != "apply":
        value = {"value": tensors[entry["value"]]} if "value" in entry else {}
        return Edit.from_json(entry | value)

    selection: dict[str, Any] = {selector: entry.get(selector) for selector in SELECTORS}
    place = Edit.from_json({"op": "zero", "tap": entry["tap"], **selection})
    selection = {selector: getattr(place, selector) for selector in SELECTORS}
    return Apply(place.tap, _Unsaved(entry["value"]), reads=entry["reads"], **selection)
