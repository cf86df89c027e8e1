"""Joins a context and a text's regions into what the model reads, and finds the words in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...engine.prompts.blanks import BLANK
from ...support.errors import InputError
from .spacing import Detokenizer, Gap, is_unspaced

JOINS = ("auto", "space", "none")


class WordSpan(NamedTuple):
    start: int
    end: int
    region: int


@dataclass(frozen=True)
class JoinedText:
    text: str
    context_end: int  # tokens that start before this are read, but not scored
    words: list[WordSpan]
    regions: int
    is_unspaced: bool  # in a script such as Chinese, where no space marks the end of a word
    guesses: list[tuple[str, str]]  # for each doubtful join, its kind and the words as joined


def compose(
    regions: Sequence[str], context: str = "", *, join: str, leading_space: bool = False
) -> JoinedText:
    """A word is a run of characters without white space that lies within one region."""
    unspaced = join != "space" and is_unspaced([context, *regions])
    detokenizer = Detokenizer(unspaced)
    detokenizer.read(context)
    parts, words, guesses = [context], list[WordSpan](), []
    length = len(context)
    for index, region in enumerate(regions):
        if not region or (region.isspace() and (join != "none" or not words)):
            continue
        before = parts[-1]
        if length and join != "none" and not (before[-1].isspace() or region[0].isspace()):
            # A context is joined as running text is, unless it is of a script with no spaces.
            is_forced = join == "space" and (words or is_unspaced([context]))
            gap = Gap(True) if is_forced else detokenizer.gap(region)
            space = " " if gap.is_space else ""
            parts.append(space)
            length += len(space)
            if gap.guess and join == "auto":
                guesses.append((gap.guess, before.split()[-1] + space + region.split()[0]))
        found = re.finditer(r"\S+", region)
        words += [WordSpan(length + word.start(), length + word.end(), index) for word in found]
        parts.append(region)
        length += len(region)
        detokenizer.read(region)
    text = "".join(parts)
    context_end = len(context.rstrip())
    if leading_space and not text.startswith(" "):
        text = f" {text}"
        context_end = context_end + 1 if context_end else 0
        words = [WordSpan(word.start + 1, word.end + 1, word.region) for word in words]
    return JoinedText(text, context_end, words, len(regions), unspaced, guesses)


def refuse_blank(context: str, place: str = "The context") -> None:
    if blank := BLANK.search(context):
        raise InputError(
            f"{place} {context[-60:]!r} has a blank, {blank[0]:.12}. The model reads from left to "
            "right, so give only what comes before the blank. cloze fills one with a masked model."
        )
