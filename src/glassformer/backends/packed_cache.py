"""Keeps packed weights on disk, so that a later load only maps them. Nothing depends on it.

A file is the arena's bytes, then JSON that describes them, then that JSON's length in 8 bytes.
"""

import hashlib
import json
import mmap
import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from ..core.weights import Source
from ..io.writing import cache_folder, replacing
from ..support.errors import InputError

Bytes = NDArray[np.uint8]

VERSION = 4  # of the file, of the panels' layout and of the rounding. Raise it if any changes.
SMALLEST = 32_000_000  # bytes; anything smaller packs in no time
_SPARE_DISK = 2_000_000_000
_UNUSED_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class CacheFile:
    path: Path
    source: Source
    bytes: int

    @staticmethod
    def find(source: Source | None, precision: str, size: int) -> "CacheFile | None":
        """Where these weights belong in the cache, if they belong there at all."""
        folder = cache_folder()
        if source is None or size < SMALLEST or folder is None:
            return None
        # Changed weights get another name, as Windows cannot replace a file while it is mapped.
        name, edition = (_digest(part) for part in (source.files, (source.stamp, VERSION)))
        return CacheFile(folder / f"{name}.{precision}.{edition}.packed", source, size)

    def read(self) -> Bytes | None:
        """The mapped arena, unless it is absent, damaged, or from other weights or another version."""
        with suppress(OSError, ValueError), self.path.open("rb") as file:
            saved = _description(file)
            if saved != self._described(saved.get("checksum")):
                return None
            mapped = mmap.mmap(file.fileno(), self.bytes, access=mmap.ACCESS_READ)
            with suppress(OSError, AttributeError):
                mapped.madvise(mmap.MADV_HUGEPAGE)
            if _checksum(arena := np.frombuffer(mapped, np.uint8)) == saved["checksum"]:
                with suppress(OSError):
                    os.utime(self.path)  # marks it as in use
                return arena
        return None

    def write(self, arena: Bytes) -> None:
        with suppress(OSError, InputError):  # a read-only or full disk only makes loading slower
            self.path.parent.mkdir(parents=True, exist_ok=True)
            _prune(self.path.parent)
            name, precision, _ = self.path.name.split(".", 2)
            for outdated in self.path.parent.glob(f"{name}.{precision}.*packed"):
                with suppress(OSError):
                    outdated.unlink()
            if shutil.disk_usage(self.path.parent).free < self.bytes + _SPARE_DISK:
                return
            description = json.dumps(self._described(_checksum(arena))).encode()
            with replacing(self.path, durable=False) as partial, partial.open("wb") as file:
                file.write(arena.data)
                file.write(description + len(description).to_bytes(8, "little"))

    def _described(self, checksum: object) -> dict[str, Any]:
        return {
            "version": VERSION,
            "byte_order": sys.byteorder,
            "files": list(self.source.files),
            "stamp": self.source.stamp,
            "bytes": self.bytes,
            "checksum": checksum,
        }


def _description(file: BinaryIO) -> dict[str, Any]:
    file.seek(-8, os.SEEK_END)
    length = min(int.from_bytes(file.read(8), "little"), 2**20)
    file.seek(-8 - length, os.SEEK_END)
    description = json.loads(file.read(length))
    return description if isinstance(description, dict) else {}


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def _checksum(arena: Bytes) -> str:
    return xxhash.xxh3_128_hexdigest(arena.data)


def _prune(folder: Path) -> None:
    """Delete what has lain unused, what lost its checkpoint, and what a killed writer left."""
    for path in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - (path / "draft").stat().st_mtime > 3600:
                shutil.rmtree(path)
    for path in folder.glob("*.packed"):
        with suppress(OSError, ValueError):
            age = time.time() - path.stat().st_mtime
            with path.open("rb") as file:
                files = [] if path.name.startswith(".") else _description(file).get("files", [])
            if age > _UNUSED_SECONDS or not all(Path(name).exists() for name in files):
                path.unlink()
