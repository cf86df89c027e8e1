"""Whether a space stood between two rows of a text, by the conventions of its script and its quotes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Thai, Lao, Tibetan, Myanmar, Khmer, Japanese kana, Han, Yi, and their punctuation. Not Korean.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3001-\u312f\u31f0-\u31ff\u3400-\ua4cf\uf900-\ufaff"
    "\ufe30-\ufe4f\uff01-\uff9f\U00020000-\U000323af"
)
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_SPACED_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+")

# Each opening quotation mark, with those that close it. English “…” is German „…“, Polish „…”,
# Swedish ”…”, French and Swiss «…», and Danish »…«.
_CLOSERS_OF = {'"': '"', "„": "“”", "“": "”", "”": "”", "«": "»", "»": "«»"}
_CLOSERS_OF |= {"‚": "‘’", "‘": "’", "‹": "›", "›": "‹"}  # noqa: RUF001
_QUOTE = re.compile(f"[{''.join(_CLOSERS_OF)}\u2019]")
_GUILLEMETS = "«»\u2039\u203a"
_BRACKETS = "([{¿¡"
_ENDING = r".,;:!?)\]}\u2026\u060c\u061b\u061f\u06d4\u0964\u0965"  # with Arabic's and Hindi's
_CLOSES = re.compile(
    rf"([{_ENDING}%][{_ENDING}{''.join(_CLOSERS_OF)}\u2019']*"
    r"|['\u2019](s|d|m|ll|re|ve)|n['\u2019]t)(\s|$)",
    re.IGNORECASE,
)
_QUOTE_ALONE = re.compile(rf"{_QUOTE.pattern}[^\w\s]*(\s|$)")
_MAY_BE_SPACED = re.compile(r"[;:!?%\u2026'\u2019]")  # as in French, or in Dutch 's avonds
_ELIDED = re.compile(
    r"(?<!\w)([cdjlmnst]|\w*qu|(de|a|ne|su|da|que)ll|un|quest)['\u2019]$", re.IGNORECASE
)
# The halves of "well-fed" are often shown apart. But "pre-" keeps its space in "pre- and post-war".
_ENDS_IN_HYPHEN = re.compile(r"\w[-/\u2010\u2011\u2013\u2014]-?$")
_BEGINS_WITH_HYPHEN = re.compile(r"[-\u2010\u2011][^\W\d]")
_AFTER_SUSPENDED_HYPHEN = re.compile(r"(and|or|nor|to|und|oder|bis)(\s|$)")


class Gap(NamedTuple):
    is_space: bool
    guess: str = ""  # what makes this a guess: "hyphen", "guillemet" or "punctuation"


def is_unspaced(parts: Iterable[str]) -> bool:
    """Whether a text is mostly in a script that puts no spaces between words.

    Two of its characters count as one word.
    """
    text = " ".join(parts)
    characters = 0 if text.isascii() else len(_UNSPACED_CHARACTER.findall(text))
    return characters > 0 and (characters + 1) // 2 >= len(_SPACED_WORD.findall(text))


class Detokenizer:
    """Reads a text's parts in order, and says what goes before the next."""

    def __init__(self, unspaced: bool) -> None:
        self._unspaced = unspaced
        self._before = ""
        self._open_quotes: list[str] = []
        self._has_just_opened = False

    def read(self, part: str) -> None:
        self._has_just_opened = False
        for quote in _QUOTE.finditer(part):
            left = part[max(0, quote.start() - 1) : quote.start()]
            right = part[quote.end() : quote.end() + 1]
            if left.isalnum() and right.isalnum():
                continue  # an apostrophe
            touches_left = bool(left.strip()) and left not in _BRACKETS and not _QUOTE.match(left)
            if right.isalnum() or not (touches_left or self._closes(quote[0])):
                self._open_quotes.append(quote[0])
                self._has_just_opened = not right
            elif self._open_quotes and self._closes(quote[0]):
                self._open_quotes.pop()
        self._before = part

    def gap(self, part: str) -> Gap:
        before = self._before
        if self._is_without_spaces(before[-1], part[0]) or before[-1] in _BRACKETS:
            return Gap(False)
        closes = _QUOTE_ALONE.match(part) and self._closes(part[0])
        if self._has_just_opened or closes:
            # French has spaces inside its guillemets, and Swiss German and Russian have none.
            is_guillemet = (part[0] if closes else before[-1]) in _GUILLEMETS
            return Gap(True, "guillemet") if is_guillemet else Gap(False)
        if _ELIDED.search(before[-12:]) and part[0].isalpha():
            return Gap(False)
        if _CLOSES.match(part):
            return Gap(False, "punctuation" if _MAY_BE_SPACED.match(part) else "")
        return Gap(False, "hyphen") if _is_hyphenated(before, part) else Gap(True)

    def _closes(self, quote: str) -> bool:
        if self._open_quotes and quote in _CLOSERS_OF.get(self._open_quotes[-1], ""):
            return True
        # Its quotation may have begun in an earlier text. Finnish and Swedish also open with ”.
        return quote == "\u2019" or (quote == "”" and not self._before[-1:].isalnum())

    def _is_without_spaces(self, left: str, right: str) -> bool:
        """In Chinese, only two Latin words or numbers in a row are parted by a space."""
        unspaced = [bool(_UNSPACED_CHARACTER.match(side)) for side in (left, right)]
        if self._unspaced:
            return any(unspaced) or not (left.isalnum() and right.isalnum())
        return all(unspaced)


def _is_hyphenated(before: str, part: str) -> bool:
    if re.search(r"\w-$", before[-2:]) and _AFTER_SUSPENDED_HYPHEN.match(part):
        return False
    if before[-1].isalnum():
        return bool(_BEGINS_WITH_HYPHEN.match(part))
    return bool(_ENDS_IN_HYPHEN.search(before[-3:]))
