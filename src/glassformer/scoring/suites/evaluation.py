"""Runs test suites: does each item's surprisal, region by region, bear out the predictions?"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Unpack

from ...io.text_files import File
from ...support import checks
from ...support.errors import InputError, warn
from ...tables.layout import ScoredRow
from ...tables.options import WritingOptions
from ...tables.table import Row, Table
from ...tables.writing import Output
from ..jobs import Models, TableJob, Values, copies_of, write_table
from ..predictors.texts import Report
from ..results import SuiteAccuracy
from ..stimuli.groups import GroupedStimuli
from ..stimuli.rows import Stimulus
from ..words import UNITS, ScoringOptions, WordScorer
from .files import Suite
from .formulas import Region


class SuiteOptions(ScoringOptions, WritingOptions, total=False):
    encoding: str | None


def suite_file(
    model: Models,
    files: File | Iterable[File],
    output: Output | None = None,
    *,
    progress: bool | None = None,
    **options: Unpack[SuiteOptions],
) -> list[SuiteAccuracy]:
    """Each model's accuracy on each prediction of one or more of SyntaxGym's JSON suites.

    Args:
        output: Receives a row for each region, with its surprisal.
        **options: The keywords of `pairs_table`. `join` is "space" by default, as in SyntaxGym.
    """
    checks.keywords(options, SuiteOptions)
    options.setdefault("join", "space")
    with copies_of(files, {"encoding": options.get("encoding")}) as sources:
        job = _SuiteJob(model, list(map(Suite, sources)), options)
        if output is None:
            deque(job.rows(progress), maxlen=0)
        else:
            write_table(job, sources, output, options, progress)
    return job.accuracies()


class _SuiteJob(TableJob):
    name = "suite"

    def __init__(self, models: Models, suites: Sequence[Suite], options: ScoringOptions) -> None:
        unit = checks.choice("unit", options.get("unit", "bits"), UNITS)
        self._bits_per_unit = UNITS[unit] / UNITS["bits"]  # a formula's numbers are in bits
        self._suites = {suite.name: suite for suite in suites}
        if len(self._suites) < len(suites):
            raise InputError("Two of the suites have the same name.")

        def rows() -> Iterator[Row]:
            regions = (cells for suite in suites for cells in suite.rows())
            return (Row(line, cells) for line, cells in enumerate(regions, 1))

        table = _Regions("The suite", "csv", list(Suite.COLUMNS), rows)
        # With "space" the regions are read as they are, and `_spaced` puts in the spaces.
        reading = {"join": "none"} if options.get("join") == "space" else options
        stimuli = GroupedStimuli(table, len(Suite.COLUMNS) - 1, [], range(3), reading)
        super().__init__(models, stimuli, (), ["surprisal"], {}, options)
        self._items = Counter[tuple[str, str, int]]()  # by model, suite and prediction
        self._correct = Counter[tuple[str, str, int]]()

    def measure(
        self, scorer: WordScorer, batch: Sequence[Stimulus], report: Report
    ) -> Iterator[Values]:
        if scorer.join == "space":
            batch = [Stimulus(_spaced(regions), contexts) for regions, contexts in batch]
        for result in scorer.score(batch, report, raw_only=True):
            yield [[[region.surprisal if region else 0.0]] for region in result.regions]

    def rows(self, progress: bool | None) -> Iterator[ScoredRow]:
        unscored = Counter[str]()
        for (name, _), group in groupby(super().rows(progress), lambda row: row[0].cells[:2]):
            item = list(group)
            for column, label in enumerate(self.models):
                surprisals = _by_region(item, column, self._bits_per_unit)
                for index, formula in enumerate(self._suites[name].formulas):
                    if any(math.isnan(surprisals[region]) for region in formula.regions):
                        unscored[name] += 1
                        continue
                    self._items[label, name, index] += 1
                    self._correct[label, name, index] += formula.holds(surprisals)
            yield from item
        for name, count in unscored.items():
            warn(
                f"In {name}, {count:,} predictions need a region that has no surprisal, as the first "
                "has none without a start token. They are left out of the accuracy."
            )

    def accuracies(self) -> list[SuiteAccuracy]:
        results = []
        for label, run in zip(self.models, self.runs, strict=True):
            settings: Any = run["settings"]
            for name, suite in self._suites.items():
                for key in ((label, name, index) for index in range(len(suite.formulas))):
                    counts = self._items[key], self._correct[key]
                    results.append(SuiteAccuracy(*key, *counts, settings.get("start_token")))
        return results


class _Regions(Table):
    """Names a row by its item, as the suites have no lines to speak of."""

    @property
    def is_typed(self) -> bool:
        return True

    def place(self, line: int) -> str:
        suite, item, *_ = next(row.cells for row in self.rows() if row.line == line)
        return f"{suite}, item {item}"


def _spaced(regions: Sequence[str]) -> list[str]:
    """As SyntaxGym joins them, whose published results count a space at a region's end."""
    spaced: list[str] = []
    for region in map(str.lstrip, regions):
        if region and "".join(spaced)[-1:].isspace():
            warn(
                "A region ends in a space, so two follow it, as in SyntaxGym. --join auto leaves one."
            )
        spaced.append(f" {region}" if region and any(spaced) else region)
    return spaced


def _by_region(item: Iterable[ScoredRow], column: int, scale: float) -> dict[Region, float]:
    surprisals = defaultdict[Region, float](float)
    for row, added in item:
        _, _, condition, number, *_ = row.cells
        surprisals[condition, number] = scale * added[column]
        surprisals[condition, None] += scale * added[column]
    return surprisals
