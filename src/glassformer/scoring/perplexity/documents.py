"""The documents of a corpus, as streams of tokens."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...engine.prompts.reader import PromptReader
from ...io.text_files import TextFile
from ...support.errors import InputError
from ...tables.options import ReadingOptions
from ...tables.reading import read_table
from ...tables.table import ABSENT, Column, Style, Table, beside, column_keys
from ...tokenizers.streaming import encodable_pieces
from ...tokenizers.tokenizer import Tokenizer

TEXT_NAMES = ("text", "content", "document", "sentence")


@dataclass
class Document:
    """`words` and `bytes` grow as its ids are read. A special token has neither."""

    chunks: Iterable[str]
    cells: Sequence[Any] = ()  # that say which it is
    is_cell: bool = False  # of a table
    words: int = 0
    bytes: int = 0
    _is_in_word: bool = False

    def pieces(self, tokenizer: Tokenizer, special: bool | None) -> Iterator[tuple[str, list[int]]]:
        yield from encodable_pieces(tokenizer, self.chunks, self._reads_special(special))
        self.chunks = ()

    def scored_ids(
        self, reader: PromptReader, special: bool | None, start: Sequence[int]
    ) -> Iterator[int]:
        """The ids that follow `start`. Without one, the first is not scored, and so not counted."""
        special = self._reads_special(special)
        for number, (piece, ids) in enumerate(self.pieces(reader.tokenizer, special)):
            if loss := reader.tokenizer.lost_text(piece, special=special):
                raise InputError(f"{loss} A text that is not read whole has no perplexity.")
            names = reader.special_names_in(piece) if special else []
            if number == 0 and not start and ids:
                piece = _after_first_token(piece, ids[0], reader.tokenizer)
            elif number == 0 and ids[:1] == list(start):
                ids = ids[1:]
            self._count(re.split("|".join(map(re.escape, names)), piece) if names else [piece])
            yield from ids

    def _reads_special(self, special: bool | None) -> bool:
        return not self.is_cell if special is None else special

    def _count(self, texts: Sequence[str]) -> None:
        """The texts between special tokens."""
        self.words += sum(len(text.split()) for text in texts)
        self.bytes += sum(len(text.encode(errors="surrogateescape")) for text in texts)
        if self._is_in_word and re.match(r"\S", texts[0]):  # it was counted in the piece before
            self.words -= 1
        self._is_in_word = bool(texts[-1][-1:].strip())


def _after_first_token(text: str, token: int, tokenizer: Tokenizer) -> str:
    first = tokenizer.token_bytes(token)
    if not text.startswith(" "):
        first = first.removeprefix(b" ")  # which the tokenizer has added
    return text.encode()[len(first) :].decode(errors="surrogateescape")


class Corpus:
    """A plain file is one document, and a table has one in each row. All are checked at once."""

    def __init__(
        self, files: Sequence[TextFile], text_column: Column | None, options: ReadingOptions
    ) -> None:
        if not files:
            raise InputError("Give at least one file to score.")
        self._sources: list[tuple[TextFile, Table | None, int]] = []
        self.bytes = 0
        own: dict[tuple[str, int], None] = {}
        for file in files:
            wanted = TEXT_NAMES if text_column is None else [text_column]
            table = read_table(file, wanted, text_column is not None, options)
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
                yield Document([table.text(row, text)], [file.name, index, *own], is_cell=True)


def _keys(table: Table, text: int) -> dict[tuple[str, int], int]:
    return {key: i for key, i in column_keys(table).items() if i != text}
