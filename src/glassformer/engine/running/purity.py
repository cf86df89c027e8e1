"""Tells from their bytecode and weights whether a family's functions do the same at every call.

A recording notes array operations alone. It would miss a counter, a random number or a `print`, so
code that can reach anything not known here is never recorded.
"""

import builtins
import dis
import math
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...core.trees import branches
from ...models.layers import BeforeNorm

_CONSTANTS = (int, float, str, type(None), np.generic)
_KNOWN: tuple[object, ...] = (
    *(math, np, Any, partial, lru_cache, BeforeNorm),
    *(abs, enumerate, float, int, len, list, max, min, range, slice, sum, tuple, zip),
)
# The last one begins an `except`, which would hide an operation that the recorder refuses.
_IMPURE_INSTRUCTIONS = {"STORE_GLOBAL", "STORE_ATTR", "IMPORT_NAME", "PUSH_EXC_INFO"}


def is_pure(*values: object) -> bool:
    reached, waiting = {id(known): known for known in _KNOWN}, list(values)
    attributes_of = cache(_attributes_of)
    while waiting:
        value = waiting.pop()
        if id(value) in reached or isinstance(value, _CONSTANTS) or _is_from_core(value):
            continue
        reached[id(value)] = value
        if isinstance(value, FunctionType):
            if _has_effects(value.__code__):
                return False
            waiting += _named_by(value)
        elif isinstance(value, tuple):
            waiting += value
        elif isinstance(value, property):
            waiting.append(value.fget)
        elif is_dataclass(value) and not isinstance(value, type):
            waiting += [*branches(value).values(), attributes_of(type(value))]
        else:
            return False
    return True


def _is_from_core(value: object) -> bool:
    """What families are built on is trusted: its functions, its classes and their instances."""
    return str(getattr(value, "__module__", "")).startswith("glassformer.core.")


def _attributes_of(kind: type) -> tuple[object, ...]:
    items = (item for base in kind.__mro__ for item in vars(base).items())
    return tuple(value for name, value in items if name == "__call__" or not name.startswith("__"))


@cache
def _has_effects(code: CodeType) -> bool:
    return any(
        instruction.opname in _IMPURE_INSTRUCTIONS
        or (instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars)
        or instruction.argval == "random"  # NumPy's
        for instruction in _instructions(code)
    )


def _named_by(function: FunctionType) -> Iterator[object]:
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from vars(function).values()
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for name in _names(function.__code__, "LOAD_GLOBAL"):
        value = function.__globals__.get(name, getattr(builtins, name, None))
        if isinstance(value, ModuleType) and value.__name__.startswith("glassformer.models."):
            attributes = _names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")
            yield from map(vars(value).get, attributes)
        else:
            yield value


@cache
def _names(code: CodeType, *opnames: str) -> set[str]:
    return {each.argval for each in _instructions(code) if each.opname in opnames}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)
