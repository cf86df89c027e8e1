"""Reads text files as people really save them."""

import codecs
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from ..core.errors import GlassformerWarning, InputError

MOST_CHARACTERS = 16_000_000  # in a file that is read whole, or in one line or cell

_CHUNK_BYTES = 1 << 16
_MARKS = {  # UTF-32's come first, as one of them begins like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_chunks(file: BinaryIO, name: str, encoding: str | None = None) -> Iterator[str]:
    """The text a stretch at a time, with no byte order mark and every line ending as LF."""
    data = file.read(_CHUNK_BYTES)
    encoding = _marked_encoding(data) or encoding or _unmarked_encoding(data)
    try:
        "".encode(encoding)  # refuses codecs that are not for text
        decoder = codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
    decoder_of_lines = io.IncrementalNewlineDecoder(decoder, translate=True)
    line, is_first = 1, True
    while True:
        try:
            text = decoder_of_lines.decode(data, final=not data)
        except UnicodeError as error:
            line += data[: getattr(error, "start", 0)].count(b"\n")
            raise InputError(
                f"{name} is not {encoding.upper()} text, at line {line:,}. Save it as UTF-8, or name "
                "its encoding: --encoding cp1252 suits most files from Western Windows."
            ) from None
        if "\0" in text:
            raise InputError(f"{name} holds NUL bytes, so it is not a text file.")
        yield text.removeprefix("\ufeff") if is_first else text
        if not data:
            return
        line, is_first, data = line + text.count("\n"), False, file.read(_CHUNK_BYTES)


def read_text(file: BinaryIO, name: str, encoding: str | None = None, *, limit: int) -> str:
    """The whole text, less the line ending that editors and `echo` put at its end."""
    chunks, size = [], 0
    for chunk in read_chunks(file, name, encoding):
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise InputError(f"{name} is longer than the limit of {limit:,} characters.")
    return "".join(chunks).removesuffix("\n")


class TextFile:
    """A file that is read more than once, and so can be searched for its encoding first."""

    def __init__(self, path: Path, name: str, encoding: str | None) -> None:
        self.path, self.name, self._given_encoding = path, name, encoding

    def __fspath__(self) -> str:
        return str(self.path)

    def chunks(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            yield from read_chunks(file, self.name, self._encoding)

    def text(self, limit: int) -> str:
        with self.path.open("rb") as file:
            return read_text(file, self.name, self._encoding, limit=limit)

    def lines(self) -> Iterator[str]:
        """Each with its line ending, if it has one."""
        begun: list[str] = []
        for chunk in self.chunks():
            *ended, rest = chunk.split("\n")
            for end in ended:
                yield "".join([*begun, end, "\n"])
                begun = []
            begun.append(rest)
            if sum(map(len, begun)) > MOST_CHARACTERS:
                raise InputError(
                    f"{self.name} has a line past the limit of {MOST_CHARACTERS:,} characters."
                )
        if any(begun):
            yield "".join(begun)

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def _encoding(self) -> str | None:
        if self._given_encoding or not _is_windows_1252(self.path):
            return self._given_encoding
        message = (
            f"{self.name} is not UTF-8, and is read as Windows-1252. --encoding names another."
        )
        warnings.warn(message, GlassformerWarning, stacklevel=2)
        return "cp1252"


@contextmanager
def opened(name: str | os.PathLike[str], encoding: str | None = None) -> Iterator[TextFile]:
    """A pipe, or - for standard input, is copied to a temporary file."""
    if isinstance(name, TextFile):
        yield name
        return
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"A file is given by its path, not by {name!r:.60}.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's can raise)
    try:
        source = nullcontext(sys.stdin.buffer) if name == "-" else path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    with tempfile.TemporaryDirectory() as folder:
        with source as file:
            if name == "-" or not path.is_file():
                with (path := Path(folder, "copy")).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
        yield TextFile(path, "Standard input" if name == "-" else os.fspath(name), encoding)


def _is_windows_1252(path: Path) -> bool:
    """Whether it has bytes that are not UTF-8, and they look like the accents of Western text.

    Among real UTF-8 such bytes are damage, and long runs of them are another script.
    """
    decoder, strays, valid = codecs.getincrementaldecoder("utf-8")("surrogateescape"), 0, 0
    with path.open("rb") as file:
        data = file.read(_CHUNK_BYTES)
        if _marked_encoding(data) or _unmarked_encoding(data) != "utf-8":
            return False
        while True:
            if not (text := decoder.decode(data, final=not data)).isascii():
                if re.search("[\udcc0-\udcff]{5}|[\udc81\udc8d\udc8f\udc90\udc9d]", text):
                    return False
                count = len(text) - len(text.encode("utf-8", "ignore").decode())
                strays += count
                valid += len(text) - len(text.encode("ascii", "ignore")) - count
            if not data:
                return strays > 20 * valid
            data = file.read(_CHUNK_BYTES)


def _marked_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)


def _unmarked_encoding(data: bytes) -> str:
    """UTF-16 gives itself away by a NUL in every other byte of its spaces and Latin letters."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > 8 * min(even, odd) and max(even, odd) > len(data) / 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
