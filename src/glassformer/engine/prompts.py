"""From what a user passes as a prompt to ids that the model can take."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

from ..checkpoints.folder import SpecialIds
from ..core.checks import is_whole, only, whole
from ..core.config import Config
from ..core.errors import InputError
from ..text.chat_template import ChatTemplate
from ..text.tokenizer import Tokenizer
from .sampling import Sampling, SamplingOptions

Prompt: TypeAlias = str | Sequence[int]

TRUNCATE_HINT = ", or keep only its end with truncate=True (--truncate)"  # not true over HTTP

# More than any vocabulary's longest token, so a text this much over the context need not be split.
_MOST_CHARACTERS_PER_TOKEN = 512


class PromptOptions(TypedDict, total=False):
    bos: bool  # put the start token first
    special: bool  # read "<|endoftext|>" in a text as that token
    truncate: bool  # keep the end of a prompt that is longer than the context


@dataclass(frozen=True)
class PromptReader:
    tokenizer: Tokenizer
    config: Config
    special_ids: SpecialIds
    chat: ChatTemplate | None = None

    def require_chat(self) -> ChatTemplate:
        if self.chat is None:
            raise InputError(
                "This model has no chat template: it continues text, and was not trained to converse. "
                "HuggingFaceTB/SmolLM2-135M-Instruct is a small model that was."
            )
        return self.chat

    def read_many(self, prompts: Iterable[Prompt], options: PromptOptions) -> list[list[int]]:
        return [self.read(prompt, options) for prompt in listed(prompts)]

    def read(self, prompt: Prompt, options: PromptOptions | None = None) -> list[int]:
        options = options or {}
        context, truncate = self.config.context, options.get("truncate")
        if isinstance(prompt, str):
            most = context * _MOST_CHARACTERS_PER_TOKEN
            if len(prompt) > most and not truncate:
                raise self._too_long(f"{len(prompt):,} characters")
            ids = self.tokenizer.encode(prompt[-most:], special=options.get("special", False))
        elif isinstance(prompt, Iterable) and not isinstance(prompt, bytes | Mapping | Set):
            ids = list(prompt)
        else:
            raise InputError(f"A prompt is a str or a list of token ids, not {prompt!r:.60}.")
        start = [self._start_token()] if options.get("bos") or not ids else []
        if (excess := len(start) + len(ids) - context) > 0:
            if not truncate:
                raise self._too_long(f"{context + excess:,} tokens")
            ids = ids[excess:]
        return start + self.checked(ids)

    def checked(self, ids: Iterable[int]) -> list[int]:
        return [self._checked(token) for token in ids]

    def sampling(self, options: SamplingOptions) -> Sampling:
        """The sampling settings among these, checked against the vocabulary."""
        sampling = Sampling(**only(options, SamplingOptions))
        sampling.check_fits(min(self.tokenizer.vocab_size, self.config.vocab_size))
        return sampling

    def lost_text(self, text: str) -> str | None:
        """A sentence that says what of the text has no token, if anything."""
        return self.tokenizer._loss(text)

    def _start_token(self) -> int:
        if self.special_ids.start is None:
            raise InputError("This model has no start token: give a prompt, and leave out bos.")
        return self.special_ids.start

    def _checked(self, token: int) -> int:
        if not is_whole(token):
            raise InputError(
                f"A prompt is a str or a list of token ids, but this one holds {token!r:.60}. For "
                "several prompts, use generate_many, score_many or trace_many."
            )
        if not 0 <= token < self.config.vocab_size:
            last = self.config.vocab_size - 1
            raise InputError(f"There is no token {token}: this model's ids run from 0 to {last}.")
        return int(token)

    def _too_long(self, length: str) -> InputError:
        return InputError(
            f"The prompt has {length}, and the model's context is {self.config.context:,} tokens. "
            f"Shorten it{TRUNCATE_HINT}."
        )


def listed(prompts: Iterable[Prompt]) -> list[Prompt]:
    if isinstance(prompts, str) or not isinstance(prompts, Iterable):
        raise InputError(f"Give a list of prompts, not {prompts!r:.60}.")
    return list(prompts)


def one_token(reader: PromptReader, given: object, role: str = "answer") -> int:
    """The id of a token that is given as its id or as its text."""
    if not isinstance(given, str):
        return whole(f"The {role}'s id", given, 0, reader.config.vocab_size - 1)
    tokens = reader.tokenizer.tokens(given, special=True)
    if len(tokens) == 1:
        return tokens[0].id
    pieces = ", ".join(repr(token.text) for token in tokens[:8])
    spaced = f" {given}"
    if given and not given.startswith(" ") and len(reader.tokenizer.encode(spaced)) == 1:
        advice = f"With its leading space, {spaced!r} is one."
    else:
        advice = "Choose another word, or use only the first piece."
    raise InputError(
        f"The {role} {given!r:.60} is {len(tokens)} tokens ({pieces}), and must be one. {advice}"
    )
