"""Names for positions, so that one edit fits prompts of different lengths."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..support.checks import listing
from ..support.errors import InputError

Marks = Mapping[str, int | tuple[int, ...]]

MASK = "MASK"  # the mark of a masked model's blanks, where its prediction is read


class MarkedIds(list[int]):
    """A prompt's ids, with the positions that its marks name, and any source for an encoder."""

    source: Sequence[int] = ()

    def __init__(self, ids: Iterable[int], marks: Marks, source: Sequence[int] = ()) -> None:
        super().__init__(ids)
        self.marks, self.source = marks, source


def source_of(ids: object) -> Sequence[int]:
    return ids.source if isinstance(ids, MarkedIds) else ()


def marks_of(ids: object) -> Marks:
    return ids.marks if isinstance(ids, MarkedIds) else {}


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
