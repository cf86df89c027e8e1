"""Takes a user's table, and gives it back with surprisal in new columns."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

from ..core.weights import Floats
from ..engine.model import Model
from ..io.text_files import File
from ..support import checks
from ..support.errors import InputError, warn
from ..tables import frames
from ..tables.layout import Layout, ScoredRow
from ..tables.options import FileOptions
from ..tables.reading import plain_table, read_table
from ..tables.table import Column, Table, beside, folded
from ..tables.writing import Output
from .jobs import Columns, Models, TableJob, Values, copies_of, labelled, listed, write_table
from .predictors.readout import checked_layers
from .predictors.texts import Report
from .results import LEFT_TO_RIGHT_ONLY, SubwordSurprisal, Surprisal, WordSurprisal, layer_column
from .stimuli.groups import GroupedStimuli, OrderedStimuli
from .stimuli.likely_mistakes import refuse_doubts
from .stimuli.rows import Stimuli, Stimulus
from .vectors import Pool, VectorFile, VectorReader, vector_file
from .words import SurprisalOptions, WordScorer

Level = Literal["word", "region", "token", "text"]

TEXT_NAMES = ("text", "texts", "sentence", "sentences", "stimulus", "stimuli")
REGION_NAMES = ("word", "region", "text")
# The first two columns do not depend on the model. A joined "text" replaces the user's text column.
COLUMNS = {
    "word": WordSurprisal._fields,
    "region": WordSurprisal._fields,
    "token": SubwordSurprisal._fields,
    "text": ("text", "words", "tokens", "surprisal", "surprisal_corrected"),
}

_LONG_TEXT = 10_000  # characters


class SurprisalFileOptions(SurprisalOptions, FileOptions, total=False):
    pass


@dataclass(frozen=True)
class _Request:
    """The keywords that say how a table's rows become texts, and which rows come back."""

    text_column: Column | None
    groups: list[Column]
    order: list[Column]
    contexts: list[Column]
    per: Level | None
    drop_text: bool
    trust_rows: bool

    @property
    def usual_names(self) -> list[str]:
        """Of the text's column."""
        taken = set(map(folded, [*self.groups, *self.order]))
        return [name for name in (REGION_NAMES if self.groups else TEXT_NAMES) if name not in taken]


def surprisal_file(
    model: Models,
    file: File,
    output: Output,
    *,
    text_column: Column | None = None,
    group_by: Columns = (),
    order_by: Columns | None = None,
    context_column: Columns | None = None,
    per: Level | None = None,
    whole: bool = False,
    drop_text: bool = False,
    trust_rows: bool = False,
    vectors: str | None = None,
    pool: Pool = "mean",
    progress: bool | None = None,
    **options: Unpack[SurprisalFileOptions],
) -> None:
    """Score a file of plain text, CSV, TSV, JSON Lines, xlsx or Parquet, into a file or a stream.

    A file gets OUTPUT.meta.json beside it. Keywords not listed here are those of `surprisal_table`.

    Args:
        whole: Read a plain file as one text, not as one text per line.
        vectors: A tap, whose values go to OUTPUT.npy, with a row for each row of the output.
        pool: How a row's tokens make its vector, as in `word_vectors`.
        **options: `header=False` numbers the columns from 1. `keep_na=True` reads a bare NA as text.
            `long=True` gives a row for each model, with `model` and `step` columns.
            `exact_csv=True` neither adds nor removes the apostrophe before a cell like a formula.
            `input_format`, `output_format`, `encoding`, `separator`, `quotes`, `sheet` and `decimal`
            override detection.
    """
    checks.keywords(options, SurprisalFileOptions)
    groups, order, contexts = listed(group_by), listed(order_by), listed(context_column)
    request = _Request(text_column, groups, order, contexts, per, drop_text, trust_rows)
    names = request.usual_names if text_column is None else [text_column]
    is_table = bool(text_column is not None or groups or contexts)
    with copies_of([file], options) as (source,):
        table = read_table(source, names, is_table, options)
        if table and whole:
            raise InputError(f"whole is for plain text, and {source.name} is a table.")
        job = _SurprisalJob(model, table or plain_table(source, whole), request, options)
        if vectors is not None:
            job.add_vectors(vectors, pool)
        write_table(job, [source], output, options, progress)


def surprisal_table(
    model: Models,
    frame: frames.Frame,
    *,
    text_column: Column | None = None,
    group_by: Columns = (),
    order_by: Columns | None = None,
    context_column: Columns | None = None,
    per: Level | None = None,
    drop_text: bool = False,
    trust_rows: bool = False,
    progress: bool | None = None,
    **options: Unpack[SurprisalOptions],
) -> frames.Frame:
    """A DataFrame of pandas or Polars with surprisal in new columns.

    Args:
        model: One model, or a list or dict of several, whose names then end the new columns' names.
        text_column: Needed unless one column has a usual name such as "text", "sentence" or "word".
        group_by: The columns that identify a text, whose rows are then its words or regions.
        order_by: The column of each row's position in its text, or several, such as the sentence's
            and the word's. Many rows may share a position.
        context_column: Read before the text, but not scored. Several columns are joined in order.
        per: What a row of the output is: by default a word, or with `group_by` an input row.
        drop_text: Leave out the text's column, which is otherwise repeated for each word.
        trust_rows: Score the table even if its rows seem out of order, incomplete or wrongly grouped.
        **options: The keywords of `surprisal`, except `context`.
    """
    checks.keywords(options, SurprisalOptions)
    groups, order, contexts = listed(group_by), listed(order_by), listed(context_column)
    request = _Request(text_column, groups, order, contexts, per, drop_text, trust_rows)
    job = _SurprisalJob(model, frames.read(frame), request, options)
    return frames.extended(frame, job.layout(), job.rows(progress))


def _stimuli(table: Table, request: _Request, options: SurprisalOptions) -> Stimuli:
    has_only_words = set(map(folded, table.columns)) & {*TEXT_NAMES, "word"} == {"word"}
    if request.text_column is None and not request.groups and has_only_words:
        raise InputError(
            f"{table.name} has a row for each word. Say which rows are one text, with --group-by "
            "and --order-by. To score each word by itself, use --text-column word."
        )
    text = table.text_column(request.text_column, request.usual_names)
    grouping = [table.column(name) for name in request.groups]
    contexts = [table.column(name) for name in request.contexts]
    if request.order and not grouping:
        raise InputError(
            "--order-by orders the rows of each text, so it needs --group-by to say which "
            "rows are one text."
        )
    if request.order:
        order = [table.column(part) for name in request.order for part in _split(table, name)]
        return OrderedStimuli(table, text, contexts, grouping, order, options)
    if grouping:
        return GroupedStimuli(table, text, contexts, grouping, options)
    return Stimuli(table, [text], contexts, options)


def _one_or_all(columns: Sequence[Column]) -> Columns | None:
    return columns if len(columns) > 1 else next(iter(columns), None)


def _split(table: Table, name: Column) -> Sequence[Column]:
    """Names parted by commas, unless a column has that very name."""
    is_whole = not isinstance(name, str) or folded(name) in map(folded, table.columns)
    return [name] if is_whole else str(name).split(",")


class _SurprisalJob(TableJob):
    name = "surprisal"

    def __init__(
        self, models: Models, table: Table, request: _Request, options: SurprisalOptions
    ) -> None:
        level = request.per or ("region" if request.groups else "word")
        self._level = checks.choice("per", level, COLUMNS)
        self._drop_text = request.drop_text
        stimuli = _stimuli(table, request, options)
        if not request.trust_rows:
            refuse_doubts(stimuli)
        settings = {
            "text_column": table.columns[stimuli.texts[0]],
            "per": self._level,
            "group_by": request.groups,
            "order_by": _one_or_all(request.order),
            "context_column": _one_or_all(request.contexts),
        }
        models = labelled(models)
        self._columns, layers = _columns(models, self._level, options.get("layers"))
        added = [*self._columns, *map(layer_column, layers)]
        super().__init__(models, stimuli, added[:2], added[2:], settings, options)
        self._vectors: VectorReader | None = None
        self._vector_file: VectorFile | None = None
        if self._level == "token" and len(self.models) > 1:
            raise InputError("Models split a text differently, so --per token takes only one.")

    def add_vectors(self, tap: str, pool: str) -> None:
        first, *others = self.models.values()
        if others:
            raise InputError("--vectors takes only one model.")
        self._vectors = VectorReader(self.scorer(first()), tap, pool)
        self._settings = {**self._settings, "vectors": tap, "pool": pool}

    @contextmanager
    def sidecar(self, output: Path | None) -> Iterator[None]:
        path = output and output.with_name(f"{output.name}.npy")
        if self._vectors is None:
            if path and path.exists():
                raise InputError(
                    f"{path} has the vectors of an earlier run, which would not fit the new table. "
                    "Remove it, write it again with --vectors, or choose another name."
                )
            yield
        elif path is None:
            raise InputError(
                "Vectors go to OUTPUT.npy, so the table needs a file. Name one with -o."
            )
        else:
            with vector_file(path, self._vectors.width) as self._vector_file:
                yield

    def rows(self, progress: bool | None) -> Iterator[ScoredRow]:
        for row, added in super().rows(progress):
            if self._vector_file:  # then a last cell says where the row's vector is
                self._vector_file.add_row(added[-1])
            yield row, added[: len(self.added)]

    def measure(
        self, scorer: WordScorer, batch: Sequence[Stimulus], report: Report
    ) -> Iterable[Values]:
        results = scorer.score(batch, report)
        if self._vectors is None:
            return map(self._values_in, results)
        texts = [scorer.tokenized(*stimulus) for stimulus in batch]
        scored = (
            own[text.cuts[0] :]
            for text, own in zip(texts, self._vectors.of_tokens(texts), strict=True)
        )
        return map(self._values_in, results, scored)

    def preview(self) -> Iterator[ScoredRow]:
        model = next(iter(self.models.values()))()
        results = self.scorer(model).score(self.stimuli, dry_run=True)
        for row, added in self._placed(map(self._values_in, results)):
            yield row, [*added, *[None] * (len(self.added) - len(added))]

    def layout(self, names: Sequence[str] = ()) -> Layout:
        table, level = self.table, self._level
        text, grouping = self.stimuli.texts[0], self.stimuli.grouping
        own = list(range(len(table.columns)))
        if level == "text" and grouping:  # other columns may differ within a text
            own = sorted({*grouping, text})
        if self._drop_text or (level != "text" and table.kind == "text"):
            own.remove(text)
        elif level in ("word", "token") and self.stimuli.longest > _LONG_TEXT:
            warn(
                f"A text of {self.stimuli.longest:,} characters will be repeated for each of its "
                f"{level}s, which makes a large file. --drop-text leaves that column out."
            )
        added = {name: len(table.columns) + i for i, name in enumerate(names or self.added)}
        names = [table.columns[i] for i in own]
        if level == "text":
            joined = added.pop("text")
            own = [joined if i == text and grouping else i for i in own]
        elif level == "region" and text in own and folded(table.columns[text]) == "word":
            del added["word"]
        return Layout([*names, *beside(names, added)], [*own, *added.values()], len(own))

    def _placed(self, values: Iterable[Values]) -> Iterator[ScoredRow]:
        if self._level != "text":
            return super()._placed(values)
        placed = self.stimuli.placed(values)
        return ((row, own[0][0]) for row, own, _ in placed if self.stimuli.begins_text(row))

    def _values_in(self, result: Surprisal, vectors: Floats | None = None) -> Values:
        """A region with no text stays, with missing values."""
        by_layer = [_parts(layer, self._level) for layer in result.layers.values()]
        values: Values = [[] for _ in (["whole"] if self._level == "text" else result.regions)]
        for part, *others in zip(_parts(result, self._level), *by_layer, strict=True):
            cells = [part.cells[name] for name in self._columns]
            cells += [other.cells["surprisal"] for other in others]
            values[part.region].append(cells + self._kept(vectors, part.tokens))
        blank = ["" if name in ("text", "word", "token") else math.nan for name in self._columns]
        blank += [math.nan] * len(by_layer)
        return [rows or [blank + self._kept(vectors, slice(0))] for rows in values]

    def _kept(self, vectors: Floats | None, tokens: slice) -> list[int]:
        if vectors is None or not (self._vectors and self._vector_file):
            return []
        return [self._vector_file.keep(self._vectors.pooled(vectors[tokens]))]


class _Part(NamedTuple):
    """What becomes a row of the output."""

    region: int
    tokens: slice
    cells: Mapping[str, Any]


def _parts(result: Surprisal, level: str) -> Iterator[_Part]:
    if level == "text":
        cells = [result.text, len(result.words), len(result.tokens)]
        cells += [result.total, result.total_corrected]
        if result.words:
            yield _Part(0, slice(None), dict(zip(COLUMNS[level], cells, strict=True)))
        return
    firsts = {region.word_index: i for i, region in enumerate(result.regions) if region}
    owners: list[int] = []
    for word in result.words:
        owners.append(firsts[word.word_index] if word.word_index in firsts else owners[-1])
    start = 0
    for part in filter(None, getattr(result, f"{level}s")):
        stop = start + (1 if level == "token" else part.tokens)
        yield _Part(owners[part.word_index], slice(start, stop), part._asdict())
        start = stop


def _columns(
    models: Mapping[str, Callable[[], Model]], level: str, layers: object
) -> tuple[Sequence[str], Sequence[int]]:
    """The names of the values, and the layers. Several models all get the same, to be compared."""
    first, *others = models.values()
    if others:
        if isinstance(layers, str):
            raise InputError("With several models, give the layers as numbers.")
        return COLUMNS[level], checked_layers(layers, sys.maxsize)
    config = first().config
    absent = LEFT_TO_RIGHT_ONLY if config.kind == "masked" else ()
    return [n for n in COLUMNS[level] if n not in absent], checked_layers(layers, config.n_layers)
