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

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> int:
        """What it adds to a pass."""
        return len(self.ids) + len(self.source)


def encoded(prompt: EncodedPrompt | Sequence[int]) -> EncodedPrompt:
    return prompt if isinstance(prompt, EncodedPrompt) else EncodedPrompt(tuple(prompt))


def has_marks(selection: object) -> bool:
    if isinstance(selection, slice):
        selection = (selection.start, selection.stop)
    parts = selection if isinstance(selection, tuple) else (selection,)
    return any(isinstance(part, str) for part in parts)


def located(selection: Any, marks: Marks) -> Any:
    """The selection with positions in place of marks. A slice ends before its last mark begins."""
    if isinstance(selection, str):
        if selection not in marks:
            known = f"has only {listing([*map(repr, marks)], 'and')}" if marks else "has none"
            raise InputError(
                f"{selection!r:.60} is no position and no mark: this prompt {known}. "
                "gf.Prompts(texts, marks={...}) names positions."
            )
        return marks[selection]
    if isinstance(selection, tuple):
        return tuple(position for part in selection for position in _all(located(part, marks)))
    if isinstance(selection, slice):
        return slice(*(_all(located(end, marks))[0] for end in (selection.start, selection.stop)))
    return selection


def _all(positions: Any) -> tuple[Any, ...]:
    return positions if isinstance(positions, tuple) else (positions,)
