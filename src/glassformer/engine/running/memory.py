"""Refuses, before any work, to hold more of a model's values than there is memory for."""

import math
from collections import Counter
from collections.abc import Sequence

from ...core.config import Config
from ...core.taps import Tap
from ...support import machine
from ...support.errors import InputError
from ...text.display import quantity

_COPIES_FOR_A_FUNCTION = 7  # an Apply sees a tap whole: the steps before it, its part, its result
_ALWAYS_FITS = 50_000_000  # bytes


def bytes_needed(
    config: Config,
    recorded: Sequence[Tap],
    lengths: Sequence[int],
    applied: Sequence[Tap] = (),
    share: float = 1.0,
) -> int:
    """Peak memory for these taps. `share` is the fraction of positions that is recorded."""

    def size(tap: Tap, length: int) -> int:
        return 4 * math.prod(tap.shape(config, length))

    counts = Counter(lengths).items()
    longest = max(lengths, default=0)
    kept = sum(count * size(tap, length) for tap in recorded for length, count in counts)
    joining = max((size(tap, longest) for tap in recorded), default=0)  # one tap's chunks
    applying = max((size(tap, longest) for tap in applied), default=0)
    return round(share * (kept + joining)) + _COPIES_FOR_A_FUNCTION * applying


def check_fits(
    config: Config,
    recorded: Sequence[Tap],
    lengths: Sequence[int],
    applied: Sequence[Tap] = (),
    share: float = 1.0,
) -> None:
    needed = bytes_needed(config, recorded, lengths, applied, share)
    if needed > _ALWAYS_FITS and needed > 0.9 * (free := machine.available_memory()):
        advice = "Select less, as with taps=['blocks.*.resid_pre'] or taps=['blocks.5.*'], or use"
        raise InputError(
            f"This {'trace' if recorded else 'Apply'} would take {quantity(needed, 'B')}, and "
            f"{quantity(free, 'B')} of memory is free. {advice if recorded else 'Use'} fewer tokens. "
            "Scores and patterns grow with the square of the length."
        )
