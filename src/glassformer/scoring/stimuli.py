"""Which rows of a user's table make up each text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..core.errors import InputError, warn
from .tables.table import Row, Table
from .words import CHARACTERS_AT_ONCE

TEXT_NAMES = ("text", "texts", "sentence", "sentences", "stimulus", "stimuli")
REGION_NAMES = ("word", "region", "text")

_ROWS_AT_ONCE = 4096
_INVISIBLE = re.compile("[\xa0\xad\u2000-\u200b\u202f\u2060\ufeff]")
_DISGUISED = (
    "has a no-break space, an invisible character or a detached accent. It is scored as it is, and "
    "the model finds those very surprising."
)
_NOT_TEXT = (
    "has a number, date or truth value in {!r}. It is scored as its value, which may not be what the "
    "sheet shows: 50% is 0.5. Format that column as text."
)
_SCATTERED = (
    "continues a group from further up, and is joined to it. If it begins another text, add a column "
    "such as the condition to --group-by."
)


@dataclass
class Stimulus:
    rows: list[Row] = field(default_factory=list)
    regions: list[str] = field(default_factory=list)  # one for each row
    context: str = ""


class Stimuli:
    """Reads the table through once, to check it and to learn where each group ends."""

    def __init__(
        self, table: Table, text: int, groups: Sequence[int], context: int | None, *, strip: bool
    ) -> None:
        if text in (*groups, context):
            raise InputError(
                f"{table.columns[text]!r} is the text, so it cannot also group or be the context."
            )
        self.table, self.text, self.groups = table, text, groups
        self._context, self._strip = context, strip
        self._last_lines: dict[object, int] = {}
        self.row_count = self.longest = 0
        previous, doubts = None, dict[str, int]()  # each with the first line that raises it
        contexts: dict[object, int] = {}
        for row in table.rows():
            key = self._key(row)
            texts = self._texts(row)
            self.row_count += 1
            self.longest = max(self.longest, len(texts[0]))
            if any(map(_is_disguised, texts)):
                doubts.setdefault(_DISGUISED, row.line)
            if table.kind == "xlsx" and not isinstance(row.cells[text], str | None):
                doubts.setdefault(_NOT_TEXT.format(table.columns[text]), row.line)
            if groups and texts[1] and contexts.setdefault(key, hash(texts[1])) != hash(texts[1]):
                raise InputError(
                    f"{table.name}, line {row.line:,}: its group already has another context."
                )
            if groups:
                if key != previous and key in self._last_lines:
                    doubts.setdefault(_SCATTERED, row.line)
                self._last_lines[key] = row.line
                previous = key
        for doubt, line in doubts.items():
            warn(f"{table.name}, line {line:,}, {doubt}")

    def batches(self) -> Iterator[list[Stimulus]]:
        """Stretches of the table that hold only whole texts."""
        batch: dict[object, Stimulus] = {}
        size = rows = needed = 0
        for row in self.table.rows():
            key = self._key(row)
            (region, context) = self._texts(row)
            stimulus = batch.setdefault(key, Stimulus())
            stimulus.rows.append(row)
            stimulus.regions.append(region)
            stimulus.context = context or stimulus.context
            size += len(region) + len(context)
            rows += 1
            needed = max(needed, self._last_lines.get(key, 0))
            if row.line >= needed and (size > CHARACTERS_AT_ONCE / 2 or rows >= _ROWS_AT_ONCE):
                yield list(batch.values())
                batch, size, rows = {}, 0, 0
        yield list(batch.values())

    def _texts(self, row: Row) -> tuple[str, str]:
        text = self.table.text(row, self.text)
        context = "" if self._context is None else self.table.text(row, self._context)
        return text.strip() if self._strip else text, context.strip()

    def _key(self, row: Row) -> object:
        key = tuple(self.table.text(row, column).strip() for column in self.groups)
        if key and not any(key) and self.table.text(row, self.text).strip():
            raise InputError(
                f"{self.table.name}, line {row.line:,}, has no {self.table.columns[self.groups[0]]!r}, "
                "so it is in no group. Fill in that column on every row."
            )
        return key if any(key) else row.line


def _is_disguised(text: str) -> bool:
    """Whether it looks like ordinary text, and has other tokens than that would."""
    return bool(_INVISIBLE.search(text)) or not unicodedata.is_normalized("NFC", text)
