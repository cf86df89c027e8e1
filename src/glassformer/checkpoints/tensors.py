"""A checkpoint's tensors, read from disk only when and as far as they are needed."""

import json
import math
import os
import re
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.weights import Floats, LazyTensor, Source
from ..io.writing import protect_model_files, replacing
from ..support.errors import CheckpointError, InputError, warn
from .folder import WEIGHT_FILES, shard_names
from .torch_files import View, find_tensors

_DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "F64": np.dtype("<f8"),
}
_BLOCK = re.compile(r"(.*?\.)\d+\.")  # such as "h." in h.0.ln_1.weight


class MissingTensorError(CheckpointError):
    pass


class TensorTable:
    def __init__(self, tensors: Mapping[str, LazyTensor], source: Path, origin: Source) -> None:
        self.origin = origin
        self._tensors, self._source = tensors, source
        self.used: dict[str, LazyTensor] = {}  # the tensors that `get` has returned

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def items(self) -> Iterable[tuple[str, LazyTensor]]:
        return self._tensors.items()

    def get(self, name: str, *shape: int) -> LazyTensor:
        if name not in self._tensors:
            raise MissingTensorError(f"{self._source} lacks the tensor {name}.")
        tensor = self._tensors[name]
        if tensor.shape != shape:
            raise CheckpointError(
                f"{self._source}: the tensor {name} has the shape {list(tensor.shape)}, but "
                f"config.json calls for {list(shape)}."
            )
        self.used[name] = tensor
        return tensor

    def unwrapped(self, read: Callable[["TensorTable"], object]) -> "TensorTable":
        """Without the prefix, such as "module.", that a wrapper has put before the model's names.

        It takes the shortest prefix under which `read` finds all its tensors. Tensors outside the
        prefix, such as a vision tower's, are dropped, except for a top-level `lm_head.weight`.
        """
        starts = (name.split(".")[:depth] for name in self._tensors for depth in (1, 2, 3))
        counts = Counter(".".join(start) + "." for start in starts)
        for prefix in ["", *sorted((p for p, count in counts.items() if count > 8), key=len)]:
            tensors = {n.removeprefix(prefix): t for n, t in self.items() if n.startswith(prefix)}
            if prefix and "lm_head.weight" in self:
                tensors["lm_head.weight"] = self._tensors["lm_head.weight"]
            with suppress(MissingTensorError):
                read(TensorTable(tensors, self._source, self.origin))
                return TensorTable(tensors, self._source, self.origin)
        return self

    def check_unused(self) -> None:
        """A weight in a block changes the model's answers. One outside, such as a head, does not."""
        stacks = tuple({block[1] for block in map(_BLOCK.match, self.used) if block})
        # A mask's buffer may be called a bias too, but has no weight beside it.
        layers = {
            name.removesuffix(".weight") for name in self._tensors if name.endswith(".weight")
        }
        parameters = {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}
        unused = sorted(parameters & self._tensors.keys() - self.used.keys())
        if in_blocks := [name for name in unused if name.startswith(stacks)]:
            raise CheckpointError(
                f"{self._source} has {len(in_blocks)} weights in its blocks, such as {in_blocks[0]}, "
                "that the model in config.json does not use, so it would run as another model. "
                "Correct config.json, or save the model again without those weights."
            )
        if weights := [name for name in unused if name.endswith(".weight")]:
            warn(
                f"{self._source} has {len(weights)} weights, such as {weights[0]}, that are no part "
                "of the language model, and are left out."
            )


@dataclass(frozen=True)
class _Shape:
    name: str
    shape: tuple[int, ...]
    saved_as: str = "f32"

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        raise TypeError("a shape has no values")


class NoTensors(frozenset[str]):
    """Stands in for a checkpoint with these names, so that a family's reader says what it takes."""

    def get(self, name: str, *shape: int) -> LazyTensor:
        return _Shape(name, shape)


def open_tensors(folder: Path) -> TensorTable:
    found = (folder / name for name in WEIGHT_FILES if (folder / name).is_file())
    return open_tensor_file(next(found))


def open_tensor_file(source: Path) -> TensorTable:
    folder = source.parent
    read = _open_safetensors if ".safetensors" in source.name else _open_torch_file
    tensors: dict[str, LazyTensor] = {}
    files, stamps = [], []
    for name in shard_names(source) or [source.name]:
        if not (folder / name).is_file():
            raise CheckpointError(f"{folder / name} is missing, though {source.name} lists it.")
        files.append(str((folder / name).resolve()))
        status = (folder / name).stat()
        stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
        tensors |= read(folder / name)
    protect_model_files(map(Path, files))
    return TensorTable(tensors, source, Source(tuple(files), repr(stamps)))


def save_tensors(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    metadata: dict[str, str],
    *,
    is_model: bool = False,
) -> None:
    """Writes a safetensors file, whole or not at all."""
    from safetensors import SafetensorError  # never at the top, because a browser lacks it
    from safetensors.numpy import save_file

    with replacing(path, is_model=is_model) as partial:
        try:
            save_file(dict(tensors), partial, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def safetensors_bytes(tensors: Mapping[str, Floats]) -> bytes:
    """A small model's file, made without the library, which a browser lacks."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    tensors, start = dict(sorted(tensors.items())), 0
    for name, values in tensors.items():
        stop = start + 4 * values.size
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    data = (np.asarray(values, "<f4").tobytes() for values in tensors.values())
    return b"".join([len(text).to_bytes(8, "little"), text, *data])


@contextmanager
def saved_result(
    path: str | os.PathLike[str], kind: str, version: int
) -> Iterator[tuple[Any, Any]]:
    """A trace's or a harvest's description, and its open file. Any fault in reading it is named."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(Path(path).expanduser(), "numpy") as file:
            description = json.loads((file.metadata() or {})[f"glassformer.{kind}"])
            if description["version"] > version:
                raise InputError(f"{path} was saved by a later Glassformer. Upgrade to open it.")
            yield description, file
    except InputError:
        raise
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{path} is a safetensors file, but not a Glassformer {kind}, or a damaged one."
        ) from None


class _File:
    """Reads by position, from any thread or forked process.

    Reading, unlike mapping, gives aligned arrays (gpt2's own tensors are misaligned), keeps the
    file's pages out of the process's memory, and survives a file that shrinks.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = path.open("rb")
        self._lock = threading.Lock()
        weakref.finalize(self, self._handle.close)

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data, done = np.empty(size, np.uint8), 0
        while done < size:
            count = self._read_some(offset + done, data[done : done + 2**30])
            if not count:
                raise CheckpointError(f"{self.path} has been cut short since it was opened.")
            done += count
        return data

    def _read_some(self, offset: int, into: Any) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._handle.fileno(), [into], offset)
        with self._lock:
            self._handle.seek(offset)
            return self._handle.readinto(into)


class _FileTensor:
    def __init__(self, file: _File, name: str, view: View) -> None:
        self.file, self.name, self._view = file, name, view
        self.dtype, self.shape = view.dtype, view.shape
        self.saved_as = {"F16": "f16", "BF16": "bf16"}.get(self.dtype, "f32")
        self._row_extent = view._replace(shape=view.shape[1:], strides=view.strides[1:]).extent

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        if self.dtype not in _DTYPES:
            raise CheckpointError(
                f"{self.file.path}: the tensor {self.name} is {self.dtype}, and Glassformer reads "
                f"only {', '.join(_DTYPES)}."
            )
        dtype, rows = _DTYPES[self.dtype], len(range(self.shape[0])[start:stop])
        strides = [step * dtype.itemsize for step in self._view.strides]
        size = (rows - 1) * strides[0] + self._row_extent * dtype.itemsize if rows else 0
        data = self.file.read(self._view.offset + start * strides[0], size)
        values: Any = np.ndarray((rows, *self.shape[1:]), dtype, data, 0, strides)
        if self.dtype == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return np.ascontiguousarray(values, np.float32)


def _open_safetensors(path: Path) -> dict[str, LazyTensor]:
    from safetensors import SafetensorError, safe_open

    try:
        file = _File(path)
        with safe_open(path, "numpy"):  # checks the header, and that it accounts for every byte
            size = int.from_bytes(file.read(0, 8).tobytes(), "little")
    except (SafetensorError, OSError) as error:
        raise CheckpointError(
            f"{path} is damaged or incomplete ({error}). Delete it and download it again."
        ) from None
    header = json.loads(file.read(8, size).tobytes())
    header.pop("__metadata__", None)
    tensors: dict[str, LazyTensor] = {}
    for name, entry in header.items():
        shape, offset = tuple(entry["shape"]), 8 + size + entry["data_offsets"][0]
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        tensors[name] = _FileTensor(file, name, View(entry["dtype"], offset, shape, strides))
    return tensors


def _open_torch_file(path: Path) -> dict[str, LazyTensor]:
    """Names of the same view get the same tensor, so a table that was tied stays so."""
    views, file = find_tensors(path), _File(path)
    tensors = {view: _FileTensor(file, name, view) for name, view in views.items()}
    return {name: tensors[view] for name, view in views.items()}
