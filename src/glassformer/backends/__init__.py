"""The backends, each of which supplies the ops of `core.ops`."""

import warnings
from functools import cache
from importlib.util import find_spec

from ..core import checks
from ..core.errors import GlassformerWarning, InputError
from ..core.machine import usable_cores
from ..core.ops import Ops
from .numpy import NumpyOps

BACKENDS = ("native", "numpy")
PRECISIONS = ("f32", "f16", "int8")

_NOT_BUILT = "Glassformer was installed without its native kernels"
_REMEDY = "For full speed, install a C++20 compiler (GCC or Clang) and install Glassformer again."


def open_backend(
    name: str | None = None, precision: str = "f32", threads: int | None = None
) -> Ops:
    """The named backend, or the fastest that is installed."""
    checks.choice("precision", precision, PRECISIONS)
    threads = usable_cores() if threads is None else checks.whole("threads", threads, 1, 1024)
    if name is None:
        name = "native" if has_native() or precision != "f32" else _fall_back()
    if checks.choice("backend", name, BACKENDS) == "numpy":
        if precision != "f32":
            raise InputError(
                f"The numpy backend has only f32. For {precision}, use the native one."
            )
        return NumpyOps()
    if not has_native():
        raise InputError(f"{_NOT_BUILT}, so it has only the numpy backend, at f32. {_REMEDY}")
    from .native import NativeOps

    return NativeOps(precision, threads)


def has_native() -> bool:
    return find_spec(f"{__name__}._kernels") is not None


@cache  # so that it is said once
def _fall_back() -> str:
    warnings.warn(f"{_NOT_BUILT}, so it runs on NumPy. {_REMEDY}", GlassformerWarning, stacklevel=4)
    return "numpy"
