"""From a table's rows to the texts that a model reads, and from their values back to the rows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ...engine.prompts.blanks import BLANK
from ...support.errors import InputError, warn
from ...tables.table import Row, Table
from .passages import refuse_blank

T = TypeVar("T")

_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
_MIXED_APOSTROPHES = (
    "has another kind of apostrophe than an earlier text, straight or curly. Each is scored as it is, "
    "and the model may find one kind far more surprising."
)


class Stimulus(NamedTuple):
    texts: Sequence[str]  # one text's regions; or for a minimal pair, its two members
    contexts: Sequence[str]  # read first, in this order


class Stimuli:
    """A stimulus for each row. The whole table is validated before anything is scored."""

    grouping: Sequence[int] = ()  # the columns in which the rows of one text agree

    def __init__(
        self,
        table: Table,
        texts: Sequence[int],
        contexts: Sequence[int],
        options: Mapping[str, object],
        blanks: bool = False,
    ) -> None:
        """`options` has `join` and `verbatim`, as in `surprisal`. `blanks` lets a context have one."""
        self.table, self.texts, self.contexts = table, texts, contexts
        self._allows_blanks, self._verbatim = blanks, options.get("verbatim")
        # Cells that are joined with nothing between them keep their own spaces.
        self._strip = not (options.get("join") == "none" and (contexts or self.grouping))
        if len({*texts, *contexts}) < len(texts) + len(contexts):
            raise InputError("A column is given twice, as a text or as a context.")
        self.size = 0  # how many texts or regions there are to score
        self.longest = 0  # of those, in characters
        self._apostrophes: set[str] = set()
        self._scan()
        if texts and not self.longest:
            warn(f"{table.name} has no text in {table.columns[texts[0]]!r}, so nothing is scored.")

    def __iter__(self) -> Iterator[Stimulus]:
        return map(self._read, self.table.rows())

    def placed(self, values: Iterable[T]) -> Iterator[tuple[Row, T, int]]:
        """Each row, with the value of its stimulus and the region of it that the row is."""
        for row, value in zip(self.table.rows(), values, strict=True):
            yield row, value, 0

    def joins(self) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
        """The regions and contexts of each text that is put together from several cells."""
        for texts, contexts in self if self.contexts and self.texts else ():
            if not any(map(BLANK.search, contexts)):  # a word for a blank is joined to nothing
                yield from (([text], contexts) for text in texts)

    def begins_text(self, row: Row) -> bool:
        return True

    def _scan(self) -> None:
        for row in self.table.rows():
            self._count(row, self._read(row))

    def _read(self, row: Row) -> Stimulus:
        return Stimulus(self._cells(row, self.texts), self._cells(row, self.contexts))

    def _cells(self, row: Row, columns: Sequence[int]) -> list[str]:
        cells = [self.table.text(row, column) for column in columns]
        return [cell.strip() for cell in cells] if self._strip else cells

    def _count(self, row: Row, stimulus: Stimulus) -> None:
        self.size += max(1, len(stimulus.texts))
        self.longest = max([self.longest, *map(len, stimulus.texts)])
        for text in (*stimulus.texts, *stimulus.contexts):
            if len(self._apostrophes) < 2 and ("'" in text or "\u2019" in text):
                self._apostrophes.update(_APOSTROPHE.findall(text))
                if len(self._apostrophes) > 1:
                    warn(f"{self.table.place(row.line)}, {_MIXED_APOSTROPHES}")
        for context in () if self._allows_blanks else filter(None, stimulus.contexts):
            refuse_blank(context, f"{self.table.place(row.line)}: the context")
        if not self._verbatim and _ends_in_dots(stimulus):
            raise InputError(
                f"{self.table.place(row.line)}, has a context that ends in dots. If they stand for "
                "the missing word, remove them. If the model is to read them, use --verbatim."
            )


def _ends_in_dots(stimulus: Stimulus) -> bool:
    """Whether its context does, with no new sentence after them."""
    context, text = "".join(stimulus.contexts), "".join(stimulus.texts)
    is_dotted = context.endswith(("...", "\u2026")) and not BLANK.search(context)
    return is_dotted and not text[:1].isupper()
