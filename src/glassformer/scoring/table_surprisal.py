"""Takes a user's table, and gives it back with surprisal in new columns."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO, Unpack

from ..core import checks
from ..core.errors import InputError, warn
from ..core.progress import progress_bar
from ..engine.model import Model
from ..text.files import TextFile, opened
from .record import record_path, refuse_to_replace, write_record
from .results import SubwordSurprisal, Surprisal, WordSurprisal
from .stimuli import REGION_NAMES, TEXT_NAMES, Stimuli, Stimulus
from .tables import ReadingOptions, TableWriter, beside, read_table
from .tables.table import Row, Table, folded
from .words import SurprisalOptions, WordScorer

COLUMNS = {
    "word": WordSurprisal._fields,
    "region": WordSurprisal._fields,
    "token": SubwordSurprisal._fields,
    "text": ("words", "tokens", "surprisal", "surprisal_corrected"),
}

_LONG_TEXT = 10_000  # characters


class FileOptions(SurprisalOptions, ReadingOptions, total=False):
    pass


def surprisal_file(
    model: Model,
    file: str | os.PathLike[str],
    output: str | os.PathLike[str] | TextIO,
    *,
    text_column: str | None = None,
    group_by: str | Sequence[str] = (),
    context_column: str | None = None,
    per: Literal["word", "region", "token", "text"] | None = None,
    whole: bool = False,
    drop_text: bool = False,
    output_format: str | None = None,
    exact_csv: bool = False,
    progress: bool | None = None,
    **options: Unpack[FileOptions],
) -> None:
    """Score a file of plain text, CSV, TSV, JSON Lines or xlsx, into another file or a stream.

    text_column     needed unless one column has a usual name such as "text" or "sentence"
    group_by        the columns that are equal in the rows of one text, each a word or region
    context_column  read before the text, but not scored
    per             what a row of the output is: by default a word, or with `group_by` an input row
    whole           a plain file is one text, not a text a line
    drop_text       leave out the text's column, which is otherwise repeated for each word
    exact_csv       do not put an apostrophe before cells that a spreadsheet would run

    `input_format`, `encoding`, `separator`, `quotes`, `sheet` and `output_format` override detection.
    The other keywords are those of `surprisal`. OUTPUT.meta.json records the model and settings.
    """
    checks.keywords(options, FileOptions)
    scorer = WordScorer(model, **checks.only(options, SurprisalOptions))
    groups = [group_by] if isinstance(group_by, str) else list(group_by)
    level = checks.choice("per", per or ("region" if groups else "word"), COLUMNS)
    with opened(file, options.get("encoding")) as source:
        grouping = set(map(folded, groups))
        usual = [name for name in (REGION_NAMES if groups else TEXT_NAMES) if name not in grouping]
        is_table = bool(text_column is not None or groups or context_column is not None)
        names = usual if text_column is None else [text_column]
        table = read_table(source, names, is_table, options)
        if table and whole:
            raise InputError(f"whole is for plain text, and {source.name} is a table.")
        table = table or _lines(source, whole)
        stimuli = Stimuli(
            table,
            table.text_column(text_column, usual),
            [table.column(name) for name in groups],
            None if context_column is None else table.column(context_column),
            strip=not (groups and scorer.join == "none"),
        )
        target = TableWriter.checked(output, output_format, table.kind, exact_csv)
        path = target.target if isinstance(target.target, Path) else None
        if path:
            refuse_to_replace([source], path, record_path(path))
        layout = _Layout(stimuli, level, drop_text)
        target.check(layout.columns, _unscored_rows(scorer, stimuli, layout))
        rows = _scored_rows(scorer, stimuli, layout, progress)
        target.write(layout.columns, rows, is_typed=table.kind in ("xlsx", "jsonl"))
        if path:
            chosen: dict[str, object] = {"text_column": table.columns[stimuli.text], "per": level}
            chosen |= {"group_by": groups, "context_column": context_column}
            write_record(path, "surprisal", model, [source], settings=scorer.settings | chosen)


def _lines(file: TextFile, whole: bool) -> Table:
    def rows() -> Iterator[Row]:
        lines = enumerate([file.text()] if whole else file.lines(), 1)
        texts = ((number, line.strip()) for number, line in lines if line.strip())
        yield from (Row(number, [index, text]) for index, (number, text) in enumerate(texts))

    if next(rows(), None) is None:
        raise InputError(f"{file.name} is empty.")
    return Table(file.name, "text", ["text_index", "text"], rows)


class _Layout:
    """The output's columns: the user's, then the new ones."""

    def __init__(self, stimuli: Stimuli, level: str, drop_text: bool) -> None:
        self._level, self._text = level, stimuli.text
        table, added = stimuli.table, COLUMNS[level]
        self._own = list(range(len(table.columns)))
        if level == "text" and stimuli.groups:  # other columns may differ within a text
            self._own = sorted({*stimuli.groups, stimuli.text})
        if drop_text or (level != "text" and table.kind == "text"):
            self._own.remove(stimuli.text)
        elif level in ("word", "token") and stimuli.longest > _LONG_TEXT:
            warn(
                f"A text of {stimuli.longest:,} characters will be repeated for each of its {level}s, "
                "which makes a large file. --drop-text leaves that column out."
            )
        is_word = folded(table.columns[stimuli.text]) == "word"
        has_word = is_word and level == "region" and not drop_text
        self._added = [i for i, name in enumerate(added) if not (has_word and name == "word")]
        self._missing = ["" if name in ("word", "token") else math.nan for name in added]
        own = [table.columns[i] for i in self._own]
        self.columns = [*own, *beside(own, [added[i] for i in self._added])]

    def rows(self, stimulus: Stimulus, result: Surprisal) -> Iterator[tuple[int, list[Any]]]:
        """Each with its line in the input. A row with no text stays, with missing values."""
        inputs, values = stimulus.rows, self._values(result)
        if self._level == "text":
            cells = list(inputs[0].cells)
            cells[self._text] = result.text if len(inputs) > 1 else cells[self._text]
            inputs = [Row(inputs[0].line, cells)]
        for region, (line, cells) in enumerate(inputs):
            for added in values[region] or [self._missing]:
                yield line, [*(cells[i] for i in self._own), *(added[i] for i in self._added)]

    def _values(self, result: Surprisal) -> dict[int, list[Sequence[Any]]]:
        """By the region that they belong to."""
        values = defaultdict[int, list[Sequence[Any]]](list)
        if self._level == "text":
            totals = (len(result.words), len(result.tokens), result.total, result.total_corrected)
            values[0] = [totals] if result.words else []
            return values
        firsts = {region.word_index: i for i, region in enumerate(result.regions) if region}
        owners: list[int] = []
        for word in result.words:
            owners.append(firsts[word.word_index] if word.word_index in firsts else owners[-1])
        for part in filter(None, getattr(result, f"{self._level}s")):
            values[owners[part.word_index]].append(part)
        return values


def _unscored_rows(scorer: WordScorer, stimuli: Stimuli, layout: _Layout) -> Iterator[list[Any]]:
    for batch in stimuli.batches():
        results = scorer.score(((s.regions, s.context) for s in batch), dry_run=True)
        for stimulus, result in zip(batch, results, strict=True):
            yield from (cells for _, cells in layout.rows(stimulus, result))


def _scored_rows(
    scorer: WordScorer, stimuli: Stimuli, layout: _Layout, progress: bool | None
) -> Iterator[list[Any]]:
    with progress_bar("Scoring", stimuli.row_count, "row", progress) as bar:
        for batch in stimuli.batches():
            results = scorer.score(((s.regions, s.context) for s in batch), _advance(bar, batch))
            rows = [row for pair in zip(batch, results, strict=True) for row in layout.rows(*pair)]
            yield from (cells for _, cells in sorted(rows, key=lambda row: row[0]))


def _advance(bar: Any, batch: Sequence[Stimulus]) -> Callable[[float], object]:
    """Moves the bar over a batch's rows, given the share of its work that is done."""
    start, rows = bar.n, sum(len(stimulus.rows) for stimulus in batch)
    return lambda share: bar.update(max(0, start + round(share * rows) - bar.n))
