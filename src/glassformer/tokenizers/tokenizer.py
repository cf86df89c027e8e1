"""What every tokenizer offers, whichever library does the splitting."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from unicodedata import category, east_asian_width

from ..support.checks import is_whole
from ..support.errors import InputError, warn
from ..support.foreign import as_list
from ..support.lazy import lazy

NO_TOKEN = "\ue000"  # a character for private use, which is in no vocabulary


@dataclass(frozen=True)
class Token:
    """One piece of a text. `start` and `end` count characters of that text, so the tokens that
    make up one character share its span."""

    id: int
    bytes: bytes
    start: int
    end: int

    @property
    def text(self) -> str:
        r"""The bytes as text, with any part of a character spelled like \xe2."""
        return spell(self.bytes)


def spell(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


class Tokenizer(ABC):
    """Text to ids and back. A special token's name is that token, unless `special=False`."""

    _hides_space = False  # whether `decode` takes off the space that it puts before a text

    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size  # one more than the highest id

    def encode(self, text: str, *, special: bool = True) -> list[int]:
        """The text's ids. No start token is added."""
        return self._encode(checked_text(text), special)

    def tokens(self, text: str, *, special: bool = True) -> list[Token]:
        """The text's tokens, each with its id, bytes and offsets."""
        return self._tokens(checked_text(text), special)

    def decode(self, ids: Iterable[int]) -> str:
        """The ids' text. Bytes that make no whole character become U+FFFD.

        If the tokenizer puts a space before a text, as SentencePiece does, that is taken off again.
        """
        data = b"".join(map(self.token_bytes, as_list(ids, "a list of ids")))
        return (data.removeprefix(b" ") if self._hides_space else data).decode("utf-8", "replace")

    def token_bytes(self, token: int) -> bytes:
        """One token's bytes, which may be part of a character."""
        known = is_whole(token) and 0 <= token < self.vocab_size
        data = self._bytes(int(token)) if known else None
        if data is None:
            raise InputError(
                f"There is no token {token!r}: ids run from 0 to {self.vocab_size - 1}."
            )
        return data

    def token_text(self, token: int) -> str:
        """One token as `Token.text` spells it. A head's padding row is spelled like <pad 50300>."""
        if is_whole(token) and token >= self.vocab_size:
            return f"<pad {int(token)}>"
        return spell(self.token_bytes(token))

    @property
    def unknown_id(self) -> int | None:
        """The token that stands for text which has no token of its own, if there is one."""
        specials = self._special_ids()
        return specials.get("<unk>", specials.get("[UNK]"))

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size:,} tokens>"

    @lazy
    def adds_space(self) -> bool:
        """Whether it puts a space before a text."""
        return b"".join(token.bytes for token in self._quietly("a")).startswith(b" ")

    @lazy
    def _ids_by_bytes(self) -> dict[bytes | None, int]:
        """If two ids have the same bytes, the later wins: the earlier is a byte-fallback token."""
        return {self._bytes(token): token for token in range(self.vocab_size)}

    def _encode(self, text: str, special: bool) -> list[int]:
        return [token.id for token in self._tokens(text, special)]

    def _tokens(self, text: str, special: bool) -> list[Token]:
        if loss := self.lost_text(text, special):
            warn(loss)
        return self._quietly(text, special)

    @property
    def _continuing(self) -> "Tokenizer":
        """For a text that goes on from another, and so gets no space before it."""
        return self._unspaced if self.adds_space else self

    @lazy
    def _unspaced(self) -> "Tokenizer":
        return self

    def lost_text(self, text: str, special: bool = False) -> str | None:
        """A sentence that says what of the text has no token, if anything."""
        return None

    def _word_piece(self, text: str) -> int | None:
        """In WordPiece, the id of a word with or without a space before it, or of a ##piece."""
        return None

    def word_starts(self, text: str) -> set[int]:
        """Where the stretches begin that it tokenizes one by one: words and punctuation."""
        return {token.start for token in self._quietly(text) if token.bytes.startswith(b" ")}

    def _special_ids(self) -> dict[str, int]:
        """By name, for a checkpoint's own tokenizer."""
        return {}

    def _added_names(self) -> dict[int, str]:
        """The tokens that were added to its vocabulary, special or not, except white space."""
        return {}

    def _special_names(self) -> list[str]:
        return list(self._special_ids())

    @abstractmethod
    def _quietly(self, text: str, special: bool = False) -> list[Token]:
        """Its tokens, with no warning of lost text."""

    @abstractmethod
    def _bytes(self, token: int) -> bytes | None: ...


def no_token_for(what: str) -> str:
    return f"The tokenizer has no token for {what}, so the model will not see it."


def is_word(text: str) -> bool:
    """Whether it is all letters, digits and their accents, but for spaces before them."""
    return bool(text.strip()) and all(category(c)[0] in "LNM" for c in text.lstrip(" "))


def joins_words(character: str) -> bool:
    """Whether it is of a script whose words run from one space to the next, unlike Chinese."""
    return is_word(character) and east_asian_width(character) != "W"


def checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"A text must be a str, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"Character {error.start + 1} of the text is a lone surrogate, "
            f"U+{ord(text[error.start]):04X}, which is not a character. It usually comes from bytes "
            "that are not UTF-8, or from cutting an emoji in half."
        ) from None
    return text
