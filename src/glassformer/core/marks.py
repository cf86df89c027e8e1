"""A prompt as the engine takes it. Its marks name positions, so that one edit fits many prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..support.checks import listing
from ..support.errors import InputError

Marks = Mapping[str, int | tuple[int, ...]]

MASK = "MASK"  # the mark of a masked model's blanks, where its prediction is read


@dataclass(frozen=True)
class EncodedPrompt:
    """Token ids, with the positions that marks name, and the source that an encoder reads."""

    ids: tuple[int, ...]
    marks: Marks = field(default_factory=dict)
    source: tuple[int, ...] = ()
    source_marks: Marks = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> int:
        """What it adds to a pass."""
        return len(self.ids) + len(self.source)

    def side(self, in_source: bool) -> "EncodedPrompt":
        """Its source as a prompt of its own, or else itself."""
        return EncodedPrompt(self.source, self.source_marks) if in_source else self


def encoded(prompt: EncodedPrompt | Sequence[int]) -> EncodedPrompt:
    return prompt if isinstance(prompt, EncodedPrompt) else EncodedPrompt(tuple(prompt))


def marks_in(selection: object) -> set[str]:
    if isinstance(selection, slice):
        selection = (selection.start, selection.stop)
    parts = selection if isinstance(selection, tuple | list) else (selection,)
    return {part for part in parts if isinstance(part, str)}


def located(selection: Any, marks: Marks) -> Any:
    """The selection with positions in place of marks. A slice ends before its last mark begins."""
    if isinstance(selection, str):
        if selection not in marks:
            known = f"has only {listing([*map(repr, marks)], 'and')}" if marks else "has none"
            raise InputError(
                f"{selection!r:.60} is no position and no mark: this prompt {known}. "
                "gf.Prompts(texts, marks={...}) names positions. A mark in a source is for the "
                "encoder's taps and cross-attention's keys, and one in a target is for the others."
            )
        return marks[selection]
    if isinstance(selection, tuple):
        return tuple(position for part in selection for position in _all(located(part, marks)))
    if isinstance(selection, slice):
        return slice(*(_all(located(end, marks))[0] for end in (selection.start, selection.stop)))
    return selection


def _all(positions: Any) -> tuple[Any, ...]:
    return positions if isinstance(positions, tuple) else (positions,)
