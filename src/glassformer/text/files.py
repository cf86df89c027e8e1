"""Reads text files as people really save them."""

import codecs
import io
from collections.abc import Iterator
from typing import BinaryIO

from ..core.errors import InputError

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


def _marked_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)


def _unmarked_encoding(data: bytes) -> str:
    """UTF-16 gives itself away by a NUL in every other byte of its spaces and Latin letters."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > 8 * min(even, odd) and max(even, odd) > len(data) / 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
