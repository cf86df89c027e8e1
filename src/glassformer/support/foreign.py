"""Values from users' other libraries: torch, NumPy, pandas and Polars. Torch is never imported."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .errors import InputError


def is_tensor(value: object) -> bool:
    return hasattr(value, "requires_grad") and hasattr(value, "detach")


def as_numpy(value: Any) -> np.ndarray:
    if hasattr(type(value), "__learned__"):  # a parameter of our own, or a function of one
        return np.asarray(value.__learned__())
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value  # NumPy has no bfloat16
    return np.asarray(value)


def as_python(value: Any) -> Any:
    """An array, a tensor or one of their numbers as lists and numbers. Anything else as it is."""
    if hasattr(type(value), "__learned__"):
        value = as_numpy(value)
    if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
        return value.tolist()
    return value


def is_list(value: object) -> bool:
    """Whether to iterate it. A table or a mapping would give its column names or its keys."""
    if isinstance(value, str | bytes | Mapping) or _is_table(value):
        return False
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0


def as_list(value: Any, what: str) -> list[Any]:
    if is_list(value):
        return list(as_python(value))
    if _is_table(value) or isinstance(value, Mapping):
        raise InputError(
            f"Give {what}, not a whole {type(value).__name__}. Choose its column, as in table['text']."
        )
    raise InputError(f"Give {what}, not {value!r:.60}.")


def _is_table(value: object) -> bool:
    """By its class, as a pandas Series would find "columns" among its own labels."""
    return hasattr(type(value), "columns") or hasattr(type(value), "column_names")
