"""A suite's predictions, such as `[(5;%plural%) + (6;%plural%)] < (5;%singular%)`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ...support.errors import InputError

MOST_CHARACTERS = 2000

Region: TypeAlias = tuple[str, int | None]  # a condition and a region's number; None is all regions
Surprisals: TypeAlias = Mapping[Region, float]

_REGION = re.compile(r"\(\s*([0-9]{1,9}|\*)\s*;\s*%([^%]+)%\s*\)")
_AS_PYTHON = str.maketrans({"[": "(", "]": ")", "&": " and ", "|": " or ", "=": "==", "\n": " "})
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
    ast.Eq: lambda a, b: math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-3),  # SyntaxGym's tolerances
    ast.And: all,
    ast.Or: any,
}


class Formula:
    """It is parsed as a Python expression, and only its tree is read: nothing is run."""

    def __init__(self, text: str) -> None:
        self._names: dict[str, Region] = {}
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"A formula may have at most {MOST_CHARACTERS:,} characters.")
        try:
            source = _REGION.sub(self._named, text).translate(_AS_PYTHON)
            self._tree = ast.parse(source.strip(), mode="eval").body
            self.holds(dict.fromkeys(self.regions, 0.0))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(
                f"The formula {text!r:.200} cannot be read. One compares sums of regions with <, > or "
                "=, and joins comparisons with & or |, as in (2;%plural%) < (2;%singular%)."
            ) from None

    @property
    def regions(self) -> list[Region]:
        return list(self._names.values())

    def holds(self, surprisals: Surprisals) -> bool:
        return self._truth(self._tree, surprisals)

    def _named(self, match: re.Match[str]) -> str:
        name = f"region_{len(self._names)}"
        self._names[name] = match[2], None if match[1] == "*" else int(match[1])
        return f" {name} "

    def _truth(self, node: ast.expr, surprisals: Surprisals) -> bool:
        match node:
            case ast.BoolOp(op, values):
                return bool(_OPERATORS[type(op)]([self._truth(v, surprisals) for v in values]))
            case ast.Compare(left, [ast.Lt() | ast.Gt() | ast.Eq() as op], [right]):
                sides = self._number(left, surprisals), self._number(right, surprisals)
                return bool(_OPERATORS[type(op)](*sides))
        raise SyntaxError

    def _number(self, node: ast.expr, surprisals: Surprisals) -> float:
        match node:
            case ast.Name(name) if name in self._names:
                return surprisals[self._names[name]]
            case ast.Constant(int() | float() as value):
                return value
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand, surprisals)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                sides = self._number(left, surprisals), self._number(right, surprisals)
                return float(_OPERATORS[type(op)](*sides))
        raise SyntaxError
