"""Texts that a table spreads over several rows, a word or a region in each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TypeAlias, TypeVar

from ...support.errors import InputError
from ...tables.table import Row, Table, folded
from .positions import Position, first_gap, is_numeric, position_of
from .rows import Stimuli, Stimulus

T = TypeVar("T")
Key: TypeAlias = tuple[str, ...] | int  # the grouping cells; or the line of an empty row with none

_SCATTERED = (
    "continues a group from further up, and is joined to it. If it begins another text, add a column "
    "such as the condition to --group-by. If the rows are out of order, use --order-by."
)


@dataclass(slots=True)
class _Group:
    first_line: int
    last_line: int = 0
    contexts: Sequence[str] = ()


class GroupedStimuli(Stimuli):
    """Rows that agree in some columns are one text, in the table's order.

    Only texts that have begun and not ended are held, so the table may be of any size.
    """

    def __init__(
        self,
        table: Table,
        text: int,
        contexts: Sequence[int],
        grouping: Sequence[int],
        *,
        strip: bool,
    ) -> None:
        if text in grouping:
            raise InputError(f"{table.columns[text]!r} is the text, so it cannot also group.")
        self._text, self._grouping = text, grouping
        self._groups: dict[Key, _Group] = {}
        super().__init__(table, [text], contexts, strip=strip)

    def __iter__(self) -> Iterator[Stimulus]:
        """In the order in which they end."""
        begun = defaultdict[Key, list[str]](list)
        for row in self.table.rows():
            key = self.key(row)
            begun[key] += self._cells(row, self._texts)
            if row.line == self._groups[key].last_line:
                yield Stimulus(begun.pop(key), self._groups[key].contexts)

    def placed(self, values: Iterable[T]) -> Iterator[tuple[Row, T, int]]:
        keys = sorted(self._groups, key=lambda key: self._groups[key].last_line)
        arriving = zip(keys, values, strict=True)
        arrived: dict[Key, T] = {}
        regions = defaultdict[Key, int](int)
        for row in self.table.rows():
            key = self.key(row)
            while key not in arrived:
                arrived.update([next(arriving)])
            yield row, arrived[key], regions[key]
            regions[key] += 1
            if row.line == self._groups[key].last_line:
                del arrived[key], regions[key]

    def begins_text(self, row: Row) -> bool:
        return row.line == self._groups[self.key(row)].first_line

    def key(self, row: Row) -> Key:
        key = tuple([self.table.label(row, column) for column in self._grouping])
        if any(key):
            return key
        if self.table.text(row, self._text).strip():
            raise InputError(
                f"{self.table.place(row.line)}, has no {self.table.columns[self._grouping[0]]!r}, "
                "so it is in no group. Fill in that column on every row."
            )
        return row.line

    def _scan(self) -> None:
        previous = None
        for row in self.table.rows():
            key = self.key(row)
            if key != previous and key in self._groups:
                self._warnings.setdefault(_SCATTERED, row.line)
            self._join(key, row)
            self._count(row, self._read(row))
            previous = key

    def _join(self, key: Key, row: Row) -> None:
        """A group's context may stand in all of its rows, or in only some."""
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = _Group(row.line, contexts=[""] * len(self._contexts))
        group.last_line = row.line
        if self._contexts:
            pairs = list(zip(group.contexts, self._cells(row, self._contexts), strict=True))
            if any(known and given and known != given for known, given in pairs):
                raise InputError(
                    f"{self.table.place(row.line)}: its group already has another context."
                )
            group.contexts = [known or given for known, given in pairs]


@dataclass(slots=True)
class _Slot:
    """One position of a text, which any number of rows may have."""

    key: Key
    line: int  # of the first row that has its text
    text: str = ""
    text_index: int = field(init=False)
    region: int = field(init=False)


class OrderedStimuli(GroupedStimuli):
    """A column gives each row's position in its text. A position is held and scored only once."""

    def __init__(
        self,
        table: Table,
        text: int,
        contexts: Sequence[int],
        grouping: Sequence[int],
        order: int,
        *,
        strip: bool,
    ) -> None:
        if order in (text, *grouping):
            raise InputError(
                f"{table.columns[order]!r} gives the order, so it cannot also group or be the text."
            )
        self._order = order
        self._slot_of_row: list[_Slot] = []
        self._slots = defaultdict[Key, dict[Position, _Slot]](dict)
        super().__init__(table, text, contexts, grouping, strip=strip)

    def __iter__(self) -> Iterator[Stimulus]:
        for key, slots in self._slots.items():
            yield Stimulus([slot.text for slot in slots.values()], self._groups[key].contexts)

    def placed(self, values: Iterable[T]) -> Iterator[tuple[Row, T, int]]:
        by_text = list(values)
        for row, slot in zip(self.table.rows(), self._slot_of_row, strict=True):
            yield row, by_text[slot.text_index], slot.region

    def begins_text(self, row: Row) -> bool:
        key, _ = self._locate(row)
        return key == self.key(row) and row.line == self._groups[key].first_line

    def _locate(self, row: Row) -> tuple[Key, Position]:
        label = self.table.label(row, self._order)
        if label:
            return self.key(row), position_of(label)
        if self.table.text(row, self._text).strip():
            raise InputError(
                f"{self.table.place(row.line)}, has no {self.table.columns[self._order]!r}, so its "
                "place in the text is unknown. Fill in that column on every row."
            )
        return row.line, position_of("0")

    def _slot(self, row: Row) -> _Slot:
        key, position = self._locate(row)
        self._join(key, row)
        slot = self._slots[key].setdefault(position, _Slot(key, row.line))
        (text,) = self._cells(row, self._texts)
        if text and not slot.text:
            slot.line, slot.text = row.line, text
            self._count(row, self._read(row))
        elif text and text != slot.text:
            raise InputError(
                f"{self.table.place(row.line)}, has {text!r:.60} at the position where "
                f"{self.table.line_name(slot.line)} has {slot.text!r:.60}. If they are of different "
                "texts, add a column such as the condition to --group-by."
            )
        return slot

    def _scan(self) -> None:
        # Most rows of a long table repeat another participant's, so their slots are cached.
        columns = [self._order, self._text, *self._grouping, *self._contexts]
        relevant_cells = itemgetter(*columns)
        known: dict[object, _Slot] = {}
        is_typed = self.table.is_typed  # then a cell may be a list, and 1 equals 1.0
        for row in self.table.rows():
            cells = repr(relevant_cells(row.cells)) if is_typed else relevant_cells(row.cells)
            slot = known.get(cells)
            if slot is None:
                slot = self._slot(row)
                if isinstance(slot.key, tuple):
                    known[cells] = slot
            self._slot_of_row.append(slot)
        for index, (key, slots) in enumerate(self._slots.items()):
            self._slots[key] = dict(sorted(slots.items()))
            for region, slot in enumerate(self._slots[key].values()):
                slot.text_index, slot.region = index, region
        self.size = sum(map(len, self._slots.values()))
        self._check_positions()

    def _check_positions(self) -> None:
        name = self.table.columns[self._order]
        texts = [slots for key, slots in self._slots.items() if isinstance(key, tuple)]
        if gap := first_gap([list(slots) for slots in texts]):
            index, position = gap
            message = (
                f"comes after a gap in {name!r}: its text has no row for the position before. The "
                "text is scored without what is missing, which changes the words after it. Score a "
                "table before you drop rows from it."
            )
            self._warnings[message] = texts[index][position].line
        empty = (slot.line for slots in texts for slot in slots.values() if not slot.text)
        is_word = folded(self.table.columns[self._text]) == "word"  # a region may well be empty
        if is_word and not self.table.warnings and (line := next(empty, None)) is not None:
            message = (
                "has no word, nor has any other row at its position, so the text is scored without "
                "one. pandas reads the words None, NA and null as missing, unless it is given "
                "keep_default_na=False."
            )
            self._warnings[message] = line
        for slots in texts:
            if not is_numeric(slots):
                words = " ".join(slot.text for slot in slots.values())
                message = (
                    f"has a {name!r} that is no number, so the order is a guess. Check that it "
                    f"is right: {words!r:.100}."
                )
                self._warnings[message] = next(s.line for p, s in slots.items() if any(p[::2]))
                return
