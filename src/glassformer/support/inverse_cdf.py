"""Inverse transform sampling: the entry of a distribution that a uniform number falls on.

The text that a seed gives depends on every rounding here, and native/inverse_cdf.cpp repeats them.
"""

import numpy as np
from numpy.typing import NDArray

_BLOCK = 256


def inverse_cdf(probs: NDArray[np.float32], level: float) -> int:
    """The first index at which the running sum passes that share of the total, from 0 up to 1."""
    # Find a block of tokens first: one running sum over the whole vocabulary is slow.
    block, level = _locate(np.add.reduceat(probs, np.arange(0, len(probs), _BLOCK)), level)
    start = block * _BLOCK
    return start + _locate(probs[start : start + _BLOCK], level)[0]


def _locate(weights: NDArray[np.float32], level: float) -> tuple[int, float]:
    """The entry that a point in [0, 1) falls on, never a zero one, and where within it."""
    ends = weights.cumsum(dtype=np.float64)
    point = min(level, 1 - 1e-12) * ends[-1]
    index = int(ends.searchsorted(point, side="right"))
    start = ends[index - 1] if index else 0.0
    return index, float((point - start) / (ends[index] - start))
