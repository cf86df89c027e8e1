"""Prompts with named positions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, overload

from ...core.marks import EncodedPrompt
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_list, as_python, is_list
from ...tokenizers.tokenizer import Token


@dataclass(frozen=True)
class Substring:
    """A mark that is found in the prompt's text.

    Args:
        occurrence: Which match, from 0, or from -1 at the end. Needed if there are several.
        tokens: Which of the tokens that it overlaps: "first", "last" or "all".
    """

    text: str
    occurrence: int | None = None
    tokens: Literal["first", "last", "all"] = "last"

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text:
            raise InputError(f"A substring must be some text, not {self.text!r:.60}.")
        if self.occurrence is not None:
            checks.whole("occurrence", self.occurrence, -(10**9))
        checks.choice("tokens", self.tokens, ("first", "last", "all"))

    def _find(self, text: str, tokens: Sequence[Token]) -> list[int]:
        spans = [match.span() for match in re.finditer(re.escape(self.text), text)]
        if self.occurrence is None and len(spans) > 1:
            raise InputError(
                f"{self.text!r} occurs {len(spans)} times in {text!r:.80}. Say which, as with "
                f"gf.Substring({self.text!r}, occurrence=-1) for the last."
            )
        if not -len(spans) <= (self.occurrence or 0) < len(spans):
            count = f"occurs only {len(spans)} times" if spans else "does not occur"
            raise InputError(f"{self.text!r} {count} in {text!r:.80}.")
        start, end = spans[self.occurrence or 0]
        touched = [i for i, token in enumerate(tokens) if token.start < end and token.end > start]
        return {"first": touched[:1], "last": touched[-1:], "all": touched}[self.tokens]


Mark: TypeAlias = int | tuple[int, ...] | Substring


class MarkedText(str):
    """A prompt's text, with marks that are yet to be found in its tokens."""

    marks: Mapping[str, Mark]


@dataclass(frozen=True)
class Seq2Seq:
    """The prompt of an encoder-decoder model: what it reads, and what it has written so far.

    Each is a text or a list of ids. The source's end token and the target's start token are added.
    """

    source: str | Sequence[int]
    target: str | Sequence[int] = ""


@dataclass(frozen=True)
class MarkedPair(Seq2Seq):
    marks: Mapping[str, Mark] = field(default_factory=dict)


class Prompts(Sequence[Any]):
    """A list of prompts whose positions have names, for `pos="S2"` in edits, traces and sweeps.

    A mark is one value for all prompts, or a list with one for each. A value is a position as `pos`
    takes it, a list of positions, a `Substring`, or a str, which stands for its last token.
    In a `Seq2Seq`, a substring may be in the source or the target, and a position is the target's.
    """

    def __init__(
        self, texts: Iterable[str | Sequence[int] | Seq2Seq], marks: Mapping[str, Any] | None = None
    ) -> None:
        self.texts = as_list(texts, "a list of prompts")
        if not isinstance(marks or {}, Mapping):
            raise InputError(f"marks is a dict such as {{'END': -1}}, not {marks!r:.60}.")
        self.marks = {name: self._for_each(name, given) for name, given in (marks or {}).items()}

    def __len__(self) -> int:
        return len(self.texts)

    @overload
    def __getitem__(self, index: int) -> str | EncodedPrompt | Seq2Seq: ...
    @overload
    def __getitem__(self, index: slice) -> "Prompts": ...
    def __getitem__(self, index: int | slice) -> "str | EncodedPrompt | Seq2Seq | Prompts":
        """A prompt keeps its marks, so it may be given to any call that takes one."""
        text = self.texts[index]
        marks: dict[str, Any] = {name: values[index] for name, values in self.marks.items()}
        if isinstance(index, slice):
            return Prompts(text, marks)
        if isinstance(text, str):
            marked = MarkedText(text)
            marked.marks = marks
            return marked
        if isinstance(text, Seq2Seq):
            return MarkedPair(text.source, text.target, marks)
        ids = text.ids if isinstance(text, EncodedPrompt) else text
        return EncodedPrompt(tuple(as_list(ids, "a str or a list of ids as each prompt")), marks)

    def __repr__(self) -> str:
        return f"<{len(self):,} prompts, with the marks {list(self.marks)}>"

    def _for_each(self, name: object, given: Any) -> list[Mark]:
        if not isinstance(name, str):
            raise InputError(f"A mark's name is a str, not {name!r:.60}.")
        values = as_list(given, "marks") if is_list(given) else [given] * len(self)
        if len(values) != len(self):
            raise InputError(
                f"The mark {name!r} has {len(values):,} values, and there are {len(self):,} prompts. "
                "Give one for each, or one for all."
            )
        return [_checked(name, as_python(value)) for value in values]


def _checked(name: str, value: Any) -> Mark:
    if isinstance(value, str | Substring):
        return Substring(value) if isinstance(value, str) else value
    if checks.is_whole(value):
        return int(value)
    positions = tuple(value) if is_list(value) else ()
    if positions and all(map(checks.is_whole, positions)):
        return tuple(map(int, positions))
    raise InputError(
        f"The mark {name!r} must be a position, a list of them or a substring, not {value!r:.60}."
    )


def place_marks(
    marks: Mapping[str, Mark],
    ids: list[int],
    first: int,
    text: str,
    tokens: Sequence[Token],
    after: Sequence[int] = (),
) -> EncodedPrompt:
    """The ids end with the text's tokens. Those before position `first` are not from the text.

    `after` are more ids to put at the end.
    """
    shift, ids = len(ids) - len(tokens), [*ids, *after]
    placed: dict[str, int | tuple[int, ...]] = {}
    for name, mark in marks.items():
        if isinstance(mark, Substring):
            found = [index + shift for index in mark._find(text, tokens)]
            if not found or found[0] < first:
                raise InputError(f"The mark {name!r} is in a part of the prompt that is not read.")
            placed[name] = tuple(found) if mark.tokens == "all" else found[0]
            continue
        positions = mark if isinstance(mark, tuple) else (mark,)
        for position in positions:
            checks.whole(f"The mark {name!r}", position, -len(ids), len(ids) - 1)
        absolute = tuple(position % len(ids) for position in positions)
        placed[name] = absolute if isinstance(mark, tuple) else absolute[0]
    return EncodedPrompt(tuple(ids), placed)
