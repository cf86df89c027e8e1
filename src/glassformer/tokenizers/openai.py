"""OpenAI's later vocabularies, on tiktoken, for comparison with a checkpoint's own."""

from ..support.errors import CheckpointError, InputError
from .tokenizer import Token, Tokenizer, checked_text

ENCODINGS = ("r50k_base", "p50k_base", "cl100k_base", "o200k_base")


class OpenAiTokenizer(Tokenizer):
    def __init__(self, name: str) -> None:
        try:
            import tiktoken

            self._inner = tiktoken.get_encoding(name)
        except ImportError:  # it has no wheel for Windows on ARM, so it is not required there
            raise CheckpointError(f"{name} needs tiktoken. Run: pip install tiktoken") from None
        except (OSError, ValueError) as error:
            raise CheckpointError(
                f"{name} needs one download from OpenAI, which failed ({type(error).__name__}). "
                "Connect to a network, or set TIKTOKEN_CACHE_DIR to a folder that has the file."
            ) from error
        super().__init__(self._inner.n_vocab)

    def _special_names(self) -> list[str]:
        return list(self._inner.special_tokens_set)

    def _encode(self, text: str, special: bool) -> list[int]:
        try:
            allowed = self._inner.special_tokens_set if special else set()
            return self._inner.encode(text, allowed_special=allowed, disallowed_special=())
        except ValueError as error:  # its regular expression gives up on a huge run of spaces
            raise InputError(f"tiktoken cannot split this text: {error}.") from None

    def _quietly(self, text: str, special: bool = False) -> list[Token]:
        tokens, characters = [], 0
        for token in self._encode(checked_text(text), special):
            data = self.token_bytes(token)
            starts = [byte & 0xC0 != 0x80 for byte in data]  # which bytes begin a character
            start = characters if starts[0] else characters - 1
            characters += sum(starts)
            tokens.append(Token(token, data, start, characters))
        return tokens

    def _bytes(self, token: int) -> bytes | None:
        try:
            return self._inner.decode_single_token_bytes(token)
        except KeyError:
            return None
