"""The names of a model folder's files, and the reading of its JSON ones."""

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ..core.checks import is_whole
from ..core.config import Settings
from ..core.errors import CheckpointError

CONFIG = "config.json"
TOKENIZER_FILES = (("tokenizer.json",), ("vocab.json", "merges.txt"))
TOKENIZER_EXTRAS = (
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
DESCRIBING_FILES = (CONFIG, "generation_config.json", *chain(*TOKENIZER_FILES), *TOKENIZER_EXTRAS)
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class SpecialIds:
    start: int | None
    ends: frozenset[int]


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.is_file():
        return {}
    try:
        entries = json.loads(path.read_bytes())  # from bytes, it detects a BOM and UTF-16
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} cannot be read as JSON: {error}.") from None
    if not isinstance(entries, dict):
        raise CheckpointError(f"{path} must hold a JSON object.")
    return entries


def read_settings(folder: Path) -> Settings:
    return Settings(read_json(folder / CONFIG), str(folder / CONFIG))


def read_special_ids(
    folder: Path, vocab_size: int, start: int | None, end: int | None
) -> SpecialIds:
    """generation_config.json overrides config.json. Ids past the vocabulary count as absent."""
    entries = read_json(folder / CONFIG)
    entries |= read_json(folder / "generation_config.json", optional=True)

    def ids(key: str, default: int | None) -> list[int]:
        value = entries.get(key, default)
        values = value if isinstance(value, list) else [] if value is None else [value]
        if not all(map(is_whole, values)):
            raise CheckpointError(f"{folder}: {key} must be an id or a list of ids, not {value!r}.")
        return [token for token in values if 0 <= token < vocab_size]

    ends = ids("eos_token_id", end)
    return SpecialIds(next(iter(ids("bos_token_id", start) + ends), None), frozenset(ends))


def read_chat_template(folder: Path) -> tuple[str, dict[str, str]] | None:
    """The template's source, and the special tokens that it may name, such as eos_token."""
    entries = read_json(folder / "special_tokens_map.json", optional=True)
    entries |= read_json(folder / "tokenizer_config.json", optional=True)
    source = entries.get("chat_template")
    if (path := folder / "chat_template.jinja").is_file():
        source = path.read_text(encoding="utf-8-sig", errors="replace")
    elif isinstance(source, list):
        named = {e.get("name"): e.get("template") for e in source if isinstance(e, dict)}
        source = named.get("default")
    values = {key: v.get("content") if isinstance(v, dict) else v for key, v in entries.items()}
    names = {key: v for key, v in values.items() if key.endswith("_token") and isinstance(v, str)}
    return (source, names) if isinstance(source, str) else None


def shard_names(path: Path) -> list[str]:
    """The files that an index points to; none for any other file."""
    if not path.name.endswith(".index.json"):
        return []
    weight_map = read_json(path).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise CheckpointError(f"{path} must have a weight_map that names files in its own folder.")
    return sorted(set(names))
