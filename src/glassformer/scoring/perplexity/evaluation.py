"""Perplexity of a text or a corpus, of any size."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, Literal, TextIO, TypedDict, Unpack

import numpy as np

from ...core.capabilities import require_support
from ...engine.model import Model, reader_of, runner_of
from ...engine.running.batching import batches
from ...io.text_files import opened_all
from ...io.writing import refuse_to_replace
from ...support import checks
from ...support.errors import InputError
from ...support.progress import progress_bar
from ...tables.json_lines import finite
from ...tables.layout import Layout, ScoredRow
from ...tables.options import ReadingOptions, WritingOptions
from ...tables.table import Column, Row
from ...tables.writing import TableWriter
from ..jobs import LONG_COLUMNS, Models, labelled, model_and_step
from ..predictors.left_to_right import LeftToRightPredictor, start_ids
from ..predictors.predictions import predict
from ..predictors.readout import LOGPROB, Edits, Readout
from ..predictors.windows import Scorer, Sliding, Window
from ..record import describe, record_path, write_record
from ..results import Perplexity
from .documents import Corpus, Document
from .journal import Journal, journal_path, version_1_window

COLUMNS = ("tokens", "words", "bytes", "logprob", "perplexity", "word_perplexity", "bits_per_byte")


class PerplexityOptions(TypedDict, total=False):
    bos: bool
    special: bool
    start_token: str | int | None
    window: int | None
    stride: int | None
    edits: Edits


class CorpusOptions(PerplexityOptions, ReadingOptions, total=False):
    pass


def perplexity(model: Model, text: str, **options: Unpack[PerplexityOptions]) -> Perplexity:
    """The perplexity of a text of any length.

    Args:
        bos (bool): Read the start token first, so that the text's first token is scored too.
            Default: if the model's tokenizer adds it.
        special (bool): False reads "<|endoftext|>" as its characters, not as that token.
        start_token (str | int): The text or id of another token to start from.
        window (int): Tokens read at once: by default the model's context length, up to 8,192.
        stride (int): How far the window moves: by default half a window.
        edits (Edits): Changes to the model's taps, made in every window.
    """
    checks.keywords(options, PerplexityOptions)
    if not isinstance(text, str):
        raise InputError(f"A text must be a str, not {type(text).__name__}.")
    evaluator = _Evaluator(model, options)
    ((_, result),) = evaluator.measure([Document([text])], evaluator.local_scorer)
    return result


def perplexity_files(
    model: Models,
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str] | TextIO | None = None,
    *,
    text_column: Column | None = None,
    scheduler: str | None = None,
    restart: bool = False,
    output_format: str | None = None,
    decimal: Literal[".", ","] | None = None,
    long: bool = False,
    progress: bool | None = None,
    **options: Unpack[CorpusOptions],
) -> Any:
    """The total over files. A plain file is one document; JSON Lines or a table has one a row.

    One model gives a `Perplexity`. A list or a dict of them gives a dict of those, by name.
    In a table's cells, a special token's name is text unless `special=True`.

    Args:
        output: Receives a row for each document. With a file here, a killed run resumes when repeated.
        scheduler: The address of a Dask scheduler, whose workers then do the scoring.
        restart: Discard what an earlier run left unfinished.
        long: Add `model` and `step` columns. Several models always have them.
        **options: The keywords of `perplexity`, and those of `surprisal_file` for formats.
    """
    checks.keywords(options, CorpusOptions)
    models, runs = labelled(model), list[dict[str, object]]()
    totals, is_long = dict.fromkeys(models, Perplexity()), long or len(models) > 1
    with ExitStack() as stack:
        sources = stack.enter_context(opened_all(files, options.get("encoding")))
        corpus = Corpus(sources, text_column, options)
        is_exact = options.get("exact_csv", False)
        writing = WritingOptions(output_format=output_format, decimal=decimal, exact_csv=is_exact)
        target = None
        if output is not None:
            target = TableWriter.checked(output, writing, "tsv", corpus.style)
        path = target.path if target else None
        if path:
            refuse_to_replace(path, record_path(path), journal_path(path))
        layout = Layout.of(corpus.columns, [*LONG_COLUMNS, *COLUMNS] if is_long else COLUMNS)
        if target:
            target.check(layout.columns, (document.cells for _ in models for document in corpus))

        def rows(label: str) -> Iterator[ScoredRow]:
            loaded, own = models[label](), options.copy()
            kept = path.with_name(f"{path.name}.{label}") if path and len(models) > 1 else path
            if kept and not restart and version_1_window(kept) == loaded.config.context:
                own["window"] = own.get("window") or loaded.config.context
            evaluator = _Evaluator(loaded, own)
            run = describe(loaded) | {"settings": evaluator.settings}
            with ExitStack() as scoring:
                scorer = evaluator.local_scorer
                if scheduler is not None:
                    from .cluster import on_cluster

                    work = partial(score_windows, readout=evaluator.readout)
                    scorer = scoring.enter_context(on_cluster(loaded, scheduler, work))
                # A journal could not tell two functions apart. It stays until all models are done.
                if kept and not evaluator.readout.has_function:
                    journal = Journal(kept, loaded, evaluator.settings, restart=restart)
                    scorer = partial(stack.enter_context(journal).cached, scorer)
                bar = progress_bar("Scoring", corpus.bytes, "B", progress, scale=True)
                for document, result in evaluator.measure(
                    corpus, scorer, scoring.enter_context(bar).update
                ):
                    totals[label] += result
                    name = model_and_step(label) if is_long else ()
                    yield Row(0, list(document.cells)), [*name, *described(result).values()]
            summary = {name: finite(value) for name, value in described(totals[label]).items()}
            runs.append(run | ({"label": label} if len(models) > 1 else {}) | {"total": summary})

        every = chain.from_iterable(map(rows, models))
        if target is None:
            deque(every, maxlen=0)
        else:
            target.write(layout, every, is_typed=corpus.is_typed)
        if path:
            write_record(path, "perplexity", runs, sources)
    return next(iter(totals.values())) if isinstance(model, Model) else totals


def described(result: Perplexity) -> dict[str, float]:
    values = {name: getattr(result, name) for name in COLUMNS}
    return values if result.tokens else values | {"logprob": math.nan}


def score_windows(model: Model, windows: Sequence[Window], readout: Readout) -> list[float]:
    """Nothing follows a text's last position, which has NaN."""
    return [
        float(np.nansum(values[:, LOGPROB]))
        for values in predict(runner_of(model), windows, readout)
    ]


class _Evaluator:
    def __init__(self, model: Model, options: PerplexityOptions) -> None:
        self._model = model
        require_support(model.config, "perplexity")
        self.readout = Readout.checked(runner_of(model), options.get("edits"))
        self.local_scorer: Scorer = partial(
            map, partial(score_windows, model, readout=self.readout)
        )
        token = options.get("start_token")
        bos = options.get("bos")
        if bos is None:
            bos = token is not None or reader_of(model).default_bos
        start = start_ids(model, bos, token)
        sliding = Sliding.checked(model.config, options.get("window"), options.get("stride"))
        self._predictor = LeftToRightPredictor(model, start, sliding)
        self.settings = self._predictor.settings
        self._special = options.get("special")
        if self._special:
            self.settings["special"] = True
        self.settings |= self.readout.settings

    def measure(
        self,
        documents: Iterable[Document],
        scorer: Scorer,
        advance: Callable[[int], object] | None = None,
    ) -> Iterator[tuple[Document, Perplexity]]:
        """`advance` is told of the bytes that each window covers."""
        sent = deque[list[Window | Document]]()

        def windows() -> Iterator[list[Window]]:
            for items in batches(self._items(documents), _size):
                sent.append(items)
                yield [item for item in items if isinstance(item, Window)]

        tokens, logprob = 0, 0.0
        for totals in map(iter, scorer(windows())):
            for item in sent.popleft():
                if isinstance(item, Document):
                    yield item, Perplexity(1, tokens, item.words, item.bytes, logprob)
                    tokens, logprob = 0, 0.0
                    continue
                scored = item.ids[item.first + 1 :]
                if item.following is not None:
                    scored.append(item.following)
                tokens, logprob = tokens + len(scored), logprob + next(totals)
                if advance:
                    advance(sum(len(self._model.tokenizer.token_bytes(token)) for token in scored))

    def _items(self, documents: Iterable[Document]) -> Iterator[Window | Document]:
        """Each document's windows, and then the document to mark its end."""
        reader, start = reader_of(self._model), self._predictor.start
        for document in documents:
            ids = document.scored_ids(reader, self._special, start)
            for window in self._predictor.sliding.over(ids, start):
                reader.checked([max(*window.ids, window.following or 0)])
                yield window
            yield document


def _size(item: Window | Document) -> int:
    return len(item.ids) if isinstance(item, Window) else 1
