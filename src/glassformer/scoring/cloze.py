"""Cloze: the words that a model expects after a context, and the rank of a target word."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, Unpack

from ..engine.model import Model
from ..io.text_files import File
from ..support import checks
from ..support.errors import warn
from ..tables import frames
from ..tables.options import FileOptions
from ..tables.reading import plain_table, read_table
from ..tables.table import Column, Table, folded
from ..tables.writing import Output
from .blank_filling import blank_offset, fill_mask
from .jobs import Columns, Models, TableJob, Values, copies_of, listed, write_table
from .predictors.masked import MaskedPredictor
from .predictors.texts import Report
from .results import Cloze
from .stimuli.passages import compose, refuse_blank
from .stimuli.rows import Stimuli, Stimulus
from .word_search import MOST_WORDS, WordSearch
from .words import InputOptions, WordScorer

CONTEXT_NAMES = ("context", "frame", "stem", "prefix")
# The context and the target in the known-facts probes of Meng et al. (2022), and in LAMA.
_PROBE_COLUMNS = {"prompt": "attribute", "masked_sentences": "obj_label"}


class ClozeOptions(InputOptions, total=False):
    correction: Literal["pimentel-meister", "oh-schuler"]


class ClozeFileOptions(ClozeOptions, FileOptions, total=False):
    pass


def cloze(
    model: Model,
    context: str,
    target: str | None = None,
    *,
    top: int = 10,
    **options: Unpack[ClozeOptions],
) -> Cloze:
    """The `top` likeliest whole words after a context, and the probability and rank of a target.

    For a masked model, the context is a whole sentence with a blank in it: ___ or [MASK].

    Args:
        target: A word to look up. Its probability is 2 to the power of minus its `surprisal_corrected`.
        top: How many words to return, at most 1,000.
        **options: `correction`, `bos`, `start_token`, `leading_space`, `join`, `verbatim` and
            `edits`, as in `surprisal`.
    """
    checks.keywords(options, ClozeOptions)
    scorer = WordScorer(model, **options)
    top = checks.whole("top", top, 1, MOST_WORDS)
    (result,) = _clozes(scorer, top, [Stimulus([] if target is None else [target], [context])])
    return result


def cloze_table(
    model: Models,
    frame: frames.Frame,
    *,
    context_column: Columns | None = None,
    text_column: Column | None = None,
    top: int = 10,
    progress: bool | None = None,
    **options: Unpack[ClozeOptions],
) -> frames.Frame:
    """A DataFrame with each row's likeliest words in `word_1`, `probability_1` and so on.

    Args:
        context_column: The text before the word. Several columns are joined in order.
        text_column: The target word, for which `target_probability` and `target_rank` are added.
    """
    checks.keywords(options, ClozeOptions)
    job = _ClozeJob(model, frames.read(frame), listed(context_column), text_column, top, options)
    return frames.extended(frame, job.layout(), job.rows(progress))


def cloze_file(
    model: Models,
    file: File,
    output: Output,
    *,
    context_column: Columns | None = None,
    text_column: Column | None = None,
    top: int = 10,
    progress: bool | None = None,
    **options: Unpack[ClozeFileOptions],
) -> None:
    """`cloze_table` for a file, with the keywords of `surprisal_file`.

    A plain file has a context on each line.
    """
    checks.keywords(options, ClozeFileOptions)
    contexts = listed(context_column)
    is_table = bool(contexts) or text_column is not None
    with copies_of([file], options) as (source,):
        table = read_table(source, contexts or CONTEXT_NAMES, is_table, options)
        if table is None:
            table, contexts = plain_table(source, whole=False), ["text"]
        job = _ClozeJob(model, table, contexts, text_column, top, options)
        write_table(job, [source], output, options, progress)


class _ClozeJob(TableJob):
    name = "cloze"

    def __init__(
        self,
        models: Models,
        table: Table,
        contexts: Sequence[Column],
        target: Column | None,
        top: int,
        options: ClozeOptions,
    ) -> None:
        self._top = checks.whole("top", top, 1, MOST_WORDS)
        names = list(map(folded, table.columns))
        probe = next((name for name in _PROBE_COLUMNS if name in names), None)
        if probe and not contexts and set(CONTEXT_NAMES).isdisjoint(names):
            contexts = [probe]
            if target is None and _PROBE_COLUMNS[probe] in names:
                target = _PROBE_COLUMNS[probe]
        before = [table.column(name) for name in contexts]
        before = before or [table.text_column(None, CONTEXT_NAMES, "context", "--context-column")]
        targets = [] if target is None else [table.column(target)]
        added = ["target_probability", "target_rank"] if targets else []
        for rank in range(1, self._top + 1):
            added += [f"word_{rank}", f"probability_{rank}"]
        names = [table.columns[column] for column in before]
        settings = {"context_column": names, "text_column": target, "top": self._top}
        stimuli = Stimuli(table, targets, before, options, blanks=True)
        if not any(any(stimulus.contexts) for stimulus in stimuli):
            warn(
                f"{table.name} has no text in {names[0]!r}, so every word is guessed from nothing."
            )
        super().__init__(models, stimuli, (), added, settings, options)

    def scorer(self, model: Model) -> WordScorer:
        scorer = super().scorer(model)
        # Every row is checked first, so that any error comes at once.
        for row, stimulus, _ in self.stimuli.placed(self.stimuli):
            context = _joined(scorer, stimulus)
            place = f"{self.table.place(row.line)}: the context"
            if scorer.is_masked:
                blank_offset(context, place)
            else:
                refuse_blank(context, place)
                WordSearch(scorer, context, self._top)
        return scorer

    def measure(
        self, scorer: WordScorer, batch: Sequence[Stimulus], report: Report
    ) -> Iterator[Values]:
        for done, result in enumerate(_clozes(scorer, self._top, batch), 1):
            cells: list[Any] = []
            if result.target is not None:
                cells = [result.probability, result.rank or math.nan]
            for word in result.words:
                cells += word
            cells += ["", math.nan] * (self._top - len(result.words))
            report(done / len(batch))
            yield [[cells]]


def _joined(scorer: WordScorer, stimulus: Stimulus) -> str:
    return compose(scorer.as_read(stimulus.contexts), join=scorer.join).text


def _clozes(scorer: WordScorer, top: int, batch: Sequence[Stimulus]) -> Iterator[Cloze]:
    if isinstance(scorer.predictor, MaskedPredictor):
        for stimulus in batch:
            given = scorer.as_read(stimulus.texts)[0] if stimulus.texts else None
            yield fill_mask(scorer.predictor, scorer.readout, _joined(scorer, stimulus), given, top)
        return
    # A context often recurs, for each response or participant.
    search = cache(lambda context: WordSearch(scorer, context, top).run())
    for stimulus, scored in zip(batch, scorer.score(batch), strict=True):
        context = scorer.joined(stimulus.contexts)
        words = search(context)
        target = scored.text if stimulus.texts else None
        rank = next((i for i, found in enumerate(words, 1) if found.word == target), None)
        yield Cloze(context, words, target, 2**-scored.total_corrected, rank)
