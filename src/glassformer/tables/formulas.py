"""Guards against CSV injection: an apostrophe before a cell that a spreadsheet would run."""

import re

from .table import Unguarded

# A text that already begins with apostrophes gets one more, so that it too reads back as it was.
_FORMULA = re.compile(r"'*(\s*[-+=@]|[\t\r\n])")
_HARMLESS = re.compile(r"'*\s*([-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+]+|[=@]|)\s*")


def is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)


def unguarded(text: str) -> str:
    return Unguarded(text[1:]) if text.startswith("'") and is_formula(text[1:]) else text
