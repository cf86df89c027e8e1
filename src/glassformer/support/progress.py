"""Progress bars, on standard error."""

import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(
    title: str, total: int | None, unit: str, show: bool | None = None, *, scale: bool = False
) -> "tqdm[NoReturn]":
    """By default it shows only where someone is watching: in a terminal or a notebook."""
    from tqdm import tqdm

    if show is None:
        show = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return tqdm(desc=title, total=total, unit=unit, unit_scale=scale, disable=not show, leave=False)
