"""Writes OUTPUT.meta.json, which records an output's model, settings and inputs."""

import datetime
import json
import zlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ..core.trees import stored_tensors
from ..engine.model import Model, runner_of
from ..io.text_files import TextFile
from ..io.writing import replacing


def record_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.meta.json")


def describe(model: Model) -> dict[str, object]:
    names = ("revision", "precision", "backend")
    return {"model": model.name, **{name: getattr(model, name) for name in names}}


def fingerprint(model: Model) -> str:
    """Tells apart two models of one name: by the hub's commit, or else by all of the weights."""
    if model.revision:
        return model.revision
    checksum = 0
    for stored in stored_tensors(runner_of(model).weights):
        checksum = zlib.crc32(np.ascontiguousarray(stored.read()).data, checksum)
    return f"{checksum:08x}"


def write_record(
    output: Path,
    measure: str,
    runs: Sequence[Mapping[str, object]],
    inputs: Sequence[TextFile],
) -> None:
    """A run is a model's description with its settings. Version 1 has one, and version 2 a list."""
    record = {
        "format_version": 1 if len(runs) == 1 else 2,
        "measure": measure,
        "glassformer": version("glassformer"),
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **(runs[0] if len(runs) == 1 else {"models": runs}),
        "inputs": [{"file": file.name, "sha256": file.digest()} for file in inputs],
    }
    with replacing(record_path(output)) as partial:
        partial.write_text(json.dumps(record, indent=2) + "\n", encoding="ascii")
