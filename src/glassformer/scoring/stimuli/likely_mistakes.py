"""Finds signs that a table's rows would be read as other texts than were meant."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from ...support.checks import listing
from ...support.errors import InputError, warn
from ...tables.table import Row, folded
from .groups import GroupedStimuli, Key, OrderedStimuli, after_gap
from .normalization import as_seen
from .passages import compose
from .positions import position_of, whole_number
from .rows import Stimuli

_POSITION_NAME = re.compile(
    r"((word|token|region|roi|ia)[ _.]?)?(pos|position|zone|index|idx)"
    r"|(word|token|region|roi|ia|w)[ _.]?(n|no|nr|num|number|id|order)"
)
_VERSION_NAME = "cond(ition)?s?|version"
_CONDITION_NAME = re.compile(f"{_VERSION_NAME}|subj(ect)?|participant")
_GUESSES = {
    "hyphen": "with no space at a hyphen, dash or slash, as in {}. --join space puts one",
    "punctuation": "with no space before a mark, as in {}. If there was one, use --join space",
    "guillemet": "with a space inside a guillemet, as French has it, as in {}. For none, put the mark "
    "in its word's row",
}
_ROWS_SAMPLED = 5000
_MOST_PLACES = 100_000  # whose words are remembered, for each column


def review_joins(stimuli: Stimuli, join: str, verbatim: bool) -> None:
    """Shows the first text that is joined from several cells, and warns of joins that are guesses."""
    counts = Counter[str]()
    examples = defaultdict[str, dict[str, None]](dict)
    is_first, is_split_at_spaces = True, False
    for regions, contexts in stimuli.joins():
        if not verbatim:
            regions, contexts = list(map(as_seen, regions)), list(map(as_seen, contexts))
        context = compose(contexts, join=join).text
        joined = compose(regions, context, join=join)
        if is_first and joined.words:
            shown = joined.text[:200] + ("..." if len(joined.text) > 200 else "")
            logging.getLogger("glassformer.notes").info("The first text is read as: %s", shown)
            is_first = False
        is_split_at_spaces |= any(re.search(r"\w[.,]$", region) for region in regions)
        for kind, words in joined.guesses:
            counts[kind] += 1
            if len(examples[kind]) < 3:
                examples[kind][f"{words:.40}"] = None
    if not (is_split_at_spaces or counts["guillemet"]):  # then every mark has a row of its own
        del counts["punctuation"]
    for kind, count in counts.items():
        how = _GUESSES[kind].format(listing(list(map(repr, examples[kind])), "and"))
        rows = "1 row is" if count == 1 else f"{count:,} rows are"
        warn(f"{stimuli.table.name}: {rows} joined to the row before {how}.")


def refuse_doubts(stimuli: Stimuli) -> None:
    """Stops at the first sign that the table is not meant to be read as these texts."""
    if isinstance(stimuli, OrderedStimuli):
        doubts = _doubts_of_ordered_rows(stimuli)
    elif isinstance(stimuli, GroupedStimuli):
        doubts = _doubts_of_joined_rows(stimuli)
    else:
        doubts = _doubts_of_whole_texts(stimuli)
    for doubt in doubts:
        raise InputError(f"{doubt} If the table is meant to be read so, use --trust-rows.")


def _doubts_of_whole_texts(stimuli: Stimuli) -> Iterator[str]:
    """For a table in which each row is scored as a whole text."""
    table, text, contexts = stimuli.table, stimuli.texts[0], stimuli.contexts
    rows = list(islice(table.rows(), _ROWS_SAMPLED))
    texts = [table.label(row, text) for row in rows]
    name = table.columns[text]
    if len(rows) > 1 and all(map(str.isdecimal, texts)):
        yield f"{table.name}: {name!r} holds only numbers. Name the text's with --text-column."
    if table.kind == "text":
        return
    others = {i: column for i, column in enumerate(table.columns) if i not in (text, *contexts)}
    for index, column in others.items():
        words = defaultdict[str, set[str]](set)
        for row, own in zip(rows, texts, strict=True):
            words[own].add(table.label(row, index))
        if any(_are_words_of(own, found) for own, found in words.items()):
            warn(
                f"{table.name} seems to have a row for each word, in {column!r}, so each row gets all "
                f"the words of {name!r} again. For one value a row, use --text-column {column} "
                f"--group-by {name}, and --order-by if a column gives the words' positions."
            )
            return
    are_words = len(rows) > 1 and not contexts and all(len(own.split()) < 2 for own in texts)
    has_positions = any(_POSITION_NAME.fullmatch(folded(column)) for column in others.values())
    advice = (
        f"{table.name}: each row of {name!r} is one word, with nothing before it. To read the words "
        "as sentences, use --group-by and --order-by."
    )
    if are_words and others and (has_positions or folded(name) == "word"):
        if has_positions or any(own.endswith((".", "?", "!")) for own in texts):
            yield advice
        else:  # it may well be a list of words
            warn(advice)


def _are_words_of(text: str, cells: set[str]) -> bool:
    """Whether the cells are parts of the text that cover most of it."""
    if len(cells) < 2 or not all(cell in text for cell in cells):
        return False
    return 2 * len({word for cell in cells for word in cell.split()}) > len(set(text.split()))


@dataclass
class _PositionColumn:
    """A column that may hold positions: whole numbers, each of which has one word in its text."""

    is_named: bool
    is_out_of_order: bool = False
    gap: int | None = None  # the first line whose number is over one more than the last
    words: dict[tuple[Key, int], str] = field(default_factory=dict)
    spans: dict[Key, tuple[int, int, int]] = field(default_factory=dict)  # lowest, highest, rows

    def accepts(self, key: Key, label: str, word: str, line: int) -> bool:
        number = whole_number(position_of(label))
        if number is None:
            return False
        lowest, highest, rows = self.spans.get(key, (number, number - 1, 0))
        self.is_out_of_order |= number <= highest
        if number > highest + 1 and (number % 10 or number > highest + 10):
            self.gap = self.gap or line
        self.spans[key] = min(lowest, number), max(highest, number), rows + 1
        if len(self.words) < _MOST_PLACES:
            self.words.setdefault((key, number), word)
        return self.words.get((key, number), word) == word

    @property
    def is_counting(self) -> bool:
        """Whether most texts have nearly every number from 0 or 1 up, unlike reading times."""
        dense = [low <= 1 < high <= 1.25 * rows for low, high, rows in self.spans.values()]
        return 2 * sum(dense) >= len(dense)


def _doubts_of_joined_rows(stimuli: GroupedStimuli) -> Iterator[str]:
    """Another column may suggest that --order-by or a --group-by column is missing."""
    table, text = stimuli.table, stimuli.text
    positions = _position_columns(stimuli)
    for index, column in positions.items():
        name = table.columns[index]
        if column.is_out_of_order:
            yield (
                f"{table.name}: {name!r} looks like the words' positions, and within a text it is out "
                f"of order or repeats. Use --order-by {name} to sort the rows by it, after any "
                "column that counts a text's sentences or lines."
            )
        elif column.is_named and column.gap and folded(table.columns[text]) == "word":
            yield f"{table.place(column.gap)}, {after_gap(name)}"
    if (changing := _unused_group(stimuli)) is not None:
        yield (
            f"{table.name}: a text seems to begin again wherever {table.columns[changing]!r} changes, "
            f"and would be joined to what came before. Add {table.columns[changing]} to --group-by "
            "to score each apart, or if it counts a text's lines, put it first in --order-by."
        )
    if stimuli.scattered is not None and not positions:
        yield (
            f"{table.place(stimuli.scattered)}, continues a group from further up, and would be "
            "joined to it. If it begins another text, add a column such as the condition to "
            "--group-by. If the rows are out of order, use --order-by."
        )


def _doubts_of_ordered_rows(stimuli: OrderedStimuli) -> Iterator[str]:
    """Ordering columns may look wrong, or conditions may differ in their positions."""
    yield from stimuli.doubts
    table, text, order = stimuli.table, stimuli.text, stimuli.order
    names = [folded(name) for name in table.columns]
    is_position = [bool(_POSITION_NAME.fullmatch(names[index])) for index in order]
    if any(_CONDITION_NAME.fullmatch(names[i]) for i in order) or is_position[0] > is_position[-1]:
        yield (
            f"{table.name}: --order-by takes the largest unit first, as in sentence,pos, and no "
            "condition or participant. Give those to --group-by."
        )
    for index, name in enumerate(names):
        if index in order or index not in stimuli.unused or not re.fullmatch(_VERSION_NAME, name):
            continue
        filled = defaultdict[Key, defaultdict[str, set[tuple[str, ...]]]](lambda: defaultdict(set))
        for row in table.rows():
            if table.label(row, text):
                place = tuple(table.label(row, column) for column in order)
                filled[stimuli.key(row)][table.label(row, index)].add(place)
        if any(len(set(map(frozenset, own.values()))) > 1 for own in filled.values()):
            yield (
                f"{table.name}: some texts have words at other positions in each {name!r}, and would "
                f"be scored as one text with all of them. Add {table.columns[index]} to --group-by."
            )


def _unused_group(stimuli: GroupedStimuli) -> int | None:
    """A column that changes within a text, and is named like a condition or changes only at restarts.

    A text restarts where its first word comes again, or the first label of its regions.
    """
    table, text, others = stimuli.table, stimuli.text, stimuli.unused
    # Pairs of a column and another that restarts wherever the first changes.
    pairs = {(index, marker) for index in others for marker in (text, *others) if marker != index}
    changing = set[int]()
    seen: dict[Key, tuple[Row, Row]] = {}  # each text's first row, and its latest
    for row in islice(table.rows(), _MOST_PLACES):
        key = stimuli.key(row)
        first, previous = seen.get(key, (row, row))
        seen[key] = first, row
        changed = {i for i in (text, *others) if table.label(row, i) != table.label(previous, i)}
        restarting = {i for i in changed if table.label(row, i) == table.label(first, i)}
        pairs = {(i, marker) for i, marker in pairs if i not in changed or marker in restarting}
        if table.label(row, text):
            changing |= changed
    named = {i for i in others if _CONDITION_NAME.fullmatch(folded(table.columns[i]))}
    return min(changing & (named | {index for index, _ in pairs}), default=None)


def _position_columns(stimuli: GroupedStimuli) -> dict[int, _PositionColumn]:
    """The columns that seem to hold positions, those with a name like 'pos' first."""
    table = stimuli.table
    candidates = {
        index: _PositionColumn(bool(_POSITION_NAME.fullmatch(folded(table.columns[index]))))
        for index in stimuli.unused
    }
    for row in table.rows():
        if not candidates:
            break
        if word := table.label(row, stimuli.text):
            key = stimuli.key(row)
            for index, candidate in list(candidates.items()):
                if not candidate.accepts(key, table.label(row, index), word, row.line):
                    del candidates[index]
    ranked = sorted(candidates.items(), key=lambda item: not item[1].is_named)
    return {index: own for index, own in ranked if own.is_named or own.is_counting}
