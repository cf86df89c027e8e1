"""Carries text that a model has no token for, such as an emoji, from a source to its translation.

The model reads such text as its unknown token, and as a rule writes that token where it belongs.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.weights import Floats
from ..tokenizers.tokenizer import NO_TOKEN, Tokenizer

# What a program reads, and must get back as it was: {name}, %s or %(count)d.
_PLACEHOLDER = r"\{(?:[^{}]|\{[^{}]*\})*\}|(?<!\d)%(?:\(\w+\)|\d+\$)?[\d.]*[dfis@](?![a-z])"
# And what is copied whole if any of it has no token: a tag, a joined emoji, or one character.
_INDIVISIBLE = re.compile(rf"({_PLACEHOLDER})|</?\w[^<>]*>|[^\w\s](?:\ufe0f?\u200d[^\w\s])+|\S")
_QUOTE = re.compile('["“”„«»]')
UNWRITABLE = "\ufffd"
_COPYING = 0.1  # the least share of a token's attention that goes to what it copies


class SourceTokens(NamedTuple):
    ids: list[int]
    texts: list[str]  # an unknown token's is the text that it stands for
    unknown: list[int]  # the positions of those

    @property
    def has_words(self) -> bool:
        """Whether there is anything to translate. Given nothing, a model invents a sentence."""
        known = (text for position, text in enumerate(self.texts) if position not in self.unknown)
        return any(character.isalpha() for text in known for character in text)


def source_tokens(sentence: str, tokenizer: Tokenizer) -> SourceTokens:
    def is_unknown(text: str) -> bool:
        return any(token.id == tokenizer.unknown_id for token in tokenizer._quietly(text))

    def hidden(match: re.Match[str]) -> str:
        return NO_TOKEN * len(match[0]) if match[1] or is_unknown(match[0]) else match[0]

    sentence = shown = unicodedata.normalize("NFC", sentence)
    if is_unknown(sentence) or (re.search(_PLACEHOLDER, sentence) and is_unknown(NO_TOKEN)):
        shown = _INDIVISIBLE.sub(hidden, sentence)
    tokens = tokenizer._quietly(shown)
    texts = [token.text for token in tokens]
    unknown = [i for i, token in enumerate(tokens) if token.id == tokenizer.unknown_id]
    # A run of such characters is one token.
    for position, run in zip(unknown, re.finditer(f"{NO_TOKEN}+", shown), strict=False):
        texts[position] = sentence[run.start() : run.end()]
    return SourceTokens([token.id for token in tokens], texts, unknown)


def with_copies(
    texts: Sequence[str], slots: Sequence[int], source: SourceTokens, pattern: Floats
) -> list[str]:
    """A translation's tokens, with the source's text in the `slots` where it has the unknown token.

    `pattern` is the cross-attention, [target, source]. Each slot takes the text that it attends to
    most, and is `UNWRITABLE` if it attends to none. A text that the model left out goes before the
    word that attends to it most.
    """
    filled = [UNWRITABLE if i in slots else text for i, text in enumerate(texts)]
    waiting = list(source.unknown)
    free = [slot for slot in slots if pattern[slot, waiting].sum() > _COPYING * pattern[slot].sum()]
    while free and waiting:
        row, column = divmod(int(pattern[np.ix_(free, waiting)].argmax()), len(waiting))
        filled[free.pop(row)] = source.texts[waiting.pop(column)]
    starts = [i for i, text in enumerate(texts) if i == 0 or text.startswith(" ")]
    for position in reversed(waiting):
        text = source.texts[position]
        if position == len(source.ids) - 1:
            filled[-1] += f" {text}"
        else:
            reader = 0 if position <= 1 else int(pattern[:, position].argmax())
            start = max(start for start in starts if start <= reader)
            filled[start] = f" {text} {filled[start].lstrip()}"
    return filled


def with_closing_quote(translation: str, source: SourceTokens, language: str) -> str:
    """A model may end at the full stop, and leave out the quotation mark after it."""
    text = "".join(source.texts)
    is_short = len(_QUOTE.findall(translation)) < len(_QUOTE.findall(text))
    if is_short and _QUOTE.match(text[-1]) and not _QUOTE.search(translation[-2:]):
        return translation + (" »" if language == "fr" else text[-1])
    return translation
