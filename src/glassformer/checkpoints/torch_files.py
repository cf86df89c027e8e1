"""Finds the tensors in a file that `torch.save` wrote, with no torch and none of the file's code.

Both of its formats hold a pickle, which describes each tensor as a view of a storage, and the
storages' bytes. One is a zip archive of those. The older has them end to end.
"""

import io
import math
import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..support.errors import CheckpointError

# Each kind of storage, with its name in safetensors and its bytes for a number.
_STORAGES = {
    "FloatStorage": ("F32", 4),
    "HalfStorage": ("F16", 2),
    "BFloat16Storage": ("BF16", 2),
    "DoubleStorage": ("F64", 8),
    "LongStorage": ("I64", 8),
    "IntStorage": ("I32", 4),
    "CharStorage": ("I8", 1),
    "ByteStorage": ("U8", 1),
    "BoolStorage": ("BOOL", 1),
}
_MAGIC = 0x1950A86A20F9469CFC6C  # begins the older format
_MOST_PICKLED_BYTES, _MOST_TUPLES = 4_000_000, 25_000  # enough for 6,000 tensors
_SHAREABLE = ("GLOBAL", "UNICODE", "STRING", "REDUCE", "EMPTY_")


class View(NamedTuple):
    """Where a tensor lies in a file. Strides count numbers."""

    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def extent(self) -> int:
        """How many numbers there are from its first to its last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((size - 1) * step for size, step in steps) if all(self.shape) else 0


class _Storage(NamedTuple):
    key: str
    dtype: str
    width: int  # bytes for a number
    numbers: int


class _Tensor(NamedTuple):
    storage: _Storage
    view: View  # from the storage's start


class _ForeignNameError(Exception):
    pass


def find_tensors(path: Path) -> dict[str, View]:
    try:
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
            state, places = _read_zip(file) if is_zip else _read_older(file)
        views, size = {}, path.stat().st_size
        for name, value in state.items():
            if isinstance(name, str) and isinstance(value, _Tensor):
                (key, _, width, count), (start, length) = value.storage, places[value.storage.key]
                _require(
                    count * width == length <= size - start, f"the storage {key:.20} is cut short"
                )
                views[name] = value.view._replace(offset=start + value.view.offset)
        return views
    except _ForeignNameError as name:
        raise CheckpointError(
            f"{path} holds {name!s:.80}, which is no part of a tensor, so it is not safe to open. Save "
            "the model's state_dict alone, or call save_pretrained, which writes model.safetensors."
        ) from None
    except Exception as error:  # a damaged pickle or archive can raise anything
        cause = f" ({error})" if isinstance(error, OSError | pickle.UnpicklingError) else ""
        raise CheckpointError(
            f"{path} is damaged or incomplete{cause}. Delete it and download it again."
        ) from None


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, tuple[int, int]]]:
    """The pickled dict, and each storage's start and length in bytes."""
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        _require(not any(own.compress_type for own in entries.values()), "it has been compressed")
        if "byteorder" in entries:
            _require(archive.open(entries["byteorder"]).read(9) == b"little", "it is big-endian")
        pickled = archive.open(entries["data.pkl"]).read(_MOST_PICKLED_BYTES)
    places = {}
    for name, entry in entries.items():
        file.seek(entry.header_offset)
        start = entry.header_offset + 30 + sum(struct.unpack("<26xHH", file.read(30)))
        places[name.removeprefix("data/")] = start, entry.file_size
    return _Unpickler(io.BytesIO(pickled)).checked_load(), places


def _read_older(file: IO[bytes]) -> tuple[Any, dict[str, tuple[int, int]]]:
    file.seek(0)
    head = io.BytesIO(file.read(_MOST_PICKLED_BYTES))
    _require(_Unpickler(head).checked_load() == _MAGIC, "torch did not write it")
    _version, _system = _Unpickler(head).checked_load(), _Unpickler(head).checked_load()
    main = _Unpickler(head)
    state, keys = main.checked_load(), _Unpickler(head).checked_load()
    places, start = {}, head.tell()
    for key in keys:  # each storage follows its count
        file.seek(start)
        length = struct.unpack("<Q", file.read(8))[0] * main.storages[key].width
        places[key] = start + 8, length
        start += 8 + length
    return state, places


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._stream, self.storages = stream, dict[str, _Storage]()

    def checked_load(self) -> Any:
        """Even a pickle that calls nothing can take all memory or time, so its shape is checked first.

        The unpickler allocates up to any slot of its memo, and hashes nested tuples by recursion.
        """
        start, slots, tuples, previous = self._stream.tell(), dict[int, bool](), 0, ""
        for opcode, slot, _ in pickletools.genops(self._stream):
            name, tuples = opcode.name, tuples + ("TUPLE" in opcode.name)
            _require(name != "DUP" and tuples <= _MOST_TUPLES, "it has too many parts")
            if name.endswith("PUT") or name == "MEMOIZE":
                slot = len(slots) if slot is None else slot
                _require(slot <= len(slots) + 1, "its memo skips")
                slots[slot] = any(kind in previous for kind in _SHAREABLE)
            elif name.endswith("GET"):
                _require(slots[slot or 0], "it shares a tuple")
            previous = name
        self._stream.seek(start)
        return self.load()

    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set a function's attributes, so it gets ones that are made for it."""
        if (module, name) == ("collections", "OrderedDict"):
            return lambda pairs=(): OrderedDict(pairs)
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, first, shape, strides, *_: _tensor(
                storage, first, shape, strides
            )
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor if isinstance(tensor, _Tensor) else None
        if module == "torch" and name in _STORAGES:
            return name
        raise _ForeignNameError(f"{module}.{name}")

    def persistent_load(self, saved: Any) -> _Storage:
        _, kind, key, _device, count, *part = saved
        _require(isinstance(key, str) and type(count) is int and not any(part), "a storage is odd")
        return self.storages.setdefault(key, _Storage(key, *_STORAGES[kind], count))


def _tensor(storage: _Storage, first: int, shape: Any, strides: Any) -> _Tensor:
    numbers = [first, *shape[:9], *strides[:9]]
    is_sized = all(type(number) is int and 0 <= number < 2**48 for number in numbers)
    _require(isinstance(storage, _Storage) and is_sized and len(shape) <= 8, "a tensor is odd")
    view = View(storage.dtype, first * storage.width, tuple(shape), tuple(strides))
    _require(first + view.extent <= storage.numbers, "a tensor is larger than its storage")
    # An index may be broadcast. A weight that was would take more memory than the file has.
    is_weight = "F" in view.dtype
    _require(not is_weight or math.prod(shape) <= storage.numbers, "a tensor repeats its numbers")
    return _Tensor(storage, view)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise pickle.UnpicklingError(fault)
