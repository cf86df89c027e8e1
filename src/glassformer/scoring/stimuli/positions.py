"""The labels that give a row's place in its text: 7, 7.5 or w07."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

# Text and numbers in turn, so that any two compare: "w10" is ("w", 10, ""), and "7" is ("", 7, "").
Position: TypeAlias = tuple[str | float, ...]

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)


@lru_cache(1 << 16)
def position_of(label: str) -> Position:
    if _NUMBER.fullmatch(label):
        return "", _number(label), ""
    parts = re.split("([0-9]+)", label)
    return tuple(_number(part) if i % 2 else part for i, part in enumerate(parts))


def whole_number(position: Position) -> int | None:
    """The number in a position that has only one, if it is whole."""
    return position[1] if len(position) == 3 and isinstance(position[1], int) else None


def is_numeric(positions: Collection[Position]) -> bool:
    """Whether they differ only in their numbers. In "crit-2", the hyphen may be a minus."""
    texts = {position[::2] for position in positions}
    return len(texts) == 1 and not any(str(text).endswith("-") for text in texts.pop())


def first_gap(texts: Sequence[Sequence[Position]]) -> tuple[int, Position] | None:
    """Among texts' sorted positions, which text lacks a whole number, and the position after it.

    A text begins at 0 or 1 as the others do, or where another ends.
    """
    numbered = [[whole_number(position) for position in positions] for positions in texts]
    if all(number and number % 10 == 0 for numbers in numbered for number in numbers):
        numbered = [[number and number // 10 for number in numbers] for numbers in numbered]
    steps = [b - a for numbers in numbered for a, b in pairwise(numbers) if a is not None and b]
    if len(steps) > 2 and 1 not in steps:  # they do not count, and may be offsets or times
        return None
    starts = {0 if any(numbers[0] == 0 for numbers in numbered) else 1}
    starts |= {numbers[-1] + 1 for numbers in numbered if numbers[-1] is not None}
    for index, numbers in enumerate(numbered):
        previous = None
        for position, number in zip(texts[index], numbers, strict=True):
            if number is None:
                break
            begins_late = previous is None and number > 0 and number not in starts
            if begins_late or (previous is not None and number > previous + 1):
                return index, position
            previous = number
    return None


class DottedClash(NamedTuple):
    first: str
    second: str
    is_counting: bool  # whether the labels count on past 9, and so are hardly decimals


def dotted_clash(labels: Collection[str]) -> DottedClash | None:
    """Two labels, such as 1.9 and 1.10, whose order as decimals is not that of their two numbers."""
    matches = filter(None, (re.fullmatch(r"(\d{1,9})[.,](\d{1,9})", label) for label in labels))
    counted = {(int(match[1]), int(match[2])): match[0] for match in matches}
    for first, second in pairwise(sorted(counted)):
        decimals = [position_of(counted[numbers]) for numbers in (first, second)]
        if decimals[0] >= decimals[1]:
            # A spreadsheet turns 1.10 into 1.1, and then 1.11 follows 1.9.
            is_counting = decimals[0] == decimals[1] or (first[1] == 9 and second[1] in (10, 11))
            return DottedClash(counted[first], counted[second], is_counting)
    return None


def _number(text: str) -> float:
    if text.isdecimal() and len(text) < 100:
        return int(text)
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else number
