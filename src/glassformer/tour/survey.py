"""Thumbnails of all attention patterns, and the most salient long-range attention link."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..core.weights import Floats

THUMBNAIL = 20  # cells along a side, at most


@dataclass(frozen=True)
class AttentionLink:
    layer: int
    head: int
    query: int
    key: int
    weight: float


@dataclass(frozen=True)
class Survey:
    thumbnails: Floats  # [layer, head, query, key], pooled if the prompt is long
    longest: AttentionLink | None  # the best-scoring link; None if the prompt is too short


def survey(patterns: Iterable[Floats]) -> Survey:
    thumbnails, links = [], []
    for layer, pattern in enumerate(patterns):
        count = pattern.shape[1]
        edges = np.linspace(0, count, min(count, THUMBNAIL) + 1).astype(int)
        summed = np.add.reduceat(np.add.reduceat(pattern, edges[:-1], 2), edges[:-1], 1)
        thumbnails.append(summed / np.diff(edges)[:, None])

        # Score by weight × √distance. Skip position 0, the attention sink, and links too long to draw.
        distance = np.subtract.outer(np.arange(count), np.arange(count))
        reach = np.where((distance >= 2) & (distance < 16), np.sqrt(np.abs(distance)), 0)
        reach[:, 0] = 0
        scores = pattern * reach.astype(np.float32)
        head, query, key = map(int, np.unravel_index(scores.argmax(), pattern.shape))
        link = AttentionLink(layer, head, query, key, float(pattern[head, query, key]))
        links.append((float(scores[head, query, key]), link))
    strength, longest = max(links, key=lambda pair: pair[0])
    return Survey(np.array(thumbnails, np.float32), longest if strength > 0 else None)
