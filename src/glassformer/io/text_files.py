"""Reads text files in any common encoding, gzipped or not, from a path or a pipe."""

import gzip
import hashlib
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from ..support.errors import InputError, warn
from ..support.foreign import as_list, is_list
from ..support.lazy import lazy
from .writing import is_gzipped, protecting

File: TypeAlias = str | os.PathLike[str]

MOST_CHARACTERS = 16_000_000  # in a file that is read whole, or in one line or cell

_CHUNK_BYTES = 1 << 16
# Those that spreadsheets and editors write.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("mac-roman", "cp932", "cp949", "gb18030", "big5hkscs"),
)


class _Hashed(io.FileIO):
    """A file that hashes what is read from it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.hash = hashlib.sha256()

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.hash.update(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer)
        self.hash.update(memoryview(buffer)[:count])
        return count


class TextFile:
    """A file that is read more than once, and so can be searched for its encoding first."""

    def __init__(self, path: Path, name: str, encoding: str | None) -> None:
        self.path, self.name, self._given_encoding = path, name, encoding
        self.is_gzipped = is_gzipped(name)
        self._digest: str | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def chunks(self) -> Iterator[str]:
        """The text a stretch at a time, with no byte order mark and every line ending as LF."""
        encoding, hashed = self._encoding, _Hashed(self.path)
        with self._unpacked(hashed) as binary:
            try:
                file = io.TextIOWrapper(binary, encoding, "surrogateescape")
            except LookupError:
                raise InputError(
                    f"There is no encoding {encoding!r}. Try utf-8 or cp1252."
                ) from None
            line, text = 1, self._checked(file, 1).removeprefix("\ufeff")
            while text:
                yield text
                line += text.count("\n")
                text = self._checked(file, line)
        self._digest = hashed.hash.hexdigest()

    def text(self, limit: int = MOST_CHARACTERS) -> str:
        """The whole text, less the line ending that editors and `echo` put at its end."""
        chunks, size = [], 0
        for chunk in self.chunks():
            chunks.append(chunk)
            size += len(chunk)
            if size > limit:
                raise InputError(f"{self.name} is longer than the limit of {limit:,} characters.")
        return "".join(chunks).removesuffix("\n")

    def lines(self) -> Iterator[str]:
        """Each with its line ending, if it has one."""
        return chain.from_iterable(self._blocks_of_lines())

    def _blocks_of_lines(self) -> Iterator[list[str]]:
        begun: list[str] = []
        for chunk in self.chunks():
            *ended, rest = chunk.split("\n")
            if ended:
                ended[0] = "".join([*begun, ended[0]])
                begun = []
            yield [line + "\n" for line in ended]
            begun.append(rest)
            if sum(map(len, begun)) > MOST_CHARACTERS:
                raise InputError(
                    f"{self.name} has a line past the limit of {MOST_CHARACTERS:,} characters."
                )
        if any(begun):
            yield ["".join(begun)]

    def digest(self) -> str:
        """The SHA-256 of the bytes as they were last read through, whatever has changed since."""
        if self._digest is None:
            with self.path.open("rb") as file:
                self._digest = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digest

    @contextmanager
    def _unpacked(self, raw: io.FileIO) -> Iterator[Any]:
        """Its bytes, decompressed if need be. `raw` is closed afterwards."""
        unpack = gzip.open if self.is_gzipped else io.BufferedReader
        try:
            with raw, unpack(raw) as file:
                yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.name} is damaged, or is no gzip file: {error}.") from None

    def _checked(self, file: TextIO, line: int) -> str:
        text = ""
        try:
            text = file.read(_CHUNK_BYTES)
            text.encode()  # fails at the first byte that was not understood
        except UnicodeError as error:
            line += text.count("\n", 0, getattr(error, "start", 0))
            raise InputError(
                f"{self.name} is not {self._encoding.upper()} text, at line "
                f"{line:,}. Save it as UTF-8, or give --encoding if the command has it."
            ) from None
        if "\0" in text:
            raise InputError(f"{self.name} holds NUL bytes, so it is not a text file.")
        return text

    @lazy
    def _encoding(self) -> str:
        if self._given_encoding:
            return self._given_encoding
        import chardet

        with self._unpacked(io.FileIO(self.path)) as file:
            start = file.peek(_CHUNK_BYTES)
            stretches = iter(lambda: file.read(_CHUNK_BYTES), b"")
            sample = next((data for data in stretches if not data.isascii()), start) + file.read(4)
        known = (*_UNICODE, *_CODE_PAGES)
        guess = chardet.detect(sample, include_encodings=known, compat_names=False)
        encoding = guess["encoding"] or "utf-8"
        if encoding in _CODE_PAGES and sample.isascii():  # as a terminal's colour codes are
            return "utf-8"
        if encoding in _CODE_PAGES:
            line = next(line for line in sample.splitlines() if not line.isascii())
            warn(
                f"{self.name} is not UTF-8, and is read as {encoding}. The first line that this "
                f"affects is {line.decode(encoding, 'replace')!r:.200}. If that is garbled, save it "
                "as UTF-8, or give --encoding if the command has it."
            )
        return encoding


@contextmanager
def opened(name: File, encoding: str | None = None, *, copy: bool = False) -> Iterator[TextFile]:
    """A pipe, or - for standard input, is copied to a temporary file.

    With `copy` any file is, for a job whose readings must agree even if it is saved again meanwhile.
    """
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
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        text = TextFile(path, "Standard input" if name == "-" else os.fspath(name), encoding)
        with source as file:
            with suppress(io.UnsupportedOperation):  # a notebook's standard input is no file
                stack.enter_context(protecting(file.fileno()))
            if copy or name == "-" or not path.is_file():
                text.path = Path(folder, "copy")
                with text.path.open("wb") as target:
                    shutil.copyfileobj(file, target)
        yield text


@contextmanager
def opened_all(
    files: File | Iterable[File], encoding: str | None, *, copy: bool = False
) -> Iterator[list[TextFile]]:
    """One file or several, each as `opened` gives it."""
    names: list[Any] = as_list(files, "a list of files") if is_list(files) else [files]
    with ExitStack() as stack:
        yield [stack.enter_context(opened(name, encoding, copy=copy)) for name in names]
