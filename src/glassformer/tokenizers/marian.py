"""Marian's tokenizer: SentencePiece splits the text, and vocab.json numbers the pieces."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..support.errors import CheckpointError
from ..support.lazy import lazy
from .tokenizer import NO_TOKEN, Token, Tokenizer, no_token_for

_SPECIALS = ("</s>", "<unk>", "<pad>")
_LANGUAGE = r"^>>.*?<<"


class MarianTokenizer(Tokenizer):
    _hides_space = True

    def __init__(self, splitter: Path, vocabulary: Mapping[str, Any]) -> None:
        from sentencepiece import SentencePieceProcessor

        self._continues = False
        try:
            self._splitter = SentencePieceProcessor(model_proto=splitter.read_bytes())
            self._ids, self._unknown = dict(vocabulary), vocabulary["<unk>"]
            self._pieces = {token: piece for piece, token in vocabulary.items()}
            super().__init__(max(self._pieces) + 1)
        except (OSError, RuntimeError, KeyError, TypeError) as error:
            raise CheckpointError(
                f"{splitter} with vocab.json cannot be read as a tokenizer: {error}."
            ) from None

    def _special_ids(self) -> dict[str, int]:
        return {name: self._ids[name] for name in _SPECIALS if name in self._ids}

    @lazy
    def _unspaced(self) -> Tokenizer:
        twin = copy.copy(self)
        twin._continues = True
        return twin

    @lazy
    def _ids_by_bytes(self) -> dict[bytes | None, int]:
        """vocab.json has the other language's pieces too."""
        pieces = map(self._splitter.id_to_piece, range(len(self._splitter)))
        return {self._bytes(self._ids[p]): self._ids[p] for p in pieces if p in self._ids}

    def lost_text(self, text: str, special: bool = False) -> str | None:
        for token in self._quietly(text, special):
            span = text[token.start : token.end]
            if token.id == self._unknown and span != "<unk>":
                return span and no_token_for(f"{span!r:.40}")
        return None

    def _quietly(self, text: str, special: bool = False) -> list[Token]:
        whole = "|".join([_LANGUAGE, *(self._special_names() if special else ())])
        tokens, start = [], 0
        for index, part in enumerate(re.split(f"({whole})", text)):
            pieces, offsets = [part], [(0, len(part))]
            if index % 2 == 0:
                pieces, offsets = self._pieces_of(part, self._continues and index == 0)
            for piece, (first, end) in zip(pieces, offsets, strict=True):
                token = self._ids.get(piece, self._unknown)
                tokens.append(Token(token, self.token_bytes(token), start + first, start + end))
            start += len(part)
        return tokens

    def _pieces_of(self, text: str, continues: bool) -> tuple[list[str], list[tuple[int, int]]]:
        """SentencePiece always puts a space first. To continue a text, that goes before a decoy."""
        decoy = NO_TOKEN if continues else ""
        split = self._splitter.encode(decoy + text, return_type="offset_mapping")
        spans = [(max(0, start - len(decoy)), end - len(decoy)) for start, end in split["offsets"]]
        skipped = sum(end <= 0 for _, end in spans) if continues else 0
        return split["pieces"][skipped:], spans[skipped:]

    def _bytes(self, token: int) -> bytes:
        return str(self._pieces.get(token, "")).replace("▁", " ").encode()
