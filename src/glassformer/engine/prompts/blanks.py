"""The ways in which people write a blank to be filled."""

import re

BLANK = re.compile(
    r"(?<![^\W\u2e80-\u9fff])(?:___+|__(?!\w))|(?<= )_$|"  # Chinese has no space before one
    r"\uff3f+|\uff08\s*\uff09|\[(?:MASK|BLANK)\]|<(?:mask|blank)>",
    re.IGNORECASE,
)
