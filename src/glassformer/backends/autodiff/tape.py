"""Reverse-mode automatic differentiation on NumPy arrays, by recording each op on a tape.

The autograd package does this too, but its arrays cannot be assigned to, as edits and batches need.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ...core.weights import Floats
from ...support.errors import InputError


class Fresh(NamedTuple):
    """A gradient that nothing else holds, so that others may be added to it in place."""

    grad: Floats


class Scattered(NamedTuple):
    """A gradient that is zero but at an index, which picks no entry twice."""

    index: Any
    grad: Floats
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def zeros(self) -> Floats:
        """Laid out as the value was, so that undoing a swap of axes takes no copy."""
        order = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])
        zeros = np.zeros([self.shape[axis] for axis in order], np.float32)
        return zeros.transpose([order.index(axis) for axis in range(len(order))])


# A vector-Jacobian product: from the gradient of an op's output to the gradient of one input.
Vjp: TypeAlias = Callable[[Floats], Floats | Fresh | Scattered]

_COUNTER = itertools.count()


class Node:
    """One recorded op. Numbers rise with time, so they give a topological order."""

    __slots__ = ("grad", "inputs", "is_parameter", "number")

    def __init__(self, inputs: Sequence[tuple["Node", Vjp]], is_parameter: bool = False) -> None:
        self.inputs, self.number, self.is_parameter = inputs, next(_COUNTER), is_parameter
        self.grad: Floats | None = None  # of a parameter, summed over the backward passes so far


def record(value: Any, *inputs: tuple[object, Vjp]) -> "Tracked":
    """Records an op's result with a VJP for each input. If all inputs are constants, so is it."""
    live = [(x.node, vjp) for x, vjp in inputs if isinstance(x, Tracked) and x.node]
    return Tracked(np.asarray(value), Node(live) if live else None)


def record_jointly(value: Any, inputs: Sequence[object], vjp: Callable[[Floats], Any]) -> "Tracked":
    """For an op whose one VJP gives the gradients of all its inputs."""
    waiting: dict[int, Floats] = {}
    live = [place for place, x in enumerate(inputs) if isinstance(x, Tracked) and x.node]

    def part(place: int, g: Floats) -> Floats:
        if place == live[0]:
            waiting.update((i, grad) for i, grad in enumerate(vjp(g)) if i in live)
        return waiting.pop(place)

    return record(value, *((inputs[place], partial(part, place)) for place in live))


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Tracked) else x


def backward(outputs: Sequence["Tracked"], wanted: Sequence["Tracked"]) -> list[Floats]:
    """The gradient of the outputs' sum with respect to each of `wanted`."""
    grads = _propagated(outputs, {x.node for x in wanted})
    return [np.array(grads[x.node]) if x.node in grads else np.zeros_like(x.value) for x in wanted]


def _propagated(outputs: Sequence["Tracked"], kept: Container[Node | None]) -> dict[Any, Floats]:
    """The gradients of the `kept` nodes and of the parameters."""
    nodes = set[Node]()
    pending = [output.node for output in outputs if output.node]
    grads = {output.node: np.ones_like(output.value) for output in outputs}
    while pending:
        if (node := pending.pop()) not in nodes:
            nodes.add(node)
            pending += [source for source, _ in node.inputs]
    owned = set[Node]()  # those whose gradient may be added to in place
    for node in sorted(nodes, key=lambda node: -node.number):
        grad = grads[node] if node in kept or node.is_parameter else grads.pop(node)
        for source, vjp in node.inputs:
            part, total = vjp(grad), grads.get(source)
            if isinstance(part, Scattered):
                if source not in owned:
                    total = grads[source] = part.zeros() if total is None else total.copy()
                grads[source][part.index] += part.grad
            else:
                values = (
                    part.grad if isinstance(part, Fresh) else part.astype(np.float32, copy=False)
                )
                if source in owned:
                    grads[source] += values
                else:
                    grads[source] = values if total is None else total + values
            if total is not None or isinstance(part, Fresh):
                owned.add(source)
    return grads


def _refuse(what: str) -> NoReturn:
    raise InputError(
        f"A gradient cannot pass through {what} on this backend. It passes through arithmetic, @, "
        "indexing, reshape, sum, mean, max, clip, log_softmax, and NumPy's exp, log, sqrt, tanh, abs, "
        "maximum, minimum and where. To read its numbers with no gradient, use .numpy() or .item(). "
        'For anything else, load the model with backend="torch".'
    )


# For each function, its derivative with respect to each input, given the result y and the inputs.
_DERIVATIVES: dict[Any, tuple[Callable[..., Any] | None, ...]] = {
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
    """An array on the tape, or a constant if it has no node. Copies share the read-only value."""

    __slots__ = ("dtype", "ndim", "node", "shape", "value")

    def __init__(self, value: Floats, node: Node | None = None) -> None:
        self.value, self.node = value, node
        self.shape, self.ndim, self.dtype = value.shape, value.ndim, value.dtype

    @property
    def T(self) -> "Tracked":  # noqa: N802 (NumPy's name)
        return record(self.value.T, (self, np.transpose))

    @property
    def requires_grad(self) -> bool:
        return self.node is not None

    def backward(self) -> None:
        """Adds this number's gradient to the `grad` of each parameter that it depends on."""
        if self.value.size != 1 or not self.node:
            raise InputError(
                "backward needs one number that depends on a parameter, such as a loss."
            )
        with np.errstate(all="ignore"):  # the optimizer refuses a gradient that is not finite
            for node, grad in _propagated([self], ()).items():
                node.grad = grad if node.grad is None else node.grad + grad

    def item(self) -> float:
        """Its one number. No gradient passes through that."""
        return float(self.value.item())

    def numpy(self) -> Floats:
        """A copy of its numbers. No gradient passes through that."""
        return self.value.copy()

    __learned__ = numpy

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value})"

    def __format__(self, style: str) -> str:
        return format(self.item(), style) if style else repr(self)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Tracked"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Tracked":
        shape, strides = self.shape, self.value.strides
        parts = index if isinstance(index, tuple) else (index,)

        def scatter(grad: Floats) -> Floats | Scattered:
            is_rising = (
                isinstance(index, np.ndarray)
                and index.ndim == 1
                and (np.diff(index, prepend=-1) > 0).all()
            )
            if is_rising or not any(isinstance(part, np.ndarray | list) for part in parts):
                return Scattered(index, grad, shape, strides)
            whole = np.zeros(shape, np.float32)
            np.add.at(whole, index, grad)  # the index may repeat
            return whole

        return record(self.value[index], (self, scatter))

    def __setitem__(self, index: Any, new: Any) -> None:
        value, shape = self.value.copy(), np.shape(value_of(new))
        value[index] = value_of(new)

        def unassigned(grad: Floats) -> Floats:
            grad = grad.copy()
            grad[index] = 0
            return grad

        self.become(record(value, (self, unassigned), (new, lambda g: _summed_to(g[index], shape))))

    def become(self, result: "Tracked") -> None:
        """For an operation in place."""
        self.value, self.node = result.value, result.node

    def copy(self) -> "Tracked":
        return Tracked(self.value, self.node)

    def reshape(self, *shape: Any) -> "Tracked":
        before = self.shape
        return record(self.value.reshape(*shape), (self, lambda g: g.reshape(before)))

    def swapaxes(self, a: int, b: int) -> "Tracked":
        return record(self.value.swapaxes(a, b), (self, lambda g: g.swapaxes(a, b)))

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "Tracked":
        total, shape = self.value.sum(axis, keepdims=True), self.shape
        result = total if keepdims else total.squeeze(axis)
        return record(result, (self, lambda g: np.broadcast_to(g.reshape(total.shape), shape)))

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        total = self.sum(axis, keepdims=keepdims)
        return total / (self.value.size // total.value.size)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Any:
        is_largest = self.value == self.value.max(axis, keepdims=True)
        shares = np.float32(is_largest / is_largest.sum(axis, keepdims=True))
        return (np.where(is_largest, self, 0) * shares).sum(axis, keepdims=keepdims)

    def softmax(self, axis: int = -1) -> Any:
        return np.exp(self.log_softmax(axis))

    def log_softmax(self, axis: int = -1) -> "Tracked":
        y = self.value - self.value.max(axis, keepdims=True)
        y -= np.log(np.exp(y).sum(axis, keepdims=True))
        return record(y, (self, lambda g: g - np.exp(y) * g.sum(axis, keepdims=True)))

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
        elif ufunc in _DERIVATIVES:
            y = np.asarray(ufunc(*values), np.float32)
            pairs = zip(_DERIVATIVES[ufunc], values, strict=True)
            vjps = [_vjp(derivative, y, values, np.shape(x)) for derivative, x in pairs]
            result = record(y, *zip(inputs, vjps, strict=True))
        else:
            _refuse(f"np.{ufunc.__name__}")
        if target is None:
            return result
        target.become(result)  # as in x *= 2
        return target

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function in (np.sum, np.mean, np.max, np.clip, np.reshape, np.swapaxes, np.copy):
            return getattr(inputs[0], function.__name__)(*inputs[1:], **options)
        if function in (np.zeros_like, np.ones_like):
            return Tracked(function(self.value))
        if function is not np.where or len(inputs) != 3:
            _refuse(f"np.{function.__name__}")
        test, a, b = map(value_of, inputs)
        return record(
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


class Parameter(Tracked):
    """An array that is learned. Assignment and `-=` change its numbers, and are not recorded."""

    __slots__ = ("ops",)
    node: Node

    def __init__(self, value: Floats, ops: Any) -> None:
        super().__init__(value, Node([], is_parameter=True))
        self.ops = ops

    @property
    def grad(self) -> Floats | None:
        return self.node.grad

    @grad.setter
    def grad(self, grad: Floats | None) -> None:
        self.node.grad = grad

    def become(self, result: Tracked) -> None:
        self.value[...] = result.value


def _vjp(derivative: Any, y: Floats, values: Sequence[Any], shape: tuple[int, ...]) -> Vjp:
    if derivative is None:
        return lambda g: _summed_to(g, shape)
    return lambda g: _summed_to(g * derivative(y, *values), shape)


def _product(a: Any, b: Any) -> Tracked:
    left, right = np.asarray(value_of(a)), np.asarray(value_of(b))
    rows, columns = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
    whole = rows @ columns
    shape = (*whole.shape[:-2], *left.shape[-2:-1], *(right.shape[-1:] if right.ndim > 1 else ()))

    def by_left(g: Floats) -> Floats:
        return _summed_to(g.reshape(whole.shape) @ columns.mT, rows.shape).reshape(left.shape)

    def by_right(g: Floats) -> Floats:
        return _summed_to(rows.mT @ g.reshape(whole.shape), columns.shape).reshape(right.shape)

    return record(whole.reshape(shape).astype(np.float32), (a, by_left), (b, by_right))


def _summed_to(grad: Any, shape: tuple[int, ...]) -> Floats:
    """An input that was broadcast gets the gradients of all its copies."""
    if grad.shape != shape:
        padded = (1,) * (grad.ndim - len(shape)) + shape
        sizes = zip(reversed(padded), reversed(grad.shape), strict=False)
        axes = tuple(-1 - i for i, (size, full) in enumerate(sizes) if size < full)
        grad = grad.sum(axes).reshape(shape)
    return np.asarray(grad)
