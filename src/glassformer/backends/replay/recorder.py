"""Notes the ops that a family's own code calls, by running it on arrays with shapes and no numbers.

Whatever is not known here raises an error, so that nothing is left out of a recording silently.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...core.ops import Array, LayerCache, Span
from ...core.run import PositionTable, Run, Segment
from ...core.weights import Embedding, Floats, Ints
from .. import _kernels
from ..native import NativeOps

Op = _kernels.Op
Operand = tuple[int, int, int]  # a slot, a first column and a number of columns

_ARITHMETIC: dict[np.ufunc, Op] = {
    np.add: Op.add,
    np.subtract: Op.subtract,
    np.multiply: Op.multiply,
    np.divide: Op.divide,
}


_ROWS = 2  # stand for any number. With one, a slice of the rows would pass for all of them


class UnrecordableError(TypeError):
    """The step does something that a recording cannot hold, so it must run in Python."""


def _refuse(*_: object, **__: object) -> NoReturn:
    raise UnrecordableError


class _Slot:
    """Memory for one op's result. Once Python lets go of that, a later op writes there."""

    def __init__(self, number: int, block: Floats, free: list[int]) -> None:
        self.number, self.block, self._free = number, block, free

    def __del__(self) -> None:
        self._free.append(self.number)


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """A view of a slot. NumPy works out reshapes and slices, on memory that is never touched."""

    def __init__(self, recorder: "Recorder", slot: _Slot, view: Floats) -> None:
        if view is not slot.block and view.base is not slot.block:  # NumPy has made a copy
            _refuse()
        self.recorder, self.slot, self.view, self.shape = recorder, slot, view, view.shape

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, index: Any) -> "Recorded":
        return Recorded(self.recorder, self.slot, self.view[index])

    def reshape(self, *shape: Any) -> "Recorded":
        return Recorded(self.recorder, self.slot, self.view.reshape(*shape))

    def swapaxes(self, a: int, b: int) -> "Recorded":
        return Recorded(self.recorder, self.slot, self.view.swapaxes(a, b))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Recorded":
        (out,) = options.pop("out", [None])  # as in x += y
        if method != "__call__" or options or ufunc not in _ARITHMETIC:
            _refuse()
        return self.recorder.arithmetic(_ARITHMETIC[ufunc], inputs[0], inputs[1], out)

    __array__ = __array_function__ = __bool__ = __getattr__ = _refuse


@dataclass(frozen=True)
class _Indices:
    """A run's ids or positions, which a recording can only look up in a table."""

    are_ids: bool
    offset: int = 0

    def __add__(self, offset: int) -> "_Indices":
        return _Indices(self.are_ids, self.offset + offset)


class Recorder:
    """Stands in for `_kernels.Cpu`, and notes each call in the form of native/program.h."""

    def __init__(self) -> None:
        self.slots: list[int | bytes] = []  # a width, or a constant
        self.steps: list[tuple[Op, list[Operand], Sequence[float], _kernels.Matrix | None]] = []
        # The slots that are filled before each step, by the token or by its position.
        self.by_token: dict[int, Embedding] = {}
        self.by_position: dict[int, PositionTable] = {}
        self.caches: list[Callable[[Segment], LayerCache]] = []
        self._free = defaultdict[int, list[int]](list)  # by width

    def new_input(self, width: int) -> Recorded:
        self._free.clear()  # it is filled at the start, so no earlier op may write there
        return self._new(width)

    def operand(self, x: Recorded) -> Operand:
        """It must be the same stretch of each row."""
        view, block = x.view, x.slot.block
        if view.ndim < 2 or len(view) != _ROWS:
            _refuse()
        if view.size == block.size and view.flags.contiguous:
            return x.slot.number, 0, block.shape[1]
        if view.strides[0] != block.strides[0] or not view[0].flags.contiguous:
            _refuse()
        return x.slot.number, (view.ctypes.data - block.ctypes.data) // view.itemsize, view[0].size

    def arithmetic(self, op: Op, a: Any, b: Any, out: Recorded | None) -> Recorded:
        shape = (a if isinstance(a, Recorded) else b).shape
        if isinstance(b, Recorded) and b.shape not in (shape, (*shape[:-1], 1)):
            _refuse()
        operands = [
            self.operand(x) if isinstance(x, Recorded) else self._constant(x, shape[1:])
            for x in (a, b)
        ]
        if out is None:
            out = self._like(shape)
        elif out is not a or (isinstance(b, Recorded) and b.slot is a.slot):
            _refuse()
        if operands[1][2] not in (1, operands[0][2]):
            _refuse()
        return self._note(op, out, operands)

    def linear(self, x: Recorded, matrix: _kernels.Matrix, bias: Floats | None) -> Recorded:
        if len(x.shape) != 2:
            _refuse()
        operands = [self.operand(x), *self._constants(bias)]
        return self._note(Op.linear, self._new(matrix.outputs), operands, matrix=matrix)

    def layer_norm(self, x: Recorded, gain: Floats, bias: Floats, epsilon: float) -> Recorded:
        return self._norm(Op.layer_norm, x, self._constants(gain, bias), epsilon)

    def rms_norm(self, x: Recorded, gain: Floats, epsilon: float) -> Recorded:
        return self._norm(Op.rms_norm, x, self._constants(gain), epsilon)

    def rotate(self, x: Recorded, cos_sin: Recorded) -> Recorded:
        operands = [self.operand(x), self.operand(cos_sin)]
        return self._note(Op.rotate, self._like(x.shape), operands, x.shape[-1])

    def activate(self, x: Recorded, activation: _kernels.Activation) -> Recorded:
        return self._note(Op.activate, self._like(x.shape), [self.operand(x)], activation.value)

    def soft_cap(self, x: Recorded, cap: float) -> Recorded:
        return self._note(Op.soft_cap, self._like(x.shape), [self.operand(x)], cap)

    def append_cache(self, keys: Recorded, values: Recorded, spans: Sequence[Span]) -> None:
        self._note(Op.append_cache, keys, [self.operand(values)], spans[0][0])

    def attend(self, queries: Recorded, spans: Sequence[Span], *rule_and_bias: Any) -> Recorded:
        *rule, bias = rule_and_bias
        operands = [self.operand(queries), *self._constants(bias)]
        settings = spans[0][0], *rule, queries.shape[1]
        return self._note(Op.attend, self._like(queries.shape), operands, *settings)

    def _norm(self, op: Op, x: Recorded, weights: list[Operand], epsilon: float) -> Recorded:
        out = self._like(x.shape)
        if len(x.shape) == 2:
            return self._note(op, out, [self.operand(x), *weights], epsilon)
        for head in np.ndindex(x.shape[1:-1]):
            own = (slice(None), *head)
            self._note(op, out[own], [self.operand(x[own]), *weights], epsilon)
        return out

    def _note(
        self, op: Op, out: Recorded, operands: list[Operand], *settings: float, matrix: Any = None
    ) -> Recorded:
        self.steps.append((op, [self.operand(out), *operands], list(map(float, settings)), matrix))
        return out

    def _new(self, width: int) -> Recorded:
        free = self._free[width]
        if not free:
            free.append(len(self.slots))
            self.slots.append(width)
        block = np.empty((_ROWS, width), np.float32)
        return Recorded(self, _Slot(free.pop(), block, free), block)

    def _like(self, shape: tuple[int, ...]) -> Recorded:
        flat = self._new(math.prod(shape[1:]))
        return flat if len(shape) == 2 else flat.reshape(shape)

    def _constants(self, *arrays: Floats | None) -> list[Operand]:
        return [self._constant(array, array.shape) for array in arrays if array is not None]

    def _constant(self, value: Any, shape: tuple[int, ...]) -> Operand:
        """The same for every row."""
        if np.result_type(value, np.float32) != np.float32:
            _refuse()
        if np.shape(value) != shape:
            value = np.broadcast_to(value, (1, *shape))
        self.slots.append(np.asarray(value, np.float32).tobytes())
        return len(self.slots) - 1, 0, math.prod(shape)


class RecordingRun(Run):
    """A run of any sequences: their tokens, positions and caches are not known yet."""

    ids: Any = _Indices(are_ids=True)
    positions: Any = _Indices(are_ids=False)

    def __init__(self, recorder: Recorder, ops: NativeOps) -> None:
        recording_ops: Any = ops.with_cpu(recorder)
        recording_ops.embed = self._embed
        super().__init__(recording_ops, (), {})
        self._recorder, self._real_ops = recorder, ops

    def by_position(self, table: PositionTable) -> Array:
        if table not in self._by_position:
            x = self._by_position[table] = self._recorder.new_input(table(np.array([0])).shape[1])
            self._recorder.by_position[x.slot.number] = table
        return self._by_position[table]

    def _embed(self, indices: Ints | _Indices, w: Embedding) -> Array:
        embed = partial(self._real_ops.embed, w=w)
        if not isinstance(indices, _Indices):
            return embed(indices)
        if not indices.are_ids:
            return self.by_position(lambda positions: embed(positions + indices.offset))
        if indices.offset:
            _refuse()
        x = self._recorder.new_input(w.weight.shape[1])
        self._recorder.by_token[x.slot.number] = w
        return x

    def append_cache(self, keys: Array, values: Array) -> list[Span]:
        layer, ops, (_, heads, d_head) = self.layer, self._real_ops, keys.shape
        spans = self._spans(lambda segment: segment.cache.layer(layer, ops, heads, d_head))
        self.ops.append_cache(keys, values, spans)
        return spans

    def source_spans(self) -> list[Span]:
        layer = self.layer
        return self._spans(lambda segment: segment.source[layer] if segment.source else None)

    def _spans(self, cache_of: Callable[[Segment], LayerCache]) -> list[Span]:
        """One stands for all, and its cache is a number."""
        self._recorder.caches.append(cache_of)
        return [(len(self._recorder.caches) - 1, 0, 1)]
