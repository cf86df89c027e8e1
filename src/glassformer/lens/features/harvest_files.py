"""Harvests a corpus's files into a safetensors file, and reads that back."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ...checkpoints.tensors import saved_result
from ...core.weights import Floats, Ints
from ...engine.model import Model
from ...io.text_files import opened_all
from ...io.writing import replacing
from ...support import checks
from ...support.progress import progress_bar
from ...tables.options import ReadingOptions
from .examples import KEY, VERSION, TopExamples, read_examples
from .harvesting import Harvester, HarvestOptions, Window, select_examples

_ROOM_FOR_SIZES = 1024  # bytes of the header, which is written last


class CorpusOptions(HarvestOptions, ReadingOptions, total=False):
    text_column: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Activations:
    """A tap's value at every token of a corpus. `values` stays on disk until it is read."""

    description: Mapping[str, Any]
    values: Floats  # [token, unit]
    ids: Ints  # [token]
    documents: Ints
    positions: Ints

    def __repr__(self) -> str:
        return f"<Activations of {self.description['tap']}: {list(self.values.shape)}>"


def harvest(
    model: Model,
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    tap: str,
    output: str | os.PathLike[str],
    k: int | None = 10,
    *,
    progress: bool | None = None,
    **options: Unpack[CorpusOptions],
) -> TopExamples | Activations:
    """`top_examples` for the files that `perplexity_files` reads. With `k=None`, all activations."""
    from ...scoring.perplexity.documents import Corpus

    checks.keywords(options, CorpusOptions)
    harvester = Harvester(model, tap, options)
    with ExitStack() as stack:
        sources = stack.enter_context(opened_all(files, options.get("encoding")))
        corpus = Corpus(sources, options.get("text_column"), options)
        harvester.description["inputs"] = [{"file": s.name, "sha256": s.digest()} for s in sources]
        draft = stack.enter_context(replacing(output))  # now, so that a bad name costs no work
        meter = progress_bar("Harvesting", corpus.bytes, "B", progress, scale=True)
        bar = stack.enter_context(meter)
        windows = harvester.windows(corpus, bar.update)
        if k is None:
            _write_all(harvester, windows, draft)
        else:
            select_examples(harvester, windows, k).save(draft)
    return load_harvest(output)


def load_harvest(path: str | os.PathLike[str]) -> TopExamples | Activations:
    """Read what `harvest` or `TopExamples.save` wrote. No model is needed."""
    with saved_result(path, "harvest", VERSION) as (description, file):
        if not isinstance(description["tap"], str):
            raise ValueError  # `saved_result` reports it as damage
        if description["kind"] == "activations":
            return _mapped(Path(path).expanduser(), description)
        return read_examples(description, file)


def _write_all(harvester: Harvester, windows: Iterable[Window], path: Path) -> None:
    """Stream a safetensors file to disk, as the library can only write arrays held in memory."""
    description = {"version": VERSION, "kind": "activations", **harvester.description}
    metadata = {KEY: json.dumps(description)}
    room = -(-(len(json.dumps(metadata)) + _ROOM_FOR_SIZES) // 8) * 8
    with path.open("wb") as file, tempfile.TemporaryFile() as places:
        file.seek(8 + room)
        count = 0
        for document, start, ids, values in windows:
            file.write(values.astype("<f4").tobytes())
            rows = [(token, document, position) for position, token in enumerate(ids, start)]
            places.write(np.array(rows, "<i8").tobytes())
            count += len(ids)
        places.seek(0)
        shutil.copyfileobj(places, file)
        units = harvester.units
        middle = 4 * count * units
        end = middle + 24 * count
        header = {
            "__metadata__": metadata,
            "values": {"dtype": "F32", "shape": [count, units], "data_offsets": [0, middle]},
            "tokens": {"dtype": "I64", "shape": [count, 3], "data_offsets": [middle, end]},
        }
        file.seek(0)
        file.write(room.to_bytes(8, "little") + json.dumps(header).encode().ljust(room))


def _mapped(path: Path, description: dict[str, Any]) -> Activations:
    with path.open("rb") as raw:
        size = int.from_bytes(raw.read(8), "little")
        header = json.loads(raw.read(size))

    def mapped(name: str, dtype: str) -> Any:
        offset = 8 + size + header[name]["data_offsets"][0]
        return np.memmap(path, dtype, "r", offset, tuple(header[name]["shape"]))

    found = Activations(description, mapped("values", "<f4"), *mapped("tokens", "<i8").T)
    if found.values.ndim != 2 or len(found.values) != len(found.ids):
        raise ValueError
    return found
