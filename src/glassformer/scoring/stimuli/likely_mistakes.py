"""Warnings for likely mistakes in a table."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from ...support.errors import warn
from ...tables.table import Row, Table, folded
from .groups import GroupedStimuli, Key
from .positions import position_of, whole_number

_POSITION_NAME = re.compile(
    r"((word|token|region|roi|ia)[ _.]?)?(pos|position|zone|index|idx)"
    r"|(word|token|region|roi|ia|w)[ _.]?(n|no|nr|num|number|id|order)"
)
_ROWS_SAMPLED = 5000
_MOST_PLACES = 100_000  # whose words are remembered, for each column


def warn_of_word_rows(table: Table, text: int, contexts: Collection[int]) -> None:
    """Warns if each row is scored as a whole text but seems to be one word of a text."""
    rows = list(islice(table.rows(), _ROWS_SAMPLED))
    texts = [table.label(row, text) for row in rows]
    name = table.columns[text]
    if len(rows) > 1 and all(map(str.isdecimal, texts)):
        warn(f"{table.name}: {name!r} holds only numbers. Is it the column of the text?")
        return
    if table.kind == "text":
        return
    others = {i: column for i, column in enumerate(table.columns) if i not in (text, *contexts)}
    for index, column in others.items():
        words = defaultdict[str, set[str]](set)
        for row, own in zip(rows, texts, strict=True):
            words[own].add(table.label(row, index))
        if any(_are_words_of(own, found) for own, found in words.items()):
            warn(
                f"{table.name} seems to have a row for each word, in {column!r}, so each row gets all "
                f"the words of {name!r} again. For one value a row, use --text-column {column} "
                f"--group-by {name}, and --order-by if a column gives the words' positions."
            )
            return
    are_words = len(rows) > 1 and not contexts and all(len(own.split()) < 2 for own in texts)
    has_positions = any(_POSITION_NAME.fullmatch(folded(column)) for column in others.values())
    if are_words and others and (has_positions or folded(name) == "word"):
        warn(
            f"{table.name}: each row of {name!r} is one word, and is scored with nothing before it. "
            "To read the words as sentences, use --group-by and --order-by."
        )


def _are_words_of(text: str, cells: set[str]) -> bool:
    """Whether the cells are parts of the text that cover most of it."""
    if len(cells) < 2 or not all(cell in text for cell in cells):
        return False
    return 2 * len({word for cell in cells for word in cell.split()}) > len(set(text.split()))


@dataclass
class _PositionColumn:
    """A column that may hold positions: whole numbers, each of which has one word in its text."""

    is_named: bool
    is_out_of_order: bool = False
    words: dict[tuple[Key, int], str] = field(default_factory=dict)
    spans: dict[Key, tuple[int, int, int]] = field(default_factory=dict)  # lowest, highest, rows

    def accepts(self, key: Key, label: str, word: str) -> bool:
        number = whole_number(position_of(label))
        if number is None:
            return False
        lowest, highest, rows = self.spans.get(key, (number, number - 1, 0))
        self.is_out_of_order |= number <= highest
        self.spans[key] = min(lowest, number), max(highest, number), rows + 1
        if len(self.words) < _MOST_PLACES:
            self.words.setdefault((key, number), word)
        return self.words.get((key, number), word) == word

    @property
    def is_counting(self) -> bool:
        """Whether most texts have nearly every number from 0 or 1 up, unlike reading times."""
        dense = [low <= 1 < high <= 1.25 * rows for low, high, rows in self.spans.values()]
        return 2 * sum(dense) >= len(dense)


def warn_of_joined_rows(stimuli: GroupedStimuli, text: int, used: Collection[int]) -> None:
    """Warns if another column suggests that --order-by or a --group-by column is missing."""
    table = stimuli.table
    others = [index for index in range(len(table.columns)) if index not in (text, *used)]
    if (index := _unused_positions(stimuli, text, others)) is not None:
        warn(
            f"{table.name}: {table.columns[index]!r} looks like the words' positions, and within a "
            "text it is out of order or repeats. The rows are joined as they stand, so the values are "
            f"probably wrong. Use --order-by {table.columns[index]}."
        )
    elif (index := _unused_group(stimuli, text, others)) is not None:
        warn(
            f"{table.name}: a text seems to begin again wherever {table.columns[index]!r} changes, and "
            f"is scored as one with what came before. Add {table.columns[index]} to --group-by."
        )


def _unused_group(stimuli: GroupedStimuli, text: int, others: Collection[int]) -> int | None:
    """A column that changes within a text, and only at that text's first word."""
    table, candidates, changing = stimuli.table, set(others), set[int]()
    seen: dict[Key, tuple[str, Row]] = {}  # each text's first word, and its latest row
    for row in islice(table.rows(), _MOST_PLACES):
        key, word = stimuli.key(row), table.label(row, text)
        first, previous = seen.get(key, (word, row))
        seen[key] = first, row
        changed = {i for i in candidates if table.label(row, i) != table.label(previous, i)}
        if word == first != table.label(previous, text):
            changing |= changed
        else:
            candidates -= changed
    return min(candidates & changing, default=None)


def _unused_positions(stimuli: GroupedStimuli, text: int, others: Collection[int]) -> int | None:
    table = stimuli.table
    candidates = {
        index: _PositionColumn(bool(_POSITION_NAME.fullmatch(folded(table.columns[index]))))
        for index in others
    }
    for row in table.rows():
        if not candidates:
            break
        if word := table.label(row, text):
            key = stimuli.key(row)
            for index, candidate in list(candidates.items()):
                if not candidate.accepts(key, table.label(row, index), word):
                    del candidates[index]
    for index, candidate in sorted(candidates.items(), key=lambda item: not item[1].is_named):
        if candidate.is_out_of_order and (candidate.is_named or candidate.is_counting):
            return index
    return None
