"""Texts that a table spreads over several rows, a word or a region in each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, groupby
from operator import itemgetter
from typing import TypeAlias, TypeVar

from ...support.errors import InputError, warn
from ...tables.table import Row, Table, folded
from .positions import Position, dotted_clash, first_gap, is_numeric, position_of
from .rows import Stimuli, Stimulus

T = TypeVar("T")
Key: TypeAlias = tuple[str, ...] | int  # the grouping cells; or the line of an empty row with none
Place: TypeAlias = tuple[Position, ...]  # a position for each ordering column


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
        options: Mapping[str, object],
    ) -> None:
        if text in grouping:
            raise InputError(f"{table.columns[text]!r} is the text, so it cannot also group.")
        self.text, self.grouping = text, grouping
        self.unused = sorted(set(range(len(table.columns))) - {text, *contexts, *grouping})
        self._groups: dict[Key, _Group] = {}
        self.scattered: int | None = None  # the first line that goes on with a text from further up
        super().__init__(table, [text], contexts, options)

    def __iter__(self) -> Iterator[Stimulus]:
        """In the order in which they end."""
        begun = defaultdict[Key, list[str]](list)
        for row in self.table.rows():
            key = self.key(row)
            begun[key] += self._cells(row, self.texts)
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

    def joins(self) -> Iterator[Stimulus]:
        return iter(self)

    def begins_text(self, row: Row) -> bool:
        return row.line == self._groups[self.key(row)].first_line

    def key(self, row: Row) -> Key:
        key = tuple([self.table.label(row, column) for column in self.grouping])
        if any(key):
            return key
        if self.table.text(row, self.text).strip():
            raise InputError(
                f"{self.table.place(row.line)}, has no {self.table.columns[self.grouping[0]]!r}, "
                "so it is in no group. Fill in that column on every row."
            )
        return row.line

    def _scan(self) -> None:
        previous = None
        for row in self.table.rows():
            key = self.key(row)
            if key != previous and key in self._groups:
                self.scattered = self.scattered or row.line
            self._join(key, row)
            self._count(row, self._read(row))
            previous = key

    def _join(self, key: Key, row: Row) -> None:
        """A group's context may stand in all of its rows, or in only some."""
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = _Group(row.line, contexts=[""] * len(self.contexts))
        group.last_line = row.line
        if self.contexts:
            pairs = list(zip(group.contexts, self._cells(row, self.contexts), strict=True))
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
    labels: Sequence[str]  # of its position, as written
    text: str = ""
    text_index: int = field(init=False)
    region: int = field(init=False)


class OrderedStimuli(GroupedStimuli):
    """Columns give each row's position in its text. A position is held and scored only once."""

    def __init__(
        self,
        table: Table,
        text: int,
        contexts: Sequence[int],
        grouping: Sequence[int],
        order: Sequence[int],
        options: Mapping[str, object],
    ) -> None:
        for column in set(order) & {text, *grouping}:
            raise InputError(
                f"{table.columns[column]!r} gives the order, so it cannot also group or be the text."
            )
        self.order = order
        self.doubts: list[str] = []  # signs that the rows are not the texts that were meant
        self._slot_of_row: list[_Slot] = []
        self._slots = defaultdict[Key, dict[Place, _Slot]](dict)
        super().__init__(table, text, contexts, grouping, options)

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

    def _locate(self, row: Row) -> tuple[Key, list[str]]:
        labels = [self.table.label(row, column) for column in self.order]
        if all(labels):
            return self.key(row), labels
        if self.table.text(row, self.text).strip():
            name = self.table.columns[self.order[labels.index("")]]
            raise InputError(
                f"{self.table.place(row.line)}, has no {name!r}, so its place in the text is "
                "unknown. Fill in that column on every row."
            )
        return row.line, ["0"] * len(labels)

    def _slot(self, row: Row) -> _Slot:
        key, labels = self._locate(row)
        self._join(key, row)
        place = tuple(map(position_of, labels))
        slot = self._slots[key].setdefault(place, _Slot(key, row.line, labels))
        (text,) = self._cells(row, self.texts)
        if text and not slot.text:
            slot.line, slot.text = row.line, text
            self._count(row, self._read(row))
        elif text and text != slot.text:
            for column, *both in zip(self.order, slot.labels, labels, strict=True):
                self._check_dots(column, both, row.line)
            raise InputError(
                f"{self.table.place(row.line)}, has {text!r:.60} at the position where "
                f"{self.table.line_name(slot.line)} has {slot.text!r:.60}. If they are of different "
                "texts, add a column such as the condition to --group-by. If positions begin again in "
                "each sentence, put the sentence's column first in --order-by."
            )
        return slot

    def _check_dots(self, column: int, labels: Sequence[str], line: int) -> None:
        """1.10 may be a decimal, which comes before 1.9, or word 10 of sentence 1."""
        if (clash := dotted_clash(labels)) is None:
            return
        message = (
            f"has the positions {clash.first} and {clash.second} in {self.table.columns[column]!r}, "
            "whose order as decimals is not their order as sentence.word. For sentence.word, split "
            "them into two columns, and give both to --order-by."
        )
        if clash.is_counting:
            raise InputError(
                f"{self.table.place(line)}, {message} For decimals, number them afresh."
            )
        self._doubt(line, message)

    def _doubt(self, line: int, message: str) -> None:
        self.doubts.append(f"{self.table.place(line)}, {message}")

    def _scan(self) -> None:
        # Most rows of a long table repeat another participant's, so their slots are cached.
        columns = [*self.order, self.text, *self.grouping, *self.contexts]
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
        texts = [slots for key, slots in self._slots.items() if isinstance(key, tuple)]
        for level in range(len(self.order)):
            self._check_positions(level, [run for slots in texts for run in _runs(slots, level)])
        self._check_words(texts)

    def _check_positions(self, level: int, texts: list[dict[Position, _Slot]]) -> None:
        name = self.table.columns[self.order[level]]
        for slots in texts:
            labels = [slot.labels[level] for slot in slots.values()]
            self._check_dots(self.order[level], labels, next(iter(slots.values())).line)
        if gap := first_gap([list(slots) for slots in texts]):
            index, position = gap
            line = texts[index][position].line
            if any(" " in slot.text for slots in texts for slot in slots.values()):
                # One condition of a design often lacks a region that another has.
                warn(f"{self.table.place(line)}, follows a {name!r} that its text has no row for.")
            else:
                self._doubt(line, after_gap(name))
        for slots in texts:
            if not is_numeric(slots):
                words = " ".join(slot.text for slot in slots.values())
                message = (
                    f"has a {name!r} that is no number, so the order is a guess: "
                    f"{words!r:.100}. Give --order-by a column of numbers."
                )
                self._doubt(next(s.line for p, s in slots.items() if any(p[::2])), message)
                return

    def _check_words(self, texts: list[dict[Place, _Slot]]) -> None:
        # An empty row after a text's last word only pads it.
        filled = (dropwhile(lambda slot: not slot.text, reversed(own.values())) for own in texts)
        empty = (slot.line for slots in filled for slot in slots if not slot.text)
        is_word = folded(self.table.columns[self.text]) == "word"  # a region may well be empty
        if is_word and (line := next(empty, None)) is not None:
            message = (
                "has no word, nor has any other row at its position, so the text would be scored "
                "without one. A bare NA is read as missing, unless you give --keep-na. pandas also "
                "reads None and null so, unless it is given keep_default_na=False."
            )
            self._doubt(line, message)


def after_gap(column: str) -> str:
    return (
        f"comes after a gap in {column!r}: its text has no row for the position before, and a missing "
        "word changes the values of those after it. Score a table before you drop rows from it."
    )


def _runs(slots: dict[Place, _Slot], level: int) -> Iterator[dict[Position, _Slot]]:
    """One ordering column's positions, for each stretch in which the earlier columns agree."""
    for _, places in groupby(slots, lambda place: place[:level]):
        run: dict[Position, _Slot] = {}
        for place in places:
            run.setdefault(place[level], slots[place])
        yield run
