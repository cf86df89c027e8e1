"""A stop's numbers as JSON can hold them."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def jsonable(value: Any) -> Any:
    """Lists, dictionaries and numbers of seven digits. What is not finite becomes None."""
    if type(value) in (str, int):  # a fast path for the commonest values
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind != "f":
        return value.tolist()
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return _seven_digits(value.astype(float)).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [jsonable(entry) for entry in value]
    if isinstance(value, Mapping):
        return {key: jsonable(entry) for key, entry in value.items()}
    if is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in fields(value)}
    return value


def _seven_digits(values: np.ndarray) -> np.ndarray:
    sizes = np.log10(np.abs(values), where=values != 0, out=np.zeros_like(values))
    scale = 10 ** np.clip(6 - np.floor(sizes), 0, 300)
    return np.asarray(np.round(values * scale) / scale)
