"""Finding the largest of many numbers."""

import numpy as np
from numpy.typing import NDArray

_FEW = 32


def top_indices(values: NDArray[np.float32], count: int) -> list[int]:
    """Where the largest values are, largest first, and the lower index first among equals."""
    if count == 0:
        return []
    count = min(count, len(values))
    peaks = values
    if count <= _FEW and len(values) >= 64 * _FEW:  # the peaks of a few groups give a bound sooner
        peaks = values[: len(values) // 256 * 256].reshape(-1, 256).max(0)
    contenders = np.flatnonzero(values >= np.partition(peaks, -count)[-count])
    return [int(i) for i in contenders[np.argsort(-values[contenders], kind="stable")[:count]]]
