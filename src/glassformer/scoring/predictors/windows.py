"""Sliding windows over a text that is longer than the model's context."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from ...core.config import Config
from ...support import checks
from ...support.errors import InputError

# The cap on the default window, because time per token and memory grow with the window.
MOST_BY_DEFAULT = 8192


class Window(NamedTuple):
    """The model reads `ids`, and its predictions count from position `first` on."""

    ids: list[int]
    first: int
    following: int | None  # the token after the last, unless the text ends there


# From batches of windows to each window's total log-probability, in order. It may read ahead.
Scorer: TypeAlias = Callable[[Iterator[list[Window]]], Iterator[list[float]]]


@dataclass(frozen=True)
class Sliding:
    window: int
    stride: int

    @staticmethod
    def checked(config: Config, window: int | None, stride: int | None) -> "Sliding":
        window = min(config.context, MOST_BY_DEFAULT) if window is None else window
        window = checks.whole("window", window, 3 if config.kind == "masked" else 2, config.context)
        stride = window // 2 if stride is None else stride
        return Sliding(window, checks.whole("stride", stride, 1, window))

    def around(self, index: int, length: int) -> range:
        """For a masked model: the window of a text that has this token nearest its middle."""
        size = self.window - 2  # the special tokens at its ends count too
        stride = min(self.stride, size)
        start = (index - (size - stride) // 2) // stride * stride
        start = max(0, min(start, length - size))
        return range(start, min(start + size, length))

    def over(self, tokens: Iterable[int], start: Sequence[int] = ()) -> Iterator[Window]:
        """Every position predicts exactly once. Only a window's tokens are held at a time.

        A token is scored in the first window that holds it and something before it. If windows do
        not overlap, the token that opens one is scored at the end of the one before.

        A `start` token begins every window. In the later ones it takes the place of the first token,
        or if that has yet to predict, goes before it.
        """
        stream = chain(start, tokens)
        first = 0
        read = self.window - 1 if self.stride < self.window else self.window
        if start and read < 2:
            raise InputError("With a start token, a window needs three tokens, or a stride of two.")
        ids = list(islice(stream, self.window + 1))
        while len(ids) > self.window:
            yield Window(ids[:read], first, ids[read])
            ids, first = ids[self.stride :], read - self.stride
            if start and first:
                ids[0] = start[0]
            elif start:
                ids, first = [*start, *ids], 1
            ids += islice(stream, self.window + 1 - len(ids))
        if ids:
            yield Window(ids, first, None)
