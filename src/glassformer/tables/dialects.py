"""Works out how a delimited file was saved: its separator, and what its quotation marks mean."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise, tee

from ..io.text_files import TextFile
from ..support.errors import InputError
from .grid import TOP_ROWS, filled, find_header, has_any
from .options import SUFFIXES, suffix_of
from .table import Row

SEPARATORS = ",\t;|"
NO_SEPARATOR = "\ufffe"  # not a character, so a table of one column is never split

_QUOTED_NAMES = re.compile(r'"[^"\t]*"( "[^"\t]+")+\s*')  # the header of R's write.table
_NEEDS_QUOTES = re.compile(r'["\n\t]|;\s*[-+=@]|^NA$')
_NOT_TEXT = re.compile(r"[-+\d.,eE]*|NA|TRUE|FALSE")
_FEW = 3  # cells in quotes, which may all be speech


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_quotes: bool = True
    is_spaced: bool = False  # a space follows each separator
    has_escapes: bool = False  # a quotation mark in a cell is \", as R's write.table has it


def is_table(file: TextFile, names: Collection[str]) -> bool:
    """Whether a file of no known kind has even columns of tabs, or a header that looks like one."""
    lines = list(islice((line.rstrip("\n") for line in file.lines() if line.strip()), 20))
    if len(lines) < 2:
        return False
    tabs = [line.count("\t") for line in lines]
    if "\t" in lines[0].strip() and set(tabs[1:]) in ({tabs[0]}, {tabs[0] + 1}):
        return True
    return bool(_QUOTED_NAMES.fullmatch(lines[0])) or any(
        has_any(Row(1, line.replace('"', "").split(separator)), names)
        for line, following in pairwise(lines[:6])
        for separator in SEPARATORS
        if separator in line and separator in following and f"{separator} " not in line
    )


def records(
    file: TextFile, dialect: Dialect, *, strict: bool = True
) -> Iterator[tuple[int, list[str], str]]:
    """Each row's first line, its cells, and its text as it is written."""
    lines = file.lines()
    if dialect.has_escapes:
        lines = (line.replace('\\"', '""') for line in lines)
    lines, copies = tee(lines)
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE,
        skipinitialspace=dialect.is_spaced,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            written = next(copies)
            if reader.line_num > line:
                written += "".join(islice(copies, reader.line_num - line))
            yield line, cells, written
            line = reader.line_num + 1
    except csv.Error as error:
        raise _QuotingError(
            f"{file.name}, line {line:,}: a quoted cell is not closed properly ({error}). In CSV, a "
            'text with quotation marks is written like "He said ""no"" twice". '
            "If they are all text, use --no-quotes."
        ) from None


def which_are_quoted(written: str, cells: list[str], dialect: Dialect) -> list[bool]:
    """For each cell of a row. The csv module does not say, before Python 3.13."""
    if not dialect.has_quotes or '"' not in written:
        return [False] * len(cells)
    flags, start = [], 0
    for cell in cells:
        while dialect.is_spaced and written.startswith(" ", start):
            start += 1
        is_quoted = written.startswith('"', start)
        flags.append(is_quoted)
        start += len(cell) + 1
        if is_quoted:
            start += cell.count('"') + 2
    return flags


class _QuotingError(InputError):
    pass


def find_dialect(
    file: TextFile,
    names: Collection[str],
    separator: str | None,
    quotes: bool | None,
    has_header: bool,
) -> tuple[Dialect, Row]:
    """The dialect and the header. Without a header, a row that is as wide as the table."""

    def header_with(separator: str) -> Row:
        rows = records(file, Dialect(separator), strict=False)
        top = [Row(line, cells) for line, cells, _ in islice(rows, TOP_ROWS)]
        if has_header:
            return find_header(top, names) or Row(1, [])
        return min(filter(filled, top), key=lambda row: len(row.cells), default=Row(1, []))

    def priority(separator: str) -> tuple[bool, bool, int]:
        """Texts hold commas too, but hardly tabs. So tabs come first, if they split or are named."""
        header = headers[separator]
        is_tsv = len(header.cells) > 1 or SUFFIXES.get(suffix_of(file.name)) == "tsv"
        return (
            has_header and has_any(header, names),
            separator == "\t" and is_tsv,
            len(header.cells),
        )

    candidates = separator or SEPARATORS
    if not separator and any(map(_QUOTED_NAMES.fullmatch, islice(file.lines(), 6))):
        candidates += " "
    headers = {s: header_with(s) for s in candidates}
    chosen = max(headers, key=priority)
    header = headers[chosen]
    is_spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    dialect = Dialect(chosen if len(header.cells) > 1 else NO_SEPARATOR, is_spaced=is_spaced)
    if quotes is False:
        return replace(dialect, has_quotes=False), header
    if any('"' in chunk for chunk in file.chunks()):
        has_backslashes = any('\\"' in line for line in file.lines())
        escaped = replace(dialect, has_escapes=True)
        if has_backslashes and not _parses(file, dialect) and _parses(file, escaped):
            dialect = escaped
        if quotes is None and not _has_quotes(file, dialect, header, has_header):
            dialect = replace(dialect, has_quotes=False, has_escapes=False)
    return dialect, header


def _parses(file: TextFile, dialect: Dialect) -> bool:
    try:
        for _ in records(file, dialect):
            pass
    except _QuotingError:
        return False
    return True


def _has_quotes(file: TextFile, quoted: Dialect, header: Row, has_header: bool) -> bool:
    """Some programs quote a TSV file's cells, and to others quotation marks are text."""
    is_csv = quoted.separator in ",;| "
    spanning, swallows_cells = None, False
    try:
        for line, cells, written in records(file, quoted):
            if "\n" in written[:-1]:
                spanning = spanning or line
                swallows_cells |= any(quoted.separator in c.partition("\n")[2] for c in cells)
    except _QuotingError:
        return is_csv  # where it is a fault to report
    if len(header.cells) < 2:
        return True
    if spanning and swallows_cells:
        widths = range(len(header.cells) if is_csv else 2, len(header.cells) + 1)
        literal = records(file, replace(quoted, has_quotes=False))
        if all(line <= header.line or not c or len(c) in widths for line, c, _ in literal):
            raise InputError(  # each line is a row too, if the marks are text
                f"{file.name}, line {spanning:,}: a quotation mark may be text, or may open a cell "
                "of several lines. Say which: --no-quotes for text, --quotes for a cell."
            )
    return is_csv or _follows_a_quoting_rule(file, quoted, header.line if has_header else 0)


def _follows_a_quoting_rule(file: TextFile, dialect: Dialect, header_line: int) -> bool:
    """A program quotes all text, or what needs it, or as Excel does, also what has a comma."""
    has_bare_text, is_unlike_excel = False, False
    with_commas: list[tuple[int, str]] = []
    for line, cells, written in records(file, dialect):
        if line < header_line:
            continue
        for cell, is_quoted in zip(cells, which_are_quoted(written, cells, dialect), strict=True):
            if is_quoted and (line == header_line or _NEEDS_QUOTES.search(cell)):
                return True
            has_bare_text = has_bare_text or not (is_quoted or _NOT_TEXT.fullmatch(cell))
            is_unlike_excel |= is_quoted != ("," in cell)
            if is_quoted and len(with_commas) < _FEW:
                with_commas.append((line, cell))
    if not has_bare_text:
        return True
    if is_unlike_excel or not with_commas:
        return False
    if len(with_commas) < _FEW:
        line, cell = with_commas[0]
        raise InputError(
            f'{file.name}, line {line:,}: the quotation marks of "{cell:.60}" may be text, or may '
            "enclose the cell. Say which: --no-quotes for text, --quotes for a cell."
        )
    return True
