"""Takes Python out of decoding: records one step's ops, and replays them in C++, as CUDA graphs do.

The family's own code runs on `Recorded` arrays, which have shapes and no numbers. It runs twice, for
one sequence and for the most. If it does anything that is not known here, or if the two recordings
differ, there is no replay and each step runs in Python. Both ways give the same bits.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, cast

import numpy as np

from ..core.ops import Array, LayerCache, Ops, Span
from ..core.run import MOST_REPLAYED, Replay, Run, Segment
from ..core.weights import Floats, Rotary
from . import _kernels

Op = _kernels.Op
Operand = tuple[int, int, int]  # a slot, a first column and a number of columns

_ARITHMETIC: dict[np.ufunc, Op] = {
    np.add: Op.add,
    np.subtract: Op.subtract,
    np.multiply: Op.multiply,
    np.divide: Op.divide,
}


def record(
    step: Callable[[Array, Run], Array], width: int, ops: Any, on: Callable[[Any], Ops]
) -> Replay | None:
    """`step` takes [row, width]. `on` gives a copy of the native `ops` with another `cpu`."""
    recordings = []
    try:
        for rows in (1, MOST_REPLAYED):
            recorder = _Recorder(rows)
            run = _RecordingRun(on(recorder), recorder, ops)
            result = recorder.operand(step(recorder.new_input(width), run))
            recordings.append((recorder.slots, recorder.steps, recorder.inputs, result))
    except Exception:  # if the fault is the model's own, Python's way will meet it and report it
        return None
    if recordings[0] != recordings[1]:
        return None
    program, rotaries, caches = (
        ops.cpu.program(*recordings[1]),
        list(recorder.tables),
        recorder.caches,
    )

    def replay(x: Array, run: Run) -> Array:
        inputs = [x, *map(run.rotary_table, rotaries)]
        held = [[cache_of(segment) for segment in run.segments] for cache_of in caches]
        return program.run(inputs, held, [segment.position for segment in run.segments])

    return replay


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "This array has no numbers, because a decoding step was being recorded. To run every step "
        "in Python, set GLASSFORMER_REPLAY=0."
    )


class _Slot:
    """Memory for one op's result. Once Python lets go of that, a later op writes there."""

    def __init__(self, number: int, block: Floats, free: list[int]) -> None:
        self.number, self.block, self._free = number, block, free

    def __del__(self) -> None:
        self._free.append(self.number)


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """A view of a slot. NumPy works out reshapes and slices, on memory that is never touched."""

    def __init__(self, recorder: "_Recorder", slot: _Slot, view: Floats) -> None:
        if view is not slot.block and view.base is not slot.block:  # NumPy has made a copy
            _refuse()
        self.recorder, self.slot, self.view, self.shape = recorder, slot, view, view.shape

    def __len__(self) -> int:
        return len(self.view)

    def __iter__(self) -> Iterator["Recorded"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Recorded":
        return Recorded(self.recorder, self.slot, self.view[index])

    def reshape(self, *shape: Any) -> "Recorded":
        return Recorded(self.recorder, self.slot, self.view.reshape(*shape))

    def swapaxes(self, a: int, b: int) -> "Recorded":
        return Recorded(self.recorder, self.slot, self.view.swapaxes(a, b))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Recorded":
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or ufunc not in _ARITHMETIC:
            _refuse()
        return self.recorder.arithmetic(_ARITHMETIC[ufunc], inputs[0], inputs[1], out)

    __array__ = __array_function__ = __bool__ = __getattr__ = __repr__ = _refuse


class _Recorder:
    """Stands in for `_kernels.Cpu`, and notes each call in the form of native/program.h."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.slots: list[int | bytes] = []  # a width, or a constant
        self.steps: list[tuple[Op, list[Operand], Sequence[float], _kernels.Matrix | None]] = []
        self.inputs: list[int] = []
        self.tables: dict[Rotary, Recorded] = {}  # the inputs after the first
        self.caches: list[Callable[[Segment], LayerCache]] = []
        self._free = defaultdict[int, list[int]](list)  # by width

    def new_input(self, width: int) -> Recorded:
        self._free.clear()  # it is filled at the start, so no earlier op may write there
        x = self._new(width)
        self.inputs.append(x.slot.number)
        return x

    def operand(self, x: Recorded) -> Operand:
        """It must be the same stretch of each row."""
        view, block = x.view, x.slot.block
        if x.recorder is not self or view.ndim < 2 or len(view) != self.rows:
            _refuse()
        if view is block:
            return x.slot.number, 0, block.shape[1]
        if (self.rows > 1 and view.strides[0] != block.strides[0]) or not view[0].flags.contiguous:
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
        for head in np.ndindex(x.shape[1:-1]):  # there is just one, unless heads have own norms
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
        block = np.empty((self.rows, width), np.float32)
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
        row = np.empty((1, *shape), np.float32)
        row[:] = value
        self.slots.append(row.tobytes())
        return len(self.slots) - 1, 0, row.size


class _RecordingRun(Run):
    """A run of any sequences: their tokens, positions and caches are not known yet."""

    def __init__(self, recording_ops: Ops, recorder: _Recorder, ops: Ops) -> None:
        super().__init__(
            recording_ops, cast("Any", [SimpleNamespace(hooks=None)] * recorder.rows), {}
        )
        self._recorder, self._real_ops = recorder, ops

    def _moved(self, layer: int, scope: str, segments: Sequence[Segment]) -> Run:
        run = super()._moved(layer, scope, segments)
        vars(run).update(_recorder=self._recorder, _real_ops=self._real_ops)
        return run

    def rotary_table(self, rotary: Rotary) -> Array:
        tables = self._recorder.tables
        if rotary not in tables:
            tables[rotary] = self._recorder.new_input(2 * len(rotary.frequencies))
        return tables[rotary]

    def append_cache(self, keys: Array, values: Array) -> list[Span]:
        layer, ops, (_, heads, d_head) = self._layer, self._real_ops, keys.shape
        spans = self._spans(lambda segment: segment.cache.layer(layer, ops, heads, d_head))
        self.ops.append_cache(keys, values, spans)
        return spans

    def source_spans(self) -> list[Span]:
        layer = self._layer
        return self._spans(lambda segment: segment.source[layer] if segment.source else None)

    def _spans(self, cache_of: Callable[[Segment], LayerCache]) -> list[Span]:
        """One stands for all, and its cache is a number."""
        self._recorder.caches.append(cache_of)
        return [(len(self._recorder.caches) - 1, 0, 1)]
