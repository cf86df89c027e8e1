"""Thumbnails of all attention patterns, the attention sink, and the most salient long link."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.weights import Floats
from ..support.ranking import top_indices

THUMBNAIL = 20  # cells along a side, at most
_SINK_SURPLUS = 0.15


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
    sink: int | None  # its position


def survey(patterns: Iterable[Floats]) -> Survey:
    thumbnails, means, links = [], [], list[tuple[float, AttentionLink]]()
    for layer, pattern in enumerate(patterns):
        count = pattern.shape[1]
        edges = np.linspace(0, count, min(count, THUMBNAIL) + 1).astype(int)
        summed = np.add.reduceat(np.add.reduceat(pattern, edges[:-1], 2), edges[:-1], 1)
        thumbnails.append(summed / np.diff(edges)[:, None])
        means.append(attention_received(pattern))
        links += _longest_links(pattern, layer)
    sink = sink_of(means)
    real = [(strength, link) for strength, link in links if strength and link.key not in (0, sink)]
    longest = max(real, key=lambda pair: pair[0])[1] if real else None
    return Survey(np.array(thumbnails, np.float32), longest, sink)


def attention_received(pattern: Floats) -> Floats:
    """[head, query, key] -> each key's mean weight from later queries, beyond an even share."""
    count = pattern.shape[1]
    surplus = np.tril(pattern.mean(0) - 1 / np.arange(1, count + 1)[:, None], -1)
    return np.asarray(surplus.sum(0) / np.maximum(np.arange(count)[::-1], 1))


def sink_of(received: Sequence[Floats]) -> int | None:
    """The attention sink: the key that the blocks' heads rest on, if there is one."""
    mean = np.mean(received, 0)
    return int(mean.argmax()) if mean.max() >= _SINK_SURPLUS else None


def _longest_links(pattern: Floats, layer: int) -> Iterator[tuple[float, AttentionLink]]:
    """For the best few keys, as some may be sinks. A link's strength is its weight × √distance."""
    count = pattern.shape[1]
    distance = np.subtract.outer(np.arange(count), np.arange(count))
    reach = np.where((distance >= 2) & (distance < 16), np.sqrt(np.abs(distance)), 0)
    scores = pattern.max(0) * reach
    for key in top_indices(scores.max(0), 3):
        query = int(scores[:, key].argmax())
        head = int(pattern[:, query, key].argmax())
        link = AttentionLink(layer, head, query, key, float(pattern[head, query, key]))
        yield float(scores[query, key]), link
