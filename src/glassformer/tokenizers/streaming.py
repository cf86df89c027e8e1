"""Incremental encoding and decoding, with the same result as doing it all at once."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from ..io.text_files import MOST_CHARACTERS
from ..support.errors import InputError
from .tokenizer import Tokenizer

_PIECE = 1 << 16  # characters
_MARGIN = 200  # no tokenizer's choice at a word's end depends on anything further away
_WORD_END = re.compile(r"(?<=\S)(?= \S|\n)|(?<=\w)(?=[^\w\s'])")


class TextStream:
    """Holds back half a character, and anything that may yet turn out to begin a stop string."""

    def __init__(self, stops: Sequence[str] = (), hide_space: bool = False) -> None:
        """`hide_space` drops the space that a tokenizer puts before a text's first word."""
        self._hides_space = hide_space
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self.stopped = False

    def push(self, data: bytes, *, final: bool = False) -> str:
        """The text that is now certain. It never includes a stop string or what follows one."""
        if self._hides_space and data:
            data, self._hides_space = data.removeprefix(b" "), False
        text = self._held + self._decoder.decode(data, final)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        certain = len(text) if final else self._partial_stop_start(text)
        self._held = text[certain:]
        return text[:certain]

    def _partial_stop_start(self, text: str) -> int:
        for at in range(len(text) if self._stops else 0):
            if any(stop.startswith(text[at:]) for stop in self._stops):
                return at
        return len(text)


def encodable_pieces(
    tokenizer: Tokenizer, chunks: Iterable[str], special: bool
) -> Iterator[tuple[str, list[int]]]:
    """A long text in pieces with their ids, cut only where that changes no token."""
    go_on = partial(tokenizer._continuing.encode, special=special)
    encode: Callable[[str], list[int]] = partial(tokenizer.encode, special=special)
    held = ""
    for chunk in chunks:
        for start in range(0, len(chunk), _PIECE):
            held += chunk[start : start + _PIECE]
            if len(held) > _PIECE and (cut := _clean_cut(go_on, held)):
                yield held[:cut], encode(held[:cut])
                held, encode = held[cut:], go_on
            if len(held) > MOST_CHARACTERS:
                raise InputError(
                    f"The text runs for {MOST_CHARACTERS:,} characters with no place to cut it."
                )
    yield held, encode(held)


def _clean_cut(encode: Callable[[str], list[int]], text: str) -> int | None:
    ends = _WORD_END.finditer(text, len(text) - 20 * _MARGIN, len(text) - _MARGIN)
    for cut in [end.start() for end in ends][:-9:-1]:
        left, right = text[cut - _MARGIN : cut], text[cut : cut + _MARGIN]
        if encode(left) + encode(right) == encode(left + right):
            return cut
    return None
