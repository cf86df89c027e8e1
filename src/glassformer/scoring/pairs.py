"""Minimal pairs: does the model find the good sentence less surprising than the bad one?"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, Unpack

from ..io.text_files import File, TextFile
from ..support import checks
from ..support.errors import InputError, warn
from ..tables import frames
from ..tables.layout import ScoredRow
from ..tables.options import FileOptions
from ..tables.reading import plain_table, read_table
from ..tables.table import Column, ConcatenatedTable, Row, Table, beside
from ..tables.writing import Output
from .jobs import Columns, Models, TableJob, Values, copies_of, listed, write_table
from .predictors.texts import Report
from .results import Accuracy
from .stimuli.rows import Stimuli, Stimulus
from .table_surprisal import TEXT_NAMES
from .words import ScoringOptions, WordScorer

COLUMNS = ("good_surprisal", "bad_surprisal", "difference", "correct")
GOOD_NAMES = ("good", "sentence_good", "good_sentence", "grammatical")
BAD_NAMES = ("bad", "sentence_bad", "bad_sentence", "ungrammatical")
ORDERS = {"good-first": ["good", "bad"], "bad-first": ["bad", "good"]}


class PairsFileOptions(ScoringOptions, FileOptions, total=False):
    pass


def pairs_file(
    model: Models,
    files: File | Iterable[File],
    output: Output | None = None,
    *,
    good: Column | None = None,
    bad: Column | None = None,
    by: Columns = (),
    context_column: Columns | None = None,
    alternating: Literal["good-first", "bad-first"] | None = None,
    text_column: Column | None = None,
    progress: bool | None = None,
    **options: Unpack[PairsFileOptions],
) -> list[Accuracy]:
    """Each model's accuracy on one or more files of pairs: overall, and then for each group.

    Args:
        output: Receives the rows, with the columns of `pairs_table`, and `file` if there are several.
        by: The columns that define a group. By default, each of several files is a group.
        alternating: The two sentences of a pair are on consecutive lines or rows, in this order.
        text_column: With `alternating`, a table's column of sentences.
        **options: The keywords of `surprisal_file` for formats, and those of `pairs_table`.
    """
    checks.keywords(options, PairsFileOptions)
    names = GOOD_NAMES if good is None else [good]
    groups = listed(by)
    if (alternating and (good, bad) != (None, None)) or not (alternating or text_column is None):
        raise InputError("Give --good and --bad, or else --alternating and any --text-column.")
    with copies_of(files, options) as sources:
        if alternating is None:
            tables = [_read(source, names, options) for source in sources]
        else:
            order = ORDERS[checks.choice("alternating", alternating, ORDERS)]
            tables = [_read_alternating(source, order, text_column, options) for source in sources]
        table = tables[0] if len(tables) == 1 else ConcatenatedTable(tables)
        if len(tables) > 1 and not groups:
            groups = [table.columns[0]]
        job = _PairsJob(model, table, good, bad, groups, listed(context_column), options)
        if output is None:
            deque(job.rows(progress), maxlen=0)
        else:
            write_table(job, sources, output, options, progress)
    return job.accuracies()


def pairs_table(
    model: Models,
    frame: frames.Frame,
    *,
    good: Column | None = None,
    bad: Column | None = None,
    context_column: Columns | None = None,
    progress: bool | None = None,
    **options: Unpack[ScoringOptions],
) -> frames.Frame:
    """A DataFrame with `good_surprisal`, `bad_surprisal`, `difference` (bad - good) and `correct`.

    Args:
        good: The column of acceptable sentences, unless it is named "good" or "sentence_good".
        bad: The column of unacceptable sentences, unless it is named "bad" or "sentence_bad".
        **options: The keywords of `surprisal`, except `context`, `correction` and those of layers.
    """
    checks.keywords(options, ScoringOptions)
    job = _PairsJob(model, frames.read(frame), good, bad, [], listed(context_column), options)
    return frames.extended(frame, job.layout(), job.rows(progress))


def _read(file: TextFile, names: Sequence[Column], options: FileOptions) -> Table:
    table = read_table(file, names, True, options)
    assert table  # plain text has been refused
    if len(table.columns) == 1:
        raise InputError(
            f"{table.name} has one column, and a pair needs two. If its sentences are on alternate "
            "lines, give --alternating good-first or bad-first. Or else name its --separator."
        )
    return table


def _read_alternating(
    file: TextFile, order: list[str], column: Column | None, options: FileOptions
) -> Table:
    """A pair keeps the other cells of its first row."""
    names = TEXT_NAMES if column is None else [column]
    table = read_table(file, names, column is not None, options) or plain_table(file, False)
    text = table.text_column(column, TEXT_NAMES)
    kept = [] if table.kind == "text" else [i for i in range(len(table.columns)) if i != text]
    if (count := sum(1 for _ in table.rows())) % 2:
        raise InputError(f"{table.name} has {count:,} sentences, so one of them has no partner.")

    def rows() -> Iterator[Row]:
        lines = table.rows()
        for first, second in zip(lines, lines, strict=True):
            yield Row(
                first.line, [*(first.cells[i] for i in kept), first.cells[text], second.cells[text]]
            )

    others = beside([*GOOD_NAMES, *BAD_NAMES], (table.columns[i] for i in kept))
    return replace(table, columns=[*others, *order], rows=rows)


class _PairsJob(TableJob):
    name = "pairs"

    def __init__(
        self,
        models: Models,
        table: Table,
        good: Column | None,
        bad: Column | None,
        groups: Sequence[Column],
        contexts: Sequence[Column],
        options: ScoringOptions,
    ) -> None:
        self._grouping = [table.column(name) for name in groups]
        members = [
            table.text_column(good, GOOD_NAMES, "good sentence", "--good"),
            table.text_column(bad, BAD_NAMES, "bad sentence", "--bad"),
        ]
        before = [table.column(name) for name in contexts]
        stimuli = Stimuli(table, members, before, options)
        if not stimuli.size:
            raise InputError(f"{table.name} has no pairs.")
        good, bad = (table.columns[member] for member in members)
        settings = {"good": good, "bad": bad, "context_column": contexts}
        super().__init__(models, stimuli, (), COLUMNS, settings, options)
        self._pairs = Counter[tuple[str, tuple[str, ...]]]()  # by model and group
        self._correct = Counter[tuple[str, tuple[str, ...]]]()

    def measure(
        self, scorer: WordScorer, batch: Sequence[Stimulus], report: Report
    ) -> Iterator[Values]:
        texts = [([text], pair.contexts) for pair in batch for text in pair.texts]
        totals = [result.total for result in scorer.score(texts, report, raw_only=True)]
        for good, bad in zip(totals[::2], totals[1::2], strict=True):
            is_correct = math.nan if math.isnan(bad - good) else good < bad
            yield [[[good, bad, bad - good, is_correct]]]

    def rows(self, progress: bool | None) -> Iterator[ScoredRow]:
        unscored, tied = [], []
        for row, added in super().rows(progress):
            group = tuple(self.table.label(row, column) for column in self._grouping)
            differences = added[COLUMNS.index("difference") :: len(COLUMNS)]
            for label, difference in zip(self.models, differences, strict=True):
                keys = {(label, ()), (label, group)}
                if not math.isnan(difference):
                    self._pairs.update(keys)
                if difference > 0:
                    self._correct.update(keys)
            if any(map(math.isnan, differences)):
                unscored.append(row.line)
            elif 0 in differences:
                tied.append(row.line)
            yield row, added
        self._warn(
            unscored,
            "has a text with nothing to score, or an unknown word, and is left out",
        )
        self._warn(tied, "is a tie, as when both texts are the same, and counts as wrong")

    def accuracies(self) -> list[Accuracy]:
        groups = dict.fromkeys([(), *(group for _, group in self._pairs)])
        return [
            Accuracy(label, group, self._pairs[label, group], self._correct[label, group])
            for label in self.models
            for group in groups
        ]

    def _warn(self, lines: Sequence[int], message: str) -> None:
        if lines:
            more = f" That holds for {len(lines):,} pairs in all." if len(lines) > 1 else ""
            warn(f"{self.table.place(lines[0])}, {message}.{more}")
