"""The values that a call recorded inside the model."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from ..core import machine
from ..core.config import Config
from ..core.edits import Edit
from ..core.errors import InputError
from ..core.taps import Tap, canonical, matching
from ..core.weights import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Mapping[str, Floats]):
    """Arrays by tap name, in the order of the forward pass."""

    model: str
    config: Config
    ids: list[int]
    tokens: list[str]  # the ids' texts
    edits: tuple[Edit, ...]
    _values: Mapping[str, Floats]
    _unembed: Callable[[], Floats] | None = field(default=None)

    @cached_property
    def logits(self) -> Floats:
        """[pos, vocab]. Unless they were among the taps, they are computed when first read."""
        return self._unembed() if self._unembed and "logits" not in self else self["logits"]

    def __getitem__(self, name: str) -> Floats:
        name = canonical(name)
        if name in self._values:
            return self._values[name]
        matching(self.config, name)  # its error suggests near names
        if any(fnmatchcase(recorded, name) for recorded in self):
            raise MissingTapError(f"{name!r} is a pattern. Read one tap at a time.")
        raise MissingTapError(f"This trace did not record {name}. Name it in taps=[...].")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and canonical(name) in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    __eq__ = object.__eq__  # Mapping's would compare arrays
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        size = sum(value.nbytes for value in self.values())
        return f"<Trace of {self.model}: {len(self.ids)} tokens, {len(self)} taps, {_size(size)}>"


class MissingTapError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError's would quote the message


def check_fits(config: Config, taps: Sequence[Tap], lengths: Sequence[int]) -> None:
    """Refuse, before any work, to record more than the memory that is free."""
    if not taps:
        return
    kinds = {tap.axes: tap for tap in taps}
    floats = {
        axes: sum(math.prod(tap.shape(config, length)) for length in lengths)
        for axes, tap in kinds.items()
    }
    needed, free = 4 * sum(floats[tap.axes] for tap in taps), machine.available_memory()
    if needed > 0.9 * free:
        raise InputError(
            f"This trace would take {_size(needed)}, and {_size(free)} of memory is free. Select "
            "less, as with taps=['blocks.*.resid_pre'] or taps=['blocks.5.*'], or use fewer tokens. "
            "Scores and patterns grow with the square of the length."
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
