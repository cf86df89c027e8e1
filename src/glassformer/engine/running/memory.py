"""Refuses, before any work, to hold more of a model's values than there is memory for."""

import math
from collections import Counter
from collections.abc import Sequence

from ...core.config import Config
from ...core.taps import Tap
from ...display.text import quantity
from ...support import machine
from ...support.errors import InputError
from . import batching

_COPIES_FOR_A_FUNCTION = 7  # an Apply sees a tap whole: the steps before it, its part, its result
_COPIES_TO_JOIN = 2  # of one tap: its chunks, and the steps that made the last
_COPIES_IN_A_BLOCK = 6  # of a pass's rows, in the values that a block holds at once
_FRAGMENTATION = 1.1  # freed arrays that the allocator has not yet given back
_ALWAYS_FITS = 50_000_000  # bytes

QUADRATIC = "Scores and patterns grow with the square of the length."


def tap_bytes(config: Config, taps: Sequence[Tap], lengths: Sequence[int]) -> int:
    """Of these taps' values, for prompts of these lengths."""
    counts = Counter(lengths).items()
    return sum(4 * n * math.prod(tap.shape(config, length)) for tap in taps for length, n in counts)


def bytes_needed(
    config: Config,
    recorded: Sequence[Tap],
    lengths: Sequence[int],
    applied: Sequence[Tap] = (),
    share: float = 1.0,
) -> int:
    """Peak memory for a pass with these taps. `share` is the fraction of positions that is recorded."""
    longest = [max(lengths, default=0)]
    joining = max((tap_bytes(config, [tap], longest) for tap in recorded), default=0)
    applying = max((tap_bytes(config, [tap], longest) for tap in applied), default=0)
    kept = share * (tap_bytes(config, recorded, lengths) + _COPIES_TO_JOIN * joining)
    rows = min(sum(lengths), batching.ROWS_PER_PASS)
    working = 4 * rows * _COPIES_IN_A_BLOCK * (2 * config.d_model + config.d_mlp)
    return round(_FRAGMENTATION * (kept + working)) + _COPIES_FOR_A_FUNCTION * applying


def check_fits(
    config: Config,
    recorded: Sequence[Tap],
    lengths: Sequence[int],
    applied: Sequence[Tap] = (),
    share: float = 1.0,
) -> None:
    if not recorded and not applied:
        return
    advice = "Select less, as with taps=['blocks.*.resid_pre'] or taps=['blocks.5.*'], or use"
    refuse_beyond_memory(
        bytes_needed(config, recorded, lengths, applied, share),
        f"This {'trace' if recorded else 'Apply'}",
        f"{advice if recorded else 'Use'} fewer tokens. {QUADRATIC}",
    )


def refuse_beyond_memory(needed: float, job: str, advice: str, free: float | None = None) -> None:
    """`free` is for a device that has memory of its own."""
    if free is None:
        free = machine.available_memory() if needed > _ALWAYS_FITS else math.inf
    if needed > 0.9 * free:
        raise InputError(
            f"{job} would take {quantity(needed, 'B')}, and {quantity(free, 'B')} of memory is free. "
            f"{advice}"
        )
