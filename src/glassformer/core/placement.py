"""Resolves an edit against one tap of one sequence: the indices and the broadcast value."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..support.errors import InputError
from ..support.foreign import as_numpy
from .config import Config
from .edits import SELECTORS, Apply, Edit, Noise, WithValue, is_learned
from .ops import Array, Ops
from .taps import Tap
from .weights import Ints

_SELECTOR_OF_AXIS = {
    "pos": "pos",
    "query": "pos",
    "head": "head",
    "d_mlp": "neuron",
    "key": "key",
    "feature": "feature",
}


class Placement:
    """An edit checked against a tap, for a prompt of `length` tokens that may grow to `reach`."""

    def __init__(
        self, edit: Edit, tap: Tap, config: Config, length: int, reach: int, source: int = 0
    ) -> None:
        self.edit, self.tap = edit, tap
        self._shape = tap.shape(config, length, source)
        reaches = {"pos": source if tap.in_source else reach}
        reaches["key"] = source if tap.keys_in_source else reach
        selectors = [_SELECTOR_OF_AXIS[axis] for axis in tap.axes if axis in _SELECTOR_OF_AXIS]
        for name in SELECTORS:
            if name not in selectors and getattr(edit, name) is not None:
                raise InputError(
                    f"{tap.name} has the axes {_brackets(tap.axes)}, so it cannot be selected by "
                    f"{name}, only by {' and '.join(selectors)}."
                )
        if "key" in selectors and edit.key is None:  # it grows, and `_operand` keeps up with it
            selectors.remove("key")
        if "key" in tap.axes and isinstance(edit, Noise):
            raise InputError(f"Noise cannot go on {tap.name}. Put it on queries or keys.")
        # The axes that can be selected are always the leading ones.
        self._single = [isinstance(getattr(edit, name), int) for name in selectors]
        self._listed = [isinstance(getattr(edit, name), tuple) for name in selectors]
        self._chosen = [
            indices(name, getattr(edit, name), size, reaches.get(name, size))
            for name, size in zip(selectors, self._shape, strict=False)
        ]
        self._value: np.ndarray | None = None
        self._learned: Array = None
        if isinstance(edit, WithValue):
            value = as_numpy(edit.value)
            if is_learned(edit.value):
                # Fit 1-based indices into the tensor, so that a gather keeps its gradient.
                self._learned = edit.value
                value = np.arange(1, value.size + 1).reshape(value.shape)
            self._value = self._fit(value)
        if not isinstance(edit, Apply):
            self._drop_repeats()

    @property
    def depends_on_position(self) -> bool:
        varies = self._value is not None and self._value.shape[self.tap.position_axis] > 1
        is_selected = self.edit.pos is not None or self.edit.key is not None
        return varies or is_selected or isinstance(self.edit, Noise)

    @property
    def first_position(self) -> int:
        """The earliest position that the edit changes. Every one depends on the source."""
        return 0 if self.tap.in_source else int(self._chosen[self.tap.position_axis].min())

    def positions(self, start: int, count: int) -> Ints:
        """The edited positions among `count` from `start`. None is edited before its keys exist."""
        is_growing = self.edit.key is not None and not self.tap.keys_in_source
        if is_growing and self._chosen[2].min() >= start + count:
            return self._chosen[1][:0]
        return self._chosen[self.tap.position_axis][self._within(start, count)]

    def apply(self, x: Array, start: int, ops: Ops, reads: Sequence[Array] = ()) -> Array:
        """A copy of `x`, which begins at position `start`, with the edit made."""
        axis = self.tap.position_axis
        within = self._within(start, x.shape[axis])
        chosen = list(self._chosen)
        chosen[axis] = chosen[axis][within] - start
        if self.edit.key is not None:
            chosen[2] = chosen[2][chosen[2] < x.shape[2]]
        index = np.ix_(*chosen)
        if isinstance(self.edit, Apply):
            changed = self._call(x[index], reads, ops)
        else:
            operands = [] if self._value is None else [self._operand(within, x.shape, ops)]
            if isinstance(self.edit, Noise):
                operands = [ops.array(self._noise(self.edit, chosen, start))]
            with np.errstate(invalid="ignore", over="ignore"):  # masked scores are infinite
                changed = self.edit._change(x[index], *operands)
        x = ops.copy(x)
        x[index] = changed
        return x

    def _within(self, start: int, count: int) -> Ints:
        positions = self._chosen[self.tap.position_axis]
        return np.flatnonzero((positions >= start) & (positions < start + count))

    def _noise(self, edit: Noise, chosen: Sequence[Ints], start: int) -> np.ndarray:
        """Seeds each position separately, so the noise does not depend on caching or selection."""
        site = zlib.crc32(self.tap.name.encode())
        rows = []
        for position in (chosen[0] + start).tolist():
            random = np.random.default_rng([edit.seed, site, position])
            row = random.standard_normal(self._shape[1:], np.float32)
            rows.append(row[np.ix_(*chosen[1:])])
        return np.stack(rows) * np.float32(edit.deviation)

    def _operand(self, within: Ints, shape: tuple[int, ...], ops: Ops) -> Array:
        value, axis = self._value, self.tap.position_axis
        assert value is not None
        if value.shape[axis] > 1:
            value = value.take(within, axis)
        if self.edit.key is not None and value.shape[2] > 1:
            value = value[..., self._chosen[2] < shape[2]]
        elif "key" in self.tap.axes and value.shape[2] > 1:  # keys past the prompt get zeros
            value = np.pad(value, [(0, 0), (0, 0), (0, max(0, shape[2] - value.shape[2]))])
            value = value[..., : shape[2]]
        if self._learned is None:
            return ops.array(value)
        zero = ops.array(np.zeros(1, np.float32))
        return ops.concatenate([zero, ops.adopt(self._learned).reshape(-1)])[value]

    def _drop_repeats(self) -> None:
        """Of an index that is given twice, the last counts, as in NumPy's assignment."""
        for axis, chosen in enumerate(self._chosen):
            if self._listed[axis] and len(set(chosen.tolist())) < len(chosen):
                _, from_end = np.unique(chosen[::-1], return_index=True)
                kept = len(chosen) - 1 - from_end
                self._chosen[axis] = chosen[kept]
                if self._value is not None and self._value.shape[axis] > 1:
                    self._value = self._value.take(kept, axis)

    def _call(self, part: Array, reads: Sequence[Array], ops: Ops) -> Array:
        """Run an Apply's function on the selection as NumPy would index it, and check the result."""
        given = part[tuple(0 if single else slice(None) for single in self._single)]
        changed = self.edit._change(given, *reads)
        shape = getattr(changed, "shape", () if isinstance(changed, int | float) else None)
        if shape is None or not _broadcasts(tuple(shape), tuple(given.shape)):
            got = repr(changed) if shape is None else f"the shape {_brackets(shape)}"
            raise InputError(
                f"The function on {self.tap.name} must return an array of shape "
                f"{_brackets(given.shape)}, not {got}."
            )
        whole = ops.copy(given.reshape(-1)).reshape(given.shape)
        whole[...] = ops.adopt(changed)
        return whole.reshape(part.shape)

    def _fit(self, value: np.ndarray) -> np.ndarray:
        """The value with every axis of the tap, each either 1 or as long as its selection."""
        rank = len(self._shape)
        kept = [a for a in range(rank) if a >= len(self._single) or not self._single[a]]
        readings = {}
        for axes in (list(range(rank)), kept):  # as the whole tap, and as the selection
            if value.ndim <= len(axes):
                sizes = dict(zip(reversed(axes), reversed(value.shape), strict=False))
                shape = tuple(sizes.get(axis, 1) for axis in range(rank))
                if all(self._fits(axis, size) for axis, size in enumerate(shape)):
                    readings[shape] = value.reshape(shape)
        if len(readings) > 1:
            raise InputError(
                f"A value of shape {_brackets(value.shape)} fits {self.tap.name} in two ways. Give "
                f"it all the axes {_brackets(self.tap.axes)}, with length 1 where it is to repeat."
            )
        if not readings:
            selection = [self._selected(axis) for axis in kept]
            raise InputError(
                f"A value of shape {_brackets(value.shape)} does not fit {self.tap.name}. Its axes "
                f"are {_brackets(self.tap.axes)}: give the whole {_brackets(self._shape)}, the "
                f"selection {_brackets(selection)}, or a shape that broadcasts to either."
            )
        (value,) = readings.values()
        is_whole_tap = _broadcasts(value.shape, self._shape)
        for axis, chosen in enumerate(self._chosen):
            size = value.shape[axis]
            if size > 1:
                chosen = self._chosen[axis] = chosen[: self._selected(axis)]
                spans_axis = size == self._shape[axis] and chosen.max() < size
                if size != len(chosen) or (spans_axis and is_whole_tap):
                    value = value.take(chosen, axis)
                elif spans_axis and (chosen != np.arange(size)).any():
                    raise InputError(
                        f"The {self.tap.axes[axis]} axis of the value for {self.tap.name} may be in "
                        "the order that you listed, or in the model's. Sort the list, and give the "
                        "value in that order."
                    )
        return value

    def _selected(self, axis: int) -> int:
        """How many entries a value needs along an axis. An open range stops at the prompt's end."""
        if axis >= len(self._chosen):
            return self._shape[axis]
        is_key = self.tap.axes[axis] == "key"
        given = self.edit.key if is_key else self.edit.pos
        is_open = given is None or getattr(given, "stop", 0) is None
        if is_open and (is_key or axis == self.tap.position_axis):
            return int((self._chosen[axis] < self._shape[axis]).sum())
        return len(self._chosen[axis])

    def _fits(self, axis: int, size: int) -> bool:
        count = self._selected(axis)
        if size == 1 or size == count > 0:
            return True
        is_whole_axis = size == self._shape[axis]
        return is_whole_axis and count > 0 and bool(self._chosen[axis][:count].max() < size)


def indices(name: str, selection: Any, size: int, reach: int) -> Ints:
    """Negative numbers count back from `size`, and all must be under `reach`."""
    if selection is None:
        return _arange(reach.bit_length())[:reach]
    if isinstance(selection, slice):
        start, stop = (
            max(0, end + size) if end is not None and end < 0 else end
            for end in (selection.start, selection.stop)
        )
        if span := range(reach)[start:stop]:
            return _arange(reach.bit_length())[span.start : span.stop]
        raise InputError(f"{name} {selection} selects nothing: it runs from 0 to {reach - 1}.")
    numbers = [selection] if isinstance(selection, int) else selection
    for number in (min(numbers), max(numbers)):
        if not -size <= number < reach:
            raise InputError(
                f"{name} {number} is out of range: use 0 to {reach - 1}, or -{size} to -1 to count "
                f"from the {'end of the prompt' if name in ('pos', 'key') else 'end'}."
            )
    chosen = np.array(numbers)
    return np.where(chosen < 0, chosen + size, chosen)


@cache
def _arange(bits: int) -> Ints:
    """A shared range of indices. Placements take views of it, so queued edits cost no memory."""
    return np.arange(2**bits)


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _brackets(sizes: Sequence[object]) -> str:
    return f"[{', '.join(map(str, sizes))}]"
