"""A stimulus as its reader saw it, without the differences that only a tokenizer would notice."""

import re
import unicodedata

from .spacing import is_unspaced

_INVISIBLE = re.compile("[\xad\u200b\u2060\ufeff]")
_GAP = re.compile("[ \r\n\xa0\u2000-\u200a\u202f]{2,}|[\r\n\xa0\u2000-\u200a\u202f]")


def as_seen(text: str) -> str:
    """In NFC, with one plain space for any run of spaces or a single line break."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return _GAP.sub(_plain_gap, text)


def _plain_gap(gap: re.Match[str]) -> str:
    breaks = len(re.findall("\r\n?|\n", gap[0]))
    if breaks > 1:
        return "\n" * breaks
    sides = gap.string[gap.start() - 1 : gap.start()], gap.string[gap.end() : gap.end() + 1]
    return "" if breaks and all(is_unspaced([side]) for side in sides) else " "
