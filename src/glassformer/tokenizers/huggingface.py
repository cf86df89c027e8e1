"""A checkpoint's own tokenizer, on the `tokenizers` library."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from ..support.checks import listing
from ..support.errors import CheckpointError, warn
from ..support.lazy import lazy
from .pipeline import remove_prefix_space
from .tokenizer import Token, Tokenizer, checked_text, joins_words, no_token_for
from .tokenizer_config import match_transformers
from .vocabulary_files import byte_level_bpe, sentence_pieces, word_pieces


def _byte_alphabet() -> dict[str, int]:
    """GPT-2's files spell a byte as itself if it is printable, and else as a letter from U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(b): b for b in printable} | {chr(0x100 + i): b for i, b in enumerate(others)}


_BYTE_OF = _byte_alphabet()


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, inner: tokenizers.Tokenizer) -> None:
        inner.no_padding()
        inner.no_truncation()
        sample = inner.encode("a")
        self._put_first = sample.ids[0] if sample.sequence_ids[:1] == [None] else None
        inner.post_processor = None  # it would add tokens and trim the offsets
        inner.encode_special_tokens = True  # which means: as plain text
        self._inner = inner
        added = inner.get_added_tokens_decoder()
        self._added = {i: token.content for i, token in added.items()}
        self._is_word_piece = isinstance(inner.model, tokenizers.models.WordPiece)
        self._is_byte_level = isinstance(inner.decoder, tokenizers.decoders.ByteLevel)
        self._specials = {token.content: i for i, token in added.items() if token.special}
        super().__init__(max(inner.get_vocab_size(False), max(self._added, default=0) + 1))

    @classmethod
    def from_file(cls, path: Path, settings: Mapping[str, Any]) -> "HuggingFaceTokenizer":
        """From that file, and tokenizer_config.json's entries. vocab.json has merges.txt beside it."""
        try:
            if path.name == "vocab.json":
                merges = _text(path.with_name("merges.txt"))
                inner = byte_level_bpe(json.loads(_text(path)), merges, settings)
            elif path.name == "vocab.txt":
                inner = word_pieces(_text(path), settings)
            elif path.suffix == ".model":
                inner = sentence_pieces(path.read_bytes(), settings)
            else:
                inner = tokenizers.Tokenizer.from_str(_text(path))
            match_transformers(inner, path.parent, settings)
        except Exception as error:  # the library raises plain Exception
            source = f"{path} with merges.txt" if path.name == "vocab.json" else path
            raise CheckpointError(f"{source} cannot be read as a tokenizer: {error}.") from None
        return cls(inner)

    def _added_names(self) -> dict[int, str]:
        return {token: name for token, name in self._added.items() if len(name.strip()) > 1}

    def _split(self, text: str, special: bool) -> tokenizers.Encoding:
        encoding = self._split_quietly(text, special)
        if loss := self._loss_in(text, encoding):
            warn(loss)
        return encoding

    def _split_quietly(self, text: str, special: bool) -> tokenizers.Encoding:
        has_special = special and any(name in text for name in self._special_names())
        inner = self._with_special_tokens if has_special else self._inner
        return inner.encode(text, add_special_tokens=False)

    @lazy
    def _with_special_tokens(self) -> tokenizers.Tokenizer:
        """A twin that reads special tokens. Toggling one would need a lock, unsafe across fork."""
        inner = self._inner
        twin = tokenizers.Tokenizer(inner.model)  # which shares the vocabulary
        twin.normalizer, twin.pre_tokenizer = inner.normalizer, inner.pre_tokenizer
        twin.add_tokens([token for _, token in sorted(inner.get_added_tokens_decoder().items())])
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._inner,)

    def _quietly(self, text: str, special: bool = False) -> list[Token]:
        return self._tokens_of(self._split_quietly(checked_text(text), special))

    @lazy
    def _unspaced(self) -> Tokenizer:
        pipeline = json.loads(self._inner.to_str())
        remove_prefix_space(pipeline)
        return HuggingFaceTokenizer(tokenizers.Tokenizer.from_str(json.dumps(pipeline)))

    @lazy
    def _hides_space(self) -> bool:
        return not self._is_byte_level and self.adds_space

    def _special_ids(self) -> dict[str, int]:
        return self._specials

    def lost_text(self, text: str, special: bool = False) -> str | None:
        return self._loss_in(text, self._split_quietly(text, special))

    def _word_piece(self, text: str) -> int | None:
        if not self._is_word_piece:
            return None
        encoding = self._split_quietly(text, False)  # which may change its case
        if len(encoding) == 1 and not self._loss_in(text, encoding):
            return int(encoding.ids[0])
        token: int | None = self._inner.token_to_id(text.strip())
        return token

    def word_starts(self, text: str) -> set[int]:
        encoding = self._split_quietly(text, False)
        if isinstance(self._inner.model, tokenizers.models.Unigram):  # it splits only at spaces
            cuts = (start for start, _ in encoding.offsets)
            return {
                cut for cut in cuts if not (cut and all(map(joins_words, text[cut - 1 : cut + 1])))
            }
        starts = zip(encoding.word_ids, (start for start, _ in encoding.offsets), strict=True)
        return set(dict(reversed(list(starts))).values())

    def _encode(self, text: str, special: bool) -> list[int]:
        return list(self._split(text, special).ids)

    def _tokens(self, text: str, special: bool) -> list[Token]:
        return self._tokens_of(self._split(text, special))

    def _tokens_of(self, encoding: tokenizers.Encoding) -> list[Token]:
        ids = encoding.ids
        data = {token: self.token_bytes(token) for token in set(ids)}
        spans = zip(ids, encoding.offsets, strict=True)
        return [Token(token, data[token], *span) for token, span in spans]

    def _bytes(self, token: int) -> bytes | None:
        added = self._added.get(token)
        if added is not None and (self._is_byte_level or "▁" not in added):
            return str(added).encode()  # but Gemma's runs of ▁ are spaces, as its decoder knows
        piece = self._inner.id_to_token(token)
        if piece is None:
            return b""
        if self._is_byte_level:
            return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in piece)
        if re.fullmatch("<0x[0-9A-F]{2}>", piece):
            return bytes.fromhex(piece[3:5])
        if self._inner.decoder is None:
            return str(piece).encode()
        # Other decoders treat a text's first token specially, so ask what a second one adds.
        once, twice = (self._inner.decode([token] * n, skip_special_tokens=False) for n in (1, 2))
        return str(twice[len(once) :]).encode()

    def _loss_in(self, text: str, encoding: tokenizers.Encoding) -> str | None:
        if self._is_word_piece:
            unknown = self._inner.model.unk_token
            spans = zip(encoding.tokens, encoding.offsets, strict=True)
            words = [text[start:end] for token, (start, end) in spans if token == unknown]
            named = [f"{word!r:.40}" for word in dict.fromkeys(words) if word != unknown]
            if not named:
                return None
            return (
                f"The tokenizer cannot spell {listing(named, 'or')}, so the model sees {unknown}."
            )
        kept = self._inner.decode(encoding.ids, skip_special_tokens=False)
        if kept == text:
            return None
        normalizer = self._inner.normalizer
        given = normalizer.normalize_str(text).replace("▁", " ") if normalizer else text
        merges_spaces = not self._is_byte_level and b" " in self._ids_by_bytes
        lost = [c for c in Counter(given) - Counter(kept) if c != " " or not merges_spaces]
        shown = ", ".join(f"{c!r} (U+{ord(c):04X})" for c in lost[:5])
        return no_token_for(shown) if lost else None


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig")
