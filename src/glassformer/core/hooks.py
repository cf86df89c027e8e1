"""What one call does to one sequence's taps: the edits that it makes and the values that it keeps."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..support.errors import InputError
from .config import Config
from .edits import Apply, Edit
from .marks import EncodedPrompt
from .ops import Array, Ops
from .placement import Placement
from .taps import CACHED, LARGE, OWN_MEANING, Tap, matching
from .weights import Floats, Ints


class Hooks:
    """For a prompt that may grow to `reach` tokens."""

    def __init__(
        self,
        taps: Mapping[str, Tap],
        config: Config,
        ops: Ops,
        prompt: EncodedPrompt,
        reach: int,
        record: Sequence[Tap],
        edits: Sequence[Edit],
        rows: Sequence[int] | None = None,
        watch: Callable[[Array], Array] | None = None,
        lacking: frozenset[tuple[str, int | None]] = frozenset(),
    ) -> None:
        """`rows` are the positions to record, if not all. With `watch`, their gradients are wanted."""
        self.rows, self.lacking = rows, lacking
        self._watch = watch
        self._recorded_names = {tap.name for tap in record}
        self.watched: dict[str, Array] = {}  # the values to differentiate with respect to
        self._ops, self._taps = ops, taps
        self.recorded, self.edits = record, tuple(edits)
        self._placements: dict[str, list[tuple[Placement, list[Tap]]]] = defaultdict(list)
        self._chunks: dict[str, dict[int, Array]] = {tap.name: {} for tap in record}
        # Taps that cannot be computed in chunks, because an Apply or a gradient needs them whole.
        self.applied: list[Tap] = list(record) if watch else []
        self._read_by_functions: set[str] = set()
        for edit in edits:
            for tap in matching(taps, edit.tap, to_edit=True):
                reads = [_earlier(taps, tap, name) for name in getattr(edit, "reads", ())]
                placement = Placement(edit, tap, config, len(prompt), reach, len(prompt.source))
                self._placements[tap.name].append((placement, reads))
                self._chunks |= {read.name: {} for read in reads}
                self._read_by_functions |= {read.name for read in reads}
                if isinstance(edit, Apply):
                    self.applied.append(tap)
        self.names = frozenset(self._chunks) | frozenset(self._placements)
        # Fused ops would skip a tap that a user has added, so they are off in that tap's scope.
        own = [name for name in self.names if taps[name].meaning == OWN_MEANING]
        self.names |= {f"{name.rpartition('.')[0]}.*" for name in own}
        if ("norm", None) in lacking:  # so that nobody takes the read-out for the model's own
            self.names |= {"ln_final.out"} & taps.keys()
        self.touches_source = any(taps[name].in_source for name in self.names if name in taps)
        self.has_large_taps = any(name.endswith(LARGE) for name in self.names)

    @property
    def depends_on_position(self) -> bool:
        return any(p.depends_on_position for pairs in self._placements.values() for p, _ in pairs)

    def needed_for(self, edits: Sequence[Edit]) -> set[str]:
        """The taps that a pass must compute in order to apply these edits."""
        placements = (placement for pairs in self._placements.values() for placement, _ in pairs)
        own = set(map(id, edits))
        return {p.tap.name for p in placements if id(p.edit) in own} | self._read_by_functions

    def first_positions(self, edits: Sequence[Edit]) -> list[int]:
        """The first position that must be recomputed, for each of these edits and each Apply."""
        own = set(map(id, edits))
        return [
            0 if reads and "key" in placement.tap.axes else placement.first_position
            for pairs in self._placements.values()
            for placement, reads in pairs
            if isinstance(placement.edit, Apply) or id(placement.edit) in own
        ]

    def visit(
        self, name: str, x: Array, start: int, after_edit: Callable[[Array], Array] | None = None
    ) -> Array:
        """The value that the model goes on with: `x` itself, unless an edit touched it."""
        tap, original = self._taps[name], x
        count = x.shape[tap.position_axis]
        for placement, reads in self._placements.get(name, ()):
            positions = placement.positions(start, count)
            if len(positions):
                values = [self._read(read, placement, positions, start + count) for read in reads]
                x = placement.apply(x, start, self._ops, values)
        if self._watch and name in self._recorded_names:
            x = self.watched[name] = self._watch(x)
        if after_edit and x is not original:
            x = after_edit(x)
        if (chunks := self._chunks.get(name)) is not None:
            if start == 0:  # without a cache, every step begins again
                chunks.clear()
            is_whole = self.rows is None or name in self._read_by_functions
            chunks[start] = self._ops.copy(x) if is_whole else self._selected_rows(tap, x, start)
        return x

    def values(self) -> dict[str, Floats]:
        """Hands over the recorded taps that were reached, in the order of the forward pass."""
        reached = {tap.name for tap in self.recorded if self._chunks[tap.name]}
        return {name: self._value(tap) for name, tap in self._taps.items() if name in reached}

    def _selected_rows(self, tap: Tap, x: Array, start: int) -> Array:
        rows = np.unique(self.rows or ()) - start
        rows = rows[(rows >= 0) & (rows < x.shape[tap.position_axis])]
        return x[:, rows] if tap.position_axis else x[rows]

    def _value(self, tap: Tap) -> Floats:
        if self.rows is None:
            return self._joined(tap)
        places = np.array(self.rows)
        if tap.name not in self._read_by_functions:
            places = np.searchsorted(np.unique(places), places)
        return self._joined(tap).take(places, tap.position_axis)

    def _joined(self, tap: Tap) -> Floats:
        chunks = [self._ops.numpy(chunk) for chunk in self._chunks[tap.name].values()]
        if tap.name not in self._read_by_functions:
            self._chunks[tap.name] = {}
        if len(chunks) == 1:
            return chunks[0]
        if "key" not in tap.axes:
            return np.concatenate(chunks)
        heads, _, keys = chunks[-1].shape  # earlier queries never saw the later keys
        fill = -np.inf if tap.name.endswith("scores") else 0
        joined = np.full((heads, sum(c.shape[1] for c in chunks), keys), fill, np.float32)
        start = 0
        for chunk in chunks:
            joined[:, start : start + chunk.shape[1], : chunk.shape[2]] = chunk
            start += chunk.shape[1]
        return joined

    def _read(self, tap: Tap, placement: Placement, positions: Ints, end: int) -> Array:
        chunks = self._chunks[tap.name]
        if "key" in placement.tap.axes and tap.name.endswith(CACHED):
            return self._ops.concatenate(list(chunks.values()))[: None if tap.in_source else end]
        start = max(start for start in chunks if start <= positions.min())
        rows = positions - start
        index = int(rows[0]) if isinstance(placement.edit.pos, int) else rows
        return self._ops.copy(chunks[start][(slice(None),) * tap.position_axis + (index,)])


def _earlier(taps: Mapping[str, Tap], edited: Tap, name: str) -> Tap:
    """The tap that an Apply reads, by its full name or its name within the edited block."""
    local = f"{edited.name.partition('blocks.')[0]}blocks.{edited.layer}.{name}"
    read, *others = matching(taps, local if local in taps else name)
    order = list(taps)
    if others or order.index(read.name) >= order.index(edited.name):
        raise InputError(
            f"Apply on {edited.name} can read only single, earlier taps, not {name!r}."
        )
    is_of_keys = "key" in edited.axes and read.name.endswith(CACHED)
    if read.in_source != (edited.keys_in_source if is_of_keys else edited.in_source):
        raise InputError(f"Apply on {edited.name} cannot read {read.name}, whose positions differ.")
    return read
