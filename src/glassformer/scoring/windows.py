"""Cuts a text of any length into stretches that fit the model's context."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..core import checks
from ..core.config import Config

MOST_BY_DEFAULT = (
    8192  # tokens in a window; the time for each grows with the window, as does memory
)


class Window(NamedTuple):
    """The model reads `ids`, and its predictions count from position `first` on."""

    ids: list[int]
    first: int
    following: int | None  # the token after the last, unless the text ends there


@dataclass(frozen=True)
class Sliding:
    window: int
    stride: int

    @staticmethod
    def checked(config: Config, window: int | None, stride: int | None) -> "Sliding":
        window = min(config.context, MOST_BY_DEFAULT) if window is None else window
        window = checks.whole("window", window, 2, config.context)
        stride = window // 2 if stride is None else stride
        return Sliding(window, checks.whole("stride", stride, 1, window))

    def over(self, tokens: Iterable[int]) -> Iterator[Window]:
        """Every position predicts exactly once. Only a window's tokens are held at a time.

        A token is scored in the first window that holds it and something before it. If windows do
        not overlap, the token that opens one is scored at the end of the one before.
        """
        stream, first = iter(tokens), 0
        read = self.window - 1 if self.stride < self.window else self.window
        ids = list(islice(stream, self.window + 1))
        while len(ids) > self.window:
            yield Window(ids[:read], first, ids[read])
            ids = [*ids[self.stride :], *islice(stream, self.stride)]
            first = read - self.stride
        if ids:
            yield Window(ids, first, None)
