"""Whether the code in memory is the code whose replay was tested.

A recording notes array operations alone. It would miss a counter, a random number or a branch on the
batch's size, and no inspection can rule those out. So only tested code is replayed: its files must have
the hash that tests/backends/test_replay.py last wrote, and none of its names may have been rebound.
"""

import sys
from collections.abc import Mapping
from inspect import isclass, isfunction
from operator import attrgetter, is_
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

HASH_FILE = Path(__file__).parent / "replay" / "tested_hash.txt"

_SOURCES = (
    "backends/native.py",
    "backends/replay/*.py",
    "core/*.py",
    "engine/running/*.py",
    "models/*.py",
)
_ADDED_BY_PYTHON = {"__slotnames__", "__warningregistry__"}

# The namespaces of the watched modules and of their classes, each with a copy of how it began.
_watched: list[tuple[Mapping[str, Any], dict[str, Any]]] = []
_code: dict[Any, object] = {}  # of their functions, which hot reloaders swap in place


def source_hash() -> str:
    package = Path(__file__).parents[1]
    paths = (path for pattern in _SOURCES for path in sorted(package.glob(pattern)))
    return xxh3_128_hexdigest(b"".join(path.read_bytes() for path in paths).replace(b"\r", b""))


# Found at import, because the files may change while the code that was read from them still runs.
IS_TESTED = source_hash() == HASH_FILE.read_text("ascii").strip()


def watch(*modules: str) -> None:
    """Call it as soon as these modules have been imported, before anyone can patch them."""
    for name in modules:
        namespace = vars(sys.modules[name])
        classes = [vars(own) for own in namespace.values() if _has_methods(own, name)]
        for each in (namespace, *classes):
            _watched.append((each, dict(each)))
            _code.update((own, own.__code__) for own in filter(isfunction, each.values()))


def is_watched(function: object) -> bool:
    return function in _code


def is_trusted() -> bool:
    has_same_code = all(map(is_, map(attrgetter("__code__"), _code), _code.values()))
    return IS_TESTED and has_same_code and all(_is_unchanged(now, began) for now, began in _watched)


def _is_unchanged(now: Mapping[str, Any], began: dict[str, Any]) -> bool:
    has_same_names = len(now) == len(began) or began.keys() ^ now.keys() <= _ADDED_BY_PYTHON
    return has_same_names and all(map(is_, now.values(), began.values()))


def _has_methods(value: object, module: str) -> bool:
    if not isclass(value) or value.__module__ != module:
        return False
    return any(isfunction(member) and name[0] != "_" for name, member in vars(value).items())
