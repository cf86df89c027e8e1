"""The ways to write an edit on the command line."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..core.edits import SELECTORS, Edit
from ..io.writing import protecting
from ..support.errors import InputError
from .inputs import read_file, until_the_end

_INDICES = (*SELECTORS, "layers")
_EXAMPLE = "'scale blocks.9.attn.z head=6,9 pos=2:5 factor=0.5'"


def parse_edits(text: str) -> list[Edit]:
    """From `op tap key=value ...`, from JSON for one edit or a list, or from @FILE with either."""
    if text.startswith("@"):
        text = read_file(text[1:])
    if not text.lstrip().startswith(("{", "[")):
        return [edit for line in text.splitlines() if line.strip() for edit in _parse_words(line)]
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The edit is not valid JSON: {error}.") from None
    return [Edit.from_json(e) for e in (entries if isinstance(entries, list) else [entries])]


def _parse_words(line: str) -> list[Edit]:
    try:
        op, tap, *words = line.split()
        fields = {key: _value(key, value) for key, value in (word.split("=", 1) for word in words)}
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{line!r:.80} is not an edit. Write one like {_EXAMPLE}.") from None
    if op.lower() == "without":
        return [
            Edit.from_json({"op": "without", "name": name, **fields}) for name in tap.split(",")
        ]
    return [Edit.from_json({"op": op.lower(), "tap": tap, **fields})]


def _value(key: str, text: str) -> Any:
    if key in _INDICES and ":" in text:
        start, stop = (int(end) if end else None for end in text.split(":"))
        return slice(start, stop)
    if text.endswith(".npy"):
        path = Path(text).expanduser()
        until_the_end(protecting(path))
        try:
            return np.load(path, allow_pickle=False)
        except (ValueError, EOFError):
            raise InputError(f"{text} is not an array of numbers saved by numpy.save.") from None
    numbers = [(int if key in _INDICES else float)(word) for word in text.split(",")]
    return numbers if len(numbers) > 1 else numbers[0]
