"""Marian's tokenizer: SentencePiece splits the text, and vocab.json numbers the pieces."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..support.errors import CheckpointError, warn
from .tokenizer import Token, Tokenizer

_SPECIALS = ("</s>", "<unk>", "<pad>")
_LANGUAGE = r"^>>.*?<<"


class MarianTokenizer(Tokenizer):
    def __init__(self, splitter: Path, vocabulary: Mapping[str, Any]) -> None:
        from sentencepiece import SentencePieceProcessor

        try:
            self._splitter = SentencePieceProcessor(model_proto=splitter.read_bytes())
            self._ids, self._unknown = dict(vocabulary), vocabulary["<unk>"]
            self._pieces = {token: piece for piece, token in vocabulary.items()}
            super().__init__(max(self._pieces) + 1)
        except (OSError, RuntimeError, KeyError, TypeError) as error:
            raise CheckpointError(
                f"{splitter} with vocab.json cannot be read as a tokenizer: {error}."
            ) from None

    @property
    def _hides_space(self) -> bool:
        return True

    def _special_names(self) -> list[str]:
        return [name for name in _SPECIALS if name in self._ids]

    def _special_ids(self) -> dict[str, int]:
        return {name: self._ids[name] for name in self._special_names()}

    def _quietly(self, text: str) -> list[int]:
        return [token.id for token in self._split(text, False)]

    def _encode(self, text: str, special: bool) -> list[int]:
        return [token.id for token in self._tokens(text, special)]

    def _tokens(self, text: str, special: bool) -> list[Token]:
        tokens = self._split(text, special)
        lost = [text[t.start : t.end] for t in tokens if t.id == self._unknown]
        if lost := [piece for piece in lost if piece != "<unk>"]:
            warn(f"The tokenizer has no token for {lost[0]!r:.40}, so the model will not see it.")
        return tokens

    def _split(self, text: str, special: bool) -> list[Token]:
        whole = "|".join([_LANGUAGE, *(self._special_names() if special else ())])
        tokens, start = [], 0
        for index, part in enumerate(re.split(f"({whole})", text)):
            pieces, offsets = [part], [(0, len(part))]
            if index % 2 == 0:
                split = self._splitter.encode(part, return_type="offset_mapping")
                pieces, offsets = split["pieces"], split["offsets"]
            for piece, (first, end) in zip(pieces, offsets, strict=True):
                token = self._ids.get(piece, self._unknown)
                tokens.append(Token(token, self.token_bytes(token), start + first, start + end))
            start += len(part)
        return tokens

    def _bytes(self, token: int) -> bytes:
        return str(self._pieces.get(token, "")).replace("▁", " ").encode()
