"""Each token's log-probability, without ever holding all the logits."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.cache import Cache
from ..core.probe import Probe
from ..core.run import Segment
from ..core.weights import Floats
from .network import ROWS_PER_PASS, Network, grouped


def score(network: Network, texts: Sequence[tuple[list[int], Probe | None]]) -> Iterator[Floats]:
    for group in grouped(texts, lambda text: len(text[0]), ROWS_PER_PASS):
        segments, targets = [], []
        for ids, probe in group:
            # Nothing follows the last token, so it is read only for the sake of an edit's function.
            read = ids if len(ids) == 1 or (probe and probe.is_observed) else ids[:-1]
            segments.append(Segment(read, 0, Cache(len(read), transient=True), probe))
            targets += [*ids[1:], 0][: len(read)]
        x, tails = network.residuals(segments, [len(segment.ids) for segment in segments])
        logprobs = np.empty(len(targets), np.float32)
        for rows, logits in network.logit_blocks(x, tails):
            chosen = logits[np.arange(len(logits)), targets[rows]]
            logprobs[rows] = network.ops.numpy(chosen - network.ops.log_sum_exp(logits)[:, 0])
        start = 0
        for (ids, _), segment in zip(group, segments, strict=True):
            yield logprobs[start : start + len(ids) - 1].copy()
            start += len(segment.ids)
