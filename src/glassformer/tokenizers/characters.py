"""A token for each character, with no library and no file, as a browser's trainer needs."""

import re
from collections.abc import Iterable

from .tokenizer import Token, Tokenizer, no_token_for

END = "<|endoftext|>"


class CharacterTokenizer(Tokenizer):
    """The characters in their order in Unicode, and then the end of a text."""

    def __init__(self, characters: Iterable[str]) -> None:
        self._texts = [*sorted(set(characters)), END]
        self._ids = {text: token for token, text in enumerate(self._texts)}
        super().__init__(len(self._texts))

    def lost_text(self, text: str, special: bool = False) -> str | None:
        lost = [piece[0] for piece in _pieces(text, special) if piece[0] not in self._ids]
        return no_token_for(repr(lost[0])) if lost else None

    def _quietly(self, text: str, special: bool = False) -> list[Token]:
        known = (piece for piece in _pieces(text, special) if piece[0] in self._ids)
        return [Token(self._ids[piece[0]], piece[0].encode(), *piece.span()) for piece in known]

    def _special_ids(self) -> dict[str, int]:
        return {END: self._ids[END]}

    def _bytes(self, token: int) -> bytes:
        return self._texts[token].encode()


def _pieces(text: str, special: bool) -> Iterable[re.Match[str]]:
    return re.finditer(f"{re.escape(END)}|." if special else ".", text, re.DOTALL)
