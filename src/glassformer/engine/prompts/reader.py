"""From what a user passes as a prompt to ids that the model can take."""

import codecs
import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypedDict

from ...checkpoints.special_tokens import SpecialIds
from ...core.capabilities import require_support
from ...core.config import Config, Settings
from ...core.marks import EncodedPrompt
from ...support.checks import is_whole, whole
from ...support.errors import InputError, MissingNameError, TooLongError, warn
from ...support.foreign import as_list, as_python, is_list
from ...tokenizers.chat_template import ChatTemplate
from ...tokenizers.tokenizer import Token, Tokenizer
from .marked import MarkedText, Seq2Seq as Seq2Seq, place_marks

Prompt: TypeAlias = str | Sequence[int] | Seq2Seq | EncodedPrompt

TRUNCATE_HINT = ", or keep only its end with truncate=True (--truncate)"  # not true over HTTP

# More than any vocabulary's longest token, so a text this much over the context need not be split.
_MOST_CHARACTERS_PER_TOKEN = 512
_CUT_MARGIN = 256  # the most extra tokens that cutting a text short can give its beginning


class PromptOptions(TypedDict, total=False):
    bos: bool | None  # put the start token first
    special: bool  # False reads "<|endoftext|>" in a text as its characters, not as that token
    truncate: bool  # keep the end of a prompt that is longer than the context


@dataclass(frozen=True)
class PromptReader:
    tokenizer: Tokenizer
    config: Config
    special_ids: SpecialIds
    chat: ChatTemplate | None = None
    bos: bool | None = None  # what `load` was told
    search_settings: Settings = field(default=Settings({}), compare=False)  # the checkpoint's own
    # What an encoder-decoder's target begins with: the start token, and any that must follow it.
    decoder_prefix: tuple[int, ...] = ()
    _warned: set[str] = field(default_factory=set, compare=False)

    def require_chat(self) -> ChatTemplate:
        require_support(self.config, "chat")
        if self.chat is None:
            raise InputError(
                "This model has no chat template: it continues text, and was not trained to converse. "
                "HuggingFaceTB/SmolLM2-135M-Instruct is a small model that was."
            )
        return self.chat

    def read_many(self, prompts: Iterable[Prompt], options: PromptOptions) -> list[EncodedPrompt]:
        listed = as_list(prompts, "a list of prompts")
        texts = []
        for index, prompt in enumerate(listed):
            with about_prompt(index, len(listed)):
                texts.append(self.read(prompt, options))
        return texts

    def read(self, prompt: Prompt, options: PromptOptions | None = None) -> EncodedPrompt:
        options = options or {}
        context, truncate = self.config.context, options.get("truncate")
        special = options.get("special", True)
        if isinstance(prompt, str):
            if not truncate:
                self.refuse_far_too_long(prompt)
            text = prompt[-context * _MOST_CHARACTERS_PER_TOKEN :]
            ids = self.tokenizer.encode(text, special=special)
        else:
            ids = given_ids(prompt)
        bos = options.get("bos")
        if bos is None:  # a chat's prompt, for one, has it already
            bos = ids[:1] != [self.special_ids.start] and bool(ids) and self.default_bos
        start = [self.start_token()] if bos or not ids else []
        if (excess := len(start) + len(ids) - context) > 0:
            if not truncate:
                raise self._too_long(f"{context + excess:,} tokens", str(context + excess))
            ids = ids[excess:]
        ids = start + self.checked(ids)
        if isinstance(prompt, MarkedText):
            tokens = self.tokenizer.tokens(prompt, special=special)
            return place_marks(prompt.marks, ids, len(start), prompt, tokens)
        if isinstance(prompt, EncodedPrompt) and prompt.marks:
            return place_marks(prompt.marks, ids, len(start), *self.spelled(ids))
        return EncodedPrompt(tuple(ids))

    def spelled(self, ids: Sequence[int]) -> tuple[str, list[Token]]:
        """The text of these ids, such as a chat prompt's, and where each lies in it."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text, tokens = "", []
        for token in ids:
            data = self.tokenizer.token_bytes(token) if token < self.tokenizer.vocab_size else b""
            start = len(text)
            text += decoder.decode(data)
            is_unfinished = bool(decoder.getstate()[0])  # then it holds part of the next character
            tokens.append(Token(token, data, start, len(text) + (1 if is_unfinished else 0)))
        return text + decoder.decode(b"", True), tokens

    def searchable(self, ids: Sequence[int]) -> tuple[str, list[Token]]:
        """As `spelled`, with blanks for the special tokens, in which no substring is to be found."""
        text, tokens = self.spelled(ids)
        for name in self.special_names_in(text):
            text = text.replace(name, " " * len(name))
        return text, tokens

    def refuse_far_too_long(self, text: str) -> None:
        """Refuses a text that clearly exceeds the context, without tokenizing all of it."""
        context = self.config.context
        is_too_long = len(text) > context * _MOST_CHARACTERS_PER_TOKEN
        size = 8 * context
        while size < len(text) and not is_too_long:
            is_too_long = (
                len(self.tokenizer._quietly(text[:size], special=True)) > context + _CUT_MARGIN
            )
            size *= 3
        if is_too_long:
            raise self._too_long(f"{len(text):,} characters", f"more than {context}")

    def special_names_in(self, text: str) -> list[str]:
        """Those of the special tokens, such as <|endoftext|>, that the text holds."""
        return [name for name in self.tokenizer._special_names() if name in text]

    def tokens_apart(self, text: str, cut: int) -> list[Token]:
        """A plain text's tokens, of which none crosses the character at `cut`."""
        rest = self.tokenizer._continuing.tokens(text[cut:], special=False)
        moved = [replace(token, start=token.start + cut, end=token.end + cut) for token in rest]
        return self.tokenizer.tokens(text[:cut], special=False) + moved

    def word_ids(self, text: str, in_source: bool = False) -> tuple[int, ...]:
        """The ids of a piece of a prompt, such as a word with the space before it."""
        tokenizer = self._tokenizer_of(in_source)._continuing
        if loss := tokenizer.lost_text(text):
            raise InputError(loss)
        return tuple(self.checked(tokenizer.encode(text, special=False)))

    def task_prefixes(self) -> list[str]:
        """What a source may begin with to name its task."""
        return []

    def _tokenizer_of(self, in_source: bool) -> Tokenizer:
        return self.tokenizer

    def checked(self, ids: Iterable[int]) -> list[int]:
        return [self._checked(token) for token in ids]

    @property
    def default_bos(self) -> bool:
        return self.special_ids.expects_start if self.bos is None else self.bos

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def start_token(self) -> int:
        if self.special_ids.start is None:
            raise InputError(
                "This model has no start token. Give a text to begin with, and use bos=False "
                "(--no-bos). Scoring can start from another token, with --start-token."
            )
        return self.special_ids.start

    def _checked(self, token: int) -> int:
        if not is_whole(token):
            raise InputError(
                f"A prompt is a str or a list of token ids, but this one holds {token!r:.60}. For "
                "several prompts, call this once for each, or use a function that takes a list, such "
                "as generate_many, trace_many or lens.attribution_patch."
            )
        if not 0 <= token < self.config.vocab_size:
            last = self.config.vocab_size - 1
            raise InputError(f"There is no token {token}: this model's ids run from 0 to {last}.")
        return int(token)

    def _too_long(self, length: str, tokens: str) -> TooLongError:
        error = TooLongError(
            f"The prompt has {length}, and the model's context is {self.config.context:,} tokens. "
            f"Shorten it{'' if self.config.kind == 'masked' else TRUNCATE_HINT}."
        )
        error.tokens = tokens
        return error


def given_ids(prompt: object) -> list[int]:
    """Those of a prompt that is no text."""
    if isinstance(prompt, EncodedPrompt):
        return list(prompt.ids)
    if isinstance(prompt, Seq2Seq):
        raise InputError("A target is for a model with an encoder, such as google-t5/t5-small.")
    if not is_list(prompt) or isinstance(prompt, Set):
        raise InputError(f"A prompt is a str or a list of token ids, not {prompt!r:.60}.")
    return list(as_python(prompt))


@contextmanager
def about_prompt(index: int, count: int) -> Iterator[None]:
    """Makes an error say which of several prompts it is about."""
    try:
        yield
    except InputError as error:
        if not isinstance(error, MissingNameError):  # a tap is missing for all alike
            error.prompt_index = index
            if count > 1:
                error.args = (f"Prompt {index}: {error}",)
        raise


def one_token(reader: PromptReader, given: object, role: str = "answer") -> int:
    """The id of a token that is given as its id or as its text."""
    if not isinstance(given, str):
        return whole(f"The {role}'s id", given, 0, reader.config.vocab_size - 1)
    tokenizer = reader.tokenizer
    if (piece := tokenizer._word_piece(given)) is not None:
        return piece
    tokens = tokenizer._quietly(given, special=True)
    spellings = (given.encode(), unicodedata.normalize("NFC", given).encode())
    if len(tokens) == 1 and tokens[0].bytes in spellings:
        return tokens[0].id
    if given and spellings[0] in tokenizer._ids_by_bytes:  # the tokenizer may have added a space
        return tokenizer._ids_by_bytes[spellings[0]]
    pieces = ", ".join(repr(token.text) for token in tokens[:8])
    spaced = f" {given}"
    if given and not given.startswith(" ") and spaced.encode() in tokenizer._ids_by_bytes:
        advice = f"With its leading space, {spaced!r} is one."
    else:
        advice = "Choose another word, or use only the first piece."
    if len(tokens) == 1:
        raise InputError(
            f"The {role} {given!r:.60} is no token: it would be read as {pieces}. {advice}"
        )
    raise InputError(
        f"The {role} {given!r:.60} is {len(tokens)} tokens ({pieces}), and must be one. {advice}"
    )


def answer_tokens(reader: PromptReader, text: str) -> list[int]:
    """The ids of an answer that may be several tokens, such as " New York"."""
    with suppress(InputError):
        return [one_token(reader, text)]
    if loss := reader.tokenizer.lost_text(text, special=True):
        raise InputError(f"{text!r:.60} cannot be an answer. {loss}")
    ids = reader.tokenizer._continuing.encode(text)
    return reader.checked(ids) if len(ids) > 1 else [one_token(reader, text)]
