"""Plain output: results to standard output, and everything else to standard error."""

import json
import sys
from types import SimpleNamespace
from typing import TextIO, cast

from ..display.text import sanitized


def write(text: str) -> None:
    """Exactly this text in a file or pipe; on a terminal, with control characters spelled out."""
    sys.stdout.write(sanitized(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def standard_output() -> TextIO:
    """As a stream for a writer. On a terminal, it spells out control characters."""
    return cast("TextIO", SimpleNamespace(write=write)) if sys.stdout.isatty() else sys.stdout


def write_json(value: object) -> None:
    """One line, in ASCII, so that no reader can mistake its encoding."""
    write(json.dumps(value, allow_nan=False) + "\n")


def note(message: str) -> None:
    print(sanitized(message), file=sys.stderr, flush=True)
