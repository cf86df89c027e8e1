"""How much work goes into one pass through the model."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

ROWS_PER_PASS = 1024  # more rows than this are no faster, and take more memory


def batches(items: Iterable[T], rows: Callable[[T], int], weight: int = 1) -> Iterator[list[T]]:
    """Consecutive items that fit one pass. Each row holds `weight` times a plain row's memory."""
    return grouped(items, rows, ROWS_PER_PASS // weight)


def resumed_rows(length: int, reused: int = 0) -> int:
    """The rows to budget for a sequence that keeps its KV cache or copies `reused` positions."""
    return 2 * max(length - reused, length // 8)


def grouped(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items whose sizes total at most `limit`. A larger item stands alone."""
    group: list[T] = []
    total = 0
    for item in items:
        if group and total + size(item) > limit:
            yield group
            group, total = [], 0
        group.append(item)
        total += size(item)
    if group:
        yield group
