"""The values that a call recorded inside the model."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from ...core.config import Config
from ...core.edits import Edit
from ...core.spellings import canonical, resolved
from ...core.taps import Tap, describe, matching
from ...core.weights import Floats
from ...display import notebook
from ...display.text import quantity
from ...support.errors import MissingNameError
from ...support.lazy import lazy
from .trace_file import read_trace, write_trace


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trace(Mapping[str, Floats]):
    """Arrays by tap name, in the order of the forward pass."""

    model: str
    revision: str | None
    precision: str
    config: Config
    ids: list[int]
    tokens: list[str]  # the ids' texts
    prompt: str  # and those joined
    edits: tuple[Edit, ...]
    positions: list[int] | None = None  # those that the rows are of, if `pos` chose some
    key_positions: list[int] | None = None  # likewise for `key`, in scores and patterns
    source_ids: list[int] | None = None  # what an encoder read. `ids` is then the target
    source_tokens: list[str] | None = None
    _values: Mapping[str, Floats]
    _unembed: Callable[[], Floats] | None = None
    _taps: Mapping[str, Tap] | None = None  # all of the model's, unless the trace is from a file

    @lazy
    def logits(self) -> Floats:
        """[pos, vocab]. Unless they were among the taps, they are computed when first read."""
        return self._unembed() if self._unembed and "logits" not in self else self["logits"]

    def __getstate__(self) -> dict[str, object]:
        """A trace whose logits are at hand needs no way to compute them."""
        return vars(self) | ({"_unembed": None} if "logits" in self else {})

    @property
    def has_logits(self) -> bool:
        return bool(self._unembed) or "logits" in self

    def save(self, path: str | os.PathLike[str], *, logits: bool = True) -> None:
        """Write a safetensors file. `logits=False` leaves them out unless they are a tap."""
        write_trace(path, vars(self), self.logits if logits and self.has_logits else None)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Trace":
        """Read a file that `save` wrote. No model is needed."""
        return Trace(**read_trace(path))

    def __getitem__(self, name: str) -> Floats:
        name = self._resolved(name)
        if name in self._values:
            return self._values[name]
        if self._taps:
            matching(self._taps, name)  # its error suggests near names
        if any(fnmatchcase(recorded, name) for recorded in self):
            raise MissingNameError(f"{name!r} is a pattern. Read one tap at a time.")
        near = [] if self._taps else get_close_matches(name[:100], self._values, n=1, cutoff=0.8)
        advice = f"It has {near[0]!r}." if near else "Name it in taps=[...], if the model has it."
        raise MissingNameError(f"This trace did not record {name}. {advice}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._resolved(name) in self._values

    def _resolved(self, name: str) -> str:
        """Without the model, only the spellings that mean the same in every family are known."""
        return resolved(name, self._taps) if self._taps else canonical(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    __eq__ = object.__eq__  # Mapping's would compare arrays
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        size = quantity(sum(value.nbytes for value in self.values()), "B")
        return f"<Trace of {self.model}: {len(self.ids)} tokens, {len(self)} taps, {size}>"

    def _described(self, name: str, shape: tuple[int, ...]) -> Tap:
        length = len(self.ids)
        has_keys = name.endswith((".scores", ".pattern"))
        whole = (shape[0], length, length) if has_keys else (length, *shape[1:])
        return describe(name, whole, self.config, length)

    def _repr_html_(self) -> str:
        shapes: dict[tuple[str, tuple[int, ...]], list[str]] = {}
        for name, value in self.items():  # a row for each kind of tap
            kind = re.sub(r"\d+\.", "N.", name, count=1) if name.startswith("blocks.") else name
            shapes.setdefault((kind, value.shape), []).append(name)
        rows = []
        for (kind, shape), names in shapes.items():
            tap = self._taps[names[0]] if self._taps else self._described(names[0], shape)
            axes = ", ".join(f"{axis} {size}" for axis, size in zip(tap.axes, shape, strict=True))
            rows.append((kind if len(names) > 1 else tap.name, axes, tap.meaning))
        return notebook.table(repr(self)[1:-1], ["tap", "axes", "meaning"], rows)
