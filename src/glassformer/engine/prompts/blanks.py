"""The ways in which people write a blank to be filled."""

import re

BLANK = re.compile(
    r"(?<!\w)(?:___+|__(?!\w))|(?<= )_$|\uff3f+|\uff08\s*\uff09|\[(?:MASK|BLANK)\]|<(?:mask|blank)>",
    re.IGNORECASE,
)
