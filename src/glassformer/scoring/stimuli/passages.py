"""Joins a context and a text's regions into what the model reads, and finds the words in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

JOINS = ("auto", "space", "none")

_CLOSES = re.compile(
    r"""([.,;:!?%)\]}\u2026\u201d\u2019][.,;:!?)\]}\u2026\u201d\u2019"']*"""
    r"|['\u2019](s|d|m|ll|re|ve)|n['\u2019]t)(\s|$)",
    re.IGNORECASE,
)
_OPENERS = "([{\u201c\u2018"
# The halves of "well-fed" are often shown apart. But "pre-" keeps its space in "pre- and post-war".
_ENDS_IN_HYPHEN = re.compile(r"\w[-/\u2010\u2011\u2013\u2014]-?$")
_BEGINS_WITH_HYPHEN = re.compile(r"[-\u2010\u2011][^\W\d]")
_AFTER_SUSPENDED_HYPHEN = re.compile(r"(and|or|nor|to|und|oder|bis)(\s|$)")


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


def compose(regions: Sequence[str], context: str, *, join: str, leading_space: bool) -> JoinedText:
    """A word is a run of characters without white space that lies within one region."""
    parts, words = [context], list[WordSpan]()
    length = len(context)
    quotes = context.count('"')
    for index, region in enumerate(regions):
        if not region or (region.isspace() and (join != "none" or not words)):
            continue
        rule = join if words or join == "none" else "auto"  # a context is joined as running text is
        if length and _is_spaced(rule, parts[-1], region, quotes):
            parts.append(" ")
            length += 1
        found = re.finditer(r"\S+", region)
        words += [WordSpan(length + word.start(), length + word.end(), index) for word in found]
        parts.append(region)
        length += len(region)
        quotes += region.count('"')
    text = "".join(parts)
    context_end = len(context.rstrip())
    if leading_space and not text.startswith(" "):
        text = f" {text}"
        context_end = context_end + 1 if context_end else 0
        words = [WordSpan(word.start + 1, word.end + 1, word.region) for word in words]
    return JoinedText(text, context_end, words, len(regions))


def _is_spaced(join: str, before: str, region: str, quotes: int) -> bool:
    """Whether a space must be put in, after `quotes` straight quotation marks."""
    if join == "none" or before[-1].isspace() or region[0].isspace():
        return False
    if join == "space":
        return True
    is_quoting = quotes % 2 == 1
    opens = before[-1] in _OPENERS or (before == '"' and is_quoting)
    closes = _CLOSES.match(region) or (region == '"' and is_quoting)
    return not (opens or closes or _is_hyphenated(before, region))


def _is_hyphenated(before: str, region: str) -> bool:
    if re.search(r"\w-$", before[-2:]) and _AFTER_SUSPENDED_HYPHEN.match(region):
        return False
    if before[-1].isalnum():
        return bool(_BEGINS_WITH_HYPHEN.match(region))
    return bool(_ENDS_IN_HYPHEN.search(before[-3:]))
