"""Compiles every module that a site's worker imports. It runs in Pyodide, while a site is built."""

import py_compile
import shutil
import site
import sys
import zipfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any


def write(wheel: str, standard_library: str) -> None:
    """Makes a wheel of the packages' bytecode, and a copy of the standard library with its own."""
    import_module(f"{__package__}.worker")
    archive = next(path for path in sys.path if path.endswith(".zip"))
    shutil.copyfile(archive, standard_library)
    _add_modules(site.getsitepackages()[0], wheel, cache_from_source)
    _add_modules(archive, standard_library, lambda file: file + "c")


def _add_modules(root: str, archive_path: str, name_for: Callable[[str], str]) -> None:
    loaders: dict[str, Any] = {
        str(module.__file__): module.__loader__
        for module in list(sys.modules.values())
        if hasattr(getattr(module, "__loader__", None), "get_data")
    }
    with zipfile.ZipFile(archive_path, "a") as archive:
        for file in sorted(loaders):
            if file.startswith(root) and file.endswith(".py"):
                entry = zipfile.ZipInfo(name_for(file).removeprefix(root + "/"))
                bytecode = _compiled(loaders[file].get_data(file), file)
                archive.writestr(entry, bytecode, zipfile.ZIP_DEFLATED)


def _compiled(source: bytes, name: str) -> bytes:
    Path("/source").write_bytes(source)  # in Pyodide's own file system
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile("/source", "/compiled", name, doraise=True, invalidation_mode=mode)
    return Path("/compiled").read_bytes()
