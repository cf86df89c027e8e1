"""Checks for arguments at the library's edge. Each returns the value in its plain Python type."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from .errors import InputError, UnknownKeywordError
from .foreign import as_python


def is_whole(value: object) -> bool:
    if type(value) is int:
        return True
    value = as_python(value)
    return isinstance(value, Integral) and not isinstance(value, bool)


def whole(name: str, value: object, low: int, high: float = math.inf) -> int:
    value = as_python(value)
    if isinstance(value, Integral) and is_whole(value) and low <= int(value) <= high:
        return int(value)
    raise InputError(f"{name} must be a whole number {_between(low, high)}, not {value!r:.200}.")


def index(name: str, value: object, size: int) -> int:
    """A layer, head or position. A negative one counts from the end."""
    return whole(name, value, -size, size - 1) % size


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    value = as_python(value)
    with suppress(OverflowError):
        if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
            return float(value)
    kind = "a finite number" if low == -math.inf else f"a number {_between(low, high)}"
    raise InputError(f"{name} must be {kind}, not {value!r:.200}.")


def choice(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"{name} must be {listing([repr(o) for o in options])}, not {value!r:.200}.")


def keywords(options: Mapping[str, Any], kind: Any) -> None:
    """Refuse any that the TypedDict `kind` lacks."""
    for key in options.keys() - kind.__optional_keys__:
        known = listing(sorted(kind.__optional_keys__))
        raise UnknownKeywordError(
            f"There is no keyword {key!r}. Beside the signature's, use {known}."
        )


def only(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in kind.__optional_keys__}


def listing(words: Collection[str], conjunction: str = "or") -> str:
    *most, last = words
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def _between(low: float, high: float) -> str:
    return f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
