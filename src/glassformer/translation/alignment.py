"""Which source word each word of a translation attends to."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..core.weights import Floats
from ..display.grid import Grid
from ..display.text import visible


class TokenAlignment(NamedTuple):
    """One sentence's tokens as texts, and the cross-attention between them: [target, source]."""

    target: Sequence[str]
    source: Sequence[str]
    pattern: Floats


def by_word(sentences: Sequence[TokenAlignment], title: str) -> Grid:
    """Each row sums to 1. A sentence was translated alone, so it attends to no other."""
    targets = [word_spans(sentence.target) for sentence in sentences]
    sources = [word_spans(sentence.source) for sentence in sentences]
    values = np.zeros((sum(map(len, targets)), sum(map(len, sources))), np.float32)
    rows: list[str] = []
    columns: list[str] = []
    for sentence, target, source in zip(sentences, targets, sources, strict=True):
        totals = sentence.pattern.sum(1, keepdims=True)
        shares = sentence.pattern / np.maximum(totals, np.float32(1e-30))
        for row, written in enumerate(target, len(rows)):
            for column, read in enumerate(source, len(columns)):
                values[row, column] = shares[written, read].sum(1).mean()
        rows += [visible("".join(sentence.target[word]).strip()) for word in target]
        columns += [visible("".join(sentence.source[word]).strip()) for word in source]
    return Grid(
        values=values,
        title=title,
        quantity="share of attention",
        row_axis="target word",
        rows=rows,
        column_axis="source word",
        columns=columns,
    )


def word_spans(tokens: Sequence[str]) -> list[slice]:
    """A word begins at a space. Punctuation at its end is a word of its own."""
    starts = []
    for index, token in enumerate(tokens):
        is_last = index + 1 == len(tokens) or tokens[index + 1].startswith(" ")
        is_closing = is_last and not any(map(str.isalnum, token)) and tokens[index - 1].strip()
        if index == 0 or token.startswith(" ") or is_closing:
            starts.append(index)
    return [slice(start, end) for start, end in pairwise([*starts, len(tokens)])]
