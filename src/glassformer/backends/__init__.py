"""The backends, each of which supplies the ops of `core.ops`."""

import os
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..core.ops import Ops
from ..support import checks
from ..support.errors import InputError, warn
from ..support.extras import require
from ..support.machine import usable_cores

if TYPE_CHECKING:
    from .torch import TorchOps

BACKENDS = ("native", "numpy", "torch")
# The native backend's precisions. int8 has a float32 scale for each 64 weights.
BYTES_PER_WEIGHT = {"f32": 4, "f16": 2, "int8": 1 + 4 / 64}
PRECISIONS = tuple(BYTES_PER_WEIGHT)
ALL_PRECISIONS = (*PRECISIONS, "bf16")
THREADS_VARIABLE = "GLASSFORMER_THREADS"

_NOT_BUILT = "Glassformer was installed without its native kernels"
_REMEDY = (
    "For full speed, install a C++20 compiler (GCC or Clang; on Windows, Visual Studio's Clang tools) "
    "and install Glassformer again."
)


def open_backend(
    name: str | None = None,
    precision: str = "f32",
    threads: int | None = None,
    device: str | None = None,
) -> Ops:
    """The named backend, or the fastest that is installed and has this precision and device."""
    threads = _threads_from_environment() if threads is None else threads
    checks.choice("precision", precision, ALL_PRECISIONS)
    needs_torch = precision == "bf16" or device not in (None, "cpu")
    if name is None and needs_torch:
        name = "torch"
    elif name is None:
        name = "native" if has_native() or precision != "f32" else _fall_back()
    if checks.choice("backend", name, BACKENDS) == "torch":
        return open_torch(precision, threads, device or "cpu")
    if needs_torch:
        raise InputError(
            f"{'bf16' if precision == 'bf16' else device} needs the torch backend, not {name}."
        )
    threads = _default_threads() if threads is None else checks.whole("threads", threads, 1, 1024)
    if name == "numpy":
        if precision != "f32":
            raise InputError(
                f"The numpy backend has only f32. For {precision}, use the native one."
            )
        return Ops()
    if not has_native():
        raise InputError(f"{_NOT_BUILT}, so it has only the numpy backend, at f32. {_REMEDY}")
    from .native import NativeOps

    return NativeOps(precision, threads)


def open_torch(precision: str, threads: int | None, device: str) -> "TorchOps":
    checks.choice("On the torch backend, precision", precision, ("f32", "bf16"))
    threads = None if threads is None else checks.whole("threads", threads, 1, 1024)
    require("torch", "torch", "The torch backend")
    from .torch import TorchOps

    return TorchOps(precision, threads, device)


def has_native() -> bool:
    return find_spec(f"{__name__}._kernels") is not None


def _threads_from_environment() -> int | None:
    if not (text := os.environ.get(THREADS_VARIABLE, "").strip()):
        return None
    return checks.whole(THREADS_VARIABLE, int(text) if text.isdecimal() else text, 1, 1024)


def _default_threads() -> int:
    """Clusters and process pools set OpenMP's variable, to keep every library within its share."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(usable_cores(), int(limit) if limit.isdecimal() and int(limit) else 1024)


@cache  # so that it is said once
def _fall_back() -> str:
    warn(f"{_NOT_BUILT}, so it runs on NumPy. {_REMEDY}")
    return "numpy"
