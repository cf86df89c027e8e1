"""The documents of a corpus, as streams of tokens."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...support.errors import InputError
from ...tables.options import ReadingOptions
from ...tables.reading import read_table
from ...tables.table import ABSENT, Column, Style, Table, beside, column_keys
from ...text.files import TextFile
from ...text.streaming import encodable_pieces
from ...text.tokenizer import Tokenizer

TEXT_NAMES = ("text", "content", "document", "sentence")


@dataclass
class Document:
    """`words` and `bytes` grow as its ids are read."""

    chunks: Iterable[str]
    cells: Sequence[Any] = ()  # that say which it is
    words: int = 0
    bytes: int = 0

    def ids(self, tokenizer: Tokenizer, special: bool) -> Iterator[int]:
        is_in_word = False
        for piece, ids in encodable_pieces(tokenizer, self.chunks, special):
            self.words += len(piece.split())
            if is_in_word and re.match(r"\S", piece):  # the word was counted in the piece before
                self.words -= 1
            self.bytes += len(piece.encode())
            is_in_word = bool(piece[-1:].strip())
            yield from ids
        self.chunks = ()


class Corpus:
    """A plain file is one document, and a table has one in each row. All are checked at once."""

    def __init__(
        self,
        files: Sequence[TextFile],
        text_column: Column | None,
        options: ReadingOptions,
        exact_csv: bool = False,
    ) -> None:
        if not files:
            raise InputError("Give at least one file to score.")
        self._sources: list[tuple[TextFile, Table | None, int]] = []
        self.bytes = 0
        own: dict[tuple[str, int], None] = {}
        for file in files:
            wanted = TEXT_NAMES if text_column is None else [text_column]
            table = read_table(file, wanted, text_column is not None, options, exact_csv)
            text = table.text_column(text_column, TEXT_NAMES) if table else -1
            self._sources.append((file, table, text))
            own |= dict.fromkeys(_keys(table, text) if table else ())
            texts = (table.text(row, text) for row in table.rows()) if table else file.chunks()
            self.bytes += sum(len(text.encode()) for text in texts)
        self._own = list(own)
        names = [name for name, _ in own]
        self.columns = [*beside(names, ["file", "document"]), *names]
        self.is_typed = all(not table or table.is_typed for _, table, _ in self._sources)
        first = self._sources[0][1]
        self.style = Style(decimal=first.style.decimal if first else ".")

    def __iter__(self) -> Iterator[Document]:
        for file, table, text in self._sources:
            if table is None:
                yield Document(file.chunks(), [file.name, 0, *[ABSENT] * len(self._own)])
                continue
            places = _keys(table, text)
            for index, row in enumerate(table.rows()):
                own = [row.cells[places[key]] if key in places else ABSENT for key in self._own]
                yield Document([table.text(row, text)], [file.name, index, *own])


def _keys(table: Table, text: int) -> dict[tuple[str, int], int]:
    return {key: i for key, i in column_keys(table).items() if i != text}
