"""Arrays that remember how they were made, so that a gradient can be passed back along that way.

The autograd package does this too, but its arrays cannot be assigned to, as edits and batches need.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ..core.weights import Floats
from ..support.errors import InputError

Rule: TypeAlias = Callable[[Floats], Floats]  # from the gradient by a result to that by one input

_COUNTER = itertools.count()


class Node:
    """One step. A later step has a higher number."""

    __slots__ = ("inputs", "number")

    def __init__(self, inputs: Sequence[tuple["Node", Rule]]) -> None:
        self.inputs, self.number = inputs, next(_COUNTER)


def made(value: Any, *inputs: tuple[object, Rule]) -> "Tracked":
    """A result, with a rule for each input. It is on the tape if any of those is."""
    live = [(x.node, rule) for x, rule in inputs if isinstance(x, Tracked) and x.node]
    return Tracked(np.asarray(value), Node(live) if live else None)


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Tracked) else x


def backward(outputs: Sequence["Tracked"], wanted: Sequence["Tracked"]) -> list[Floats]:
    """The gradient of the outputs' sum by each of `wanted`."""
    nodes, pending = set[Node](), [output.node for output in outputs if output.node]
    slopes = {output.node: np.ones_like(output.value) for output in outputs}
    while pending:
        if (node := pending.pop()) not in nodes:
            nodes.add(node)
            pending += [source for source, _ in node.inputs]
    kept = {x.node for x in wanted}
    for node in sorted(nodes, key=lambda node: -node.number):
        slope = slopes[node] if node in kept else slopes.pop(node)
        for source, rule in node.inputs:
            part = rule(slope).astype(np.float32, copy=False)
            slopes[source] = slopes[source] + part if source in slopes else part
    return [
        np.array(slopes[x.node]) if x.node in slopes else np.zeros_like(x.value) for x in wanted
    ]


def _refuse(what: str) -> NoReturn:
    raise InputError(
        f"A gradient cannot pass through {what} on this backend. It passes through arithmetic, @, "
        "indexing, reshape, sum, mean, max, clip, and NumPy's exp, log, sqrt, tanh, abs, maximum, "
        'minimum and where. For anything else, load the model with backend="torch".'
    )


# For each function, its slope by each input, given the result y and the inputs.
_SLOPES: dict[Any, tuple[Callable[..., Any] | None, ...]] = {
    np.add: (None, None),  # None stands for 1
    np.subtract: (None, lambda y, a, b: -1),
    np.multiply: (lambda y, a, b: b, lambda y, a, b: a),
    np.divide: (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    np.power: (lambda y, a, b: b * a ** (b - 1), lambda y, a, b: y * np.log(a)),
    np.maximum: (lambda y, a, b: a > b, lambda y, a, b: a <= b),
    np.minimum: (lambda y, a, b: a < b, lambda y, a, b: a >= b),
    np.negative: (lambda y, a: -1,),
    np.absolute: (lambda y, a: np.sign(a),),
    np.exp: (lambda y, a: y,),
    np.log: (lambda y, a: 1 / a,),
    np.sqrt: (lambda y, a: 0.5 / y,),
    np.tanh: (lambda y, a: 1 - y * y,),
}
_TESTS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isfinite)


class Tracked(np.lib.mixins.NDArrayOperatorsMixin):
    """Its value is never written to, so copies may share it. With no node, it is a constant."""

    __slots__ = ("node", "value")

    def __init__(self, value: Floats, node: Node | None = None) -> None:
        self.value, self.node = value, node

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def T(self) -> "Tracked":  # noqa: N802 (NumPy's name)
        return made(self.value.T, (self, np.transpose))

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Tracked"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Tracked":
        shape, parts = self.shape, index if isinstance(index, tuple) else (index,)

        def spread(slope: Floats) -> Floats:
            whole = np.zeros(shape, np.float32)
            if any(isinstance(part, np.ndarray | list) for part in parts):  # it may repeat
                np.add.at(whole, index, slope)
            else:
                whole[index] = slope
            return whole

        return made(self.value[index], (self, spread))

    def __setitem__(self, index: Any, new: Any) -> None:
        value, shape = self.value.copy(), np.shape(value_of(new))
        value[index] = value_of(new)

        def elsewhere(slope: Floats) -> Floats:
            slope = slope.copy()
            slope[index] = 0
            return slope

        node = made(value, (self, elsewhere), (new, lambda g: _summed_to(g[index], shape))).node
        self.value, self.node = value, node

    def copy(self) -> "Tracked":
        return Tracked(self.value, self.node)

    def reshape(self, *shape: Any) -> "Tracked":
        before = self.shape
        return made(self.value.reshape(*shape), (self, lambda g: g.reshape(before)))

    def swapaxes(self, a: int, b: int) -> "Tracked":
        return made(self.value.swapaxes(a, b), (self, lambda g: g.swapaxes(a, b)))

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "Tracked":
        total, shape = self.value.sum(axis, keepdims=True), self.shape
        result = total if keepdims else total.squeeze(axis)
        return made(result, (self, lambda g: np.broadcast_to(g.reshape(total.shape), shape)))

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        total = self.sum(axis, keepdims=keepdims)
        return total / (self.value.size // total.value.size)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        is_largest = self.value == self.value.max(axis, keepdims=True)
        shares = np.float32(is_largest / is_largest.sum(axis, keepdims=True))
        return (np.where(is_largest, self, 0) * shares).sum(axis, keepdims=keepdims)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        above = self if min is None else np.maximum(self, min)
        return above if max is None else np.minimum(above, max)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        values = [value_of(x) for x in inputs]
        (target,) = options.pop("out", [None])
        if method != "__call__" or options or not isinstance(target, Tracked | None):
            _refuse(f"this use of np.{ufunc.__name__}")
        if ufunc in _TESTS:
            return ufunc(*values)
        if ufunc is np.matmul:
            result = _product(*inputs)
        elif ufunc in _SLOPES:
            y = np.asarray(ufunc(*values), np.float32)
            rules = [
                _rule(slope, y, values, own)
                for slope, own in zip(_SLOPES[ufunc], values, strict=True)
            ]
            result = made(y, *zip(inputs, rules, strict=True))
        else:
            _refuse(f"np.{ufunc.__name__}")
        if target is None:
            return result
        target.value, target.node = result.value, result.node  # as in x *= 2
        return target

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function in (np.sum, np.mean, np.max, np.clip, np.reshape, np.swapaxes, np.copy):
            return getattr(inputs[0], function.__name__)(*inputs[1:], **options)
        if function in (np.zeros_like, np.ones_like):
            return Tracked(function(self.value))
        if function is not np.where or len(inputs) != 3:
            _refuse(f"np.{function.__name__}")
        test, a, b = map(value_of, inputs)
        return made(
            np.where(test, a, b).astype(np.float32),
            (inputs[1], lambda g: _summed_to(np.where(test, g, 0), np.shape(a))),
            (inputs[2], lambda g: _summed_to(np.where(test, 0, g), np.shape(b))),
        )

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **options: Any) -> NoReturn:
        _refuse(f"torch.{function.__name__}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        _refuse("a conversion to a NumPy array")

    def __float__(self) -> NoReturn:
        _refuse("a conversion to a float")

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            _refuse(f".{name}")
        raise AttributeError(name)


def _rule(slope: Callable[..., Any] | None, y: Floats, values: Sequence[Any], own: Any) -> Rule:
    shape = np.shape(own)
    if slope is None:
        return lambda g: _summed_to(g, shape)
    return lambda g: _summed_to(g * slope(y, *values), shape)


def _product(a: Any, b: Any) -> Tracked:
    left, right = np.asarray(value_of(a)), np.asarray(value_of(b))
    rows, columns = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
    whole = rows @ columns
    shape = (*whole.shape[:-2], *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ()))

    def by_left(g: Floats) -> Floats:
        return _summed_to(g.reshape(whole.shape) @ columns.mT, rows.shape).reshape(left.shape)

    def by_right(g: Floats) -> Floats:
        return _summed_to(rows.mT @ g.reshape(whole.shape), columns.shape).reshape(right.shape)

    return made(whole.reshape(shape).astype(np.float32), (a, by_left), (b, by_right))


def _summed_to(slope: Any, shape: tuple[int, ...]) -> Floats:
    """An input that was broadcast gets the gradients of all its copies."""
    if slope.shape != shape:
        padded = (1,) * (slope.ndim - len(shape)) + shape
        sizes = zip(reversed(padded), reversed(slope.shape), strict=False)
        axes = tuple(-1 - i for i, (size, full) in enumerate(sizes) if size < full)
        slope = slope.sum(axes).reshape(shape)
    return np.asarray(slope)
