"""Formats tokens and text for display, escaping invisible and control characters."""

import re
import unicodedata

_MARKS = {" ": "␣", "\n": "⏎", "\t": "⇥"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Python calls these printable, but they draw nothing: variation selectors, fillers and the like.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def visible(token: str) -> str:
    """A token on one line, with a mark for each space, line break and tab."""
    shown = "".join(_MARKS.get(c) or (c if c.isprintable() else _escape(c)) for c in token)
    shown = _BLANKS.sub(lambda match: _escape(match[0]), shown)
    is_bare_accent = shown and unicodedata.category(shown[0]) in ("Mn", "Me")
    return f"◌{shown}" if is_bare_accent else shown


def on_one_line(text: str) -> str:
    """Running text, with a mark for each line break and tab. Its spaces stay spaces."""
    return " ".join(map(visible, text.split(" ")))


def sanitized(text: str) -> str:
    """Running text, with the characters that would command a terminal spelled out."""
    return _CONTROLS.sub(lambda match: _escape(match[0]), text)


def percent(probability: float) -> str:
    return "<0.01%" if 0 < probability < 0.00005 else f"{probability:.2%}"


def quantity(amount: float, unit: str) -> str:
    """Such as 498 MB or 2.6 GB."""
    for prefix in ("", "k", "M", "G", "T"):
        if amount < 999.5 or prefix == "T":
            break
        amount /= 1000
    return f"{amount:,.{1 if amount < 99.95 and prefix else 0}f} {prefix}{unit}"


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()
