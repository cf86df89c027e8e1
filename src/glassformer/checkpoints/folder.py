"""The names of a model folder's files, and the reading of its JSON ones."""

import json
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from ..core.config import Settings
from ..support.errors import CheckpointError

CONFIG = "config.json"
TOKENIZER_FILES = (
    ("tokenizer.json",),
    ("vocab.json", "merges.txt"),
    ("source.spm", "target.spm", "vocab.json"),
    ("vocab.txt",),
    ("spiece.model",),
    ("tokenizer.model",),
)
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


def read_search_settings(folder: Path) -> Settings:
    """How the checkpoint wants to be searched. Older ones say so in config.json."""
    path = folder / "generation_config.json"
    path = path if path.is_file() else folder / CONFIG
    return Settings(read_json(path), str(path))


def read_tokenizer_settings(folder: Path) -> dict[str, Any]:
    entries = read_json(folder / "special_tokens_map.json", optional=True)
    entries |= read_json(folder / "tokenizer_config.json", optional=True)
    return entries | {"model_type": read_json(folder / CONFIG, optional=True).get("model_type")}


def read_chat_template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    source = settings.get("chat_template")
    if (path := folder / "chat_template.jinja").is_file():
        source = path.read_text(encoding="utf-8-sig", errors="replace")
    elif isinstance(source, list):
        named = {e.get("name"): e.get("template") for e in source if isinstance(e, dict)}
        source = named.get("default")
    return source if isinstance(source, str) else None


def shard_names(path: Path) -> list[str]:
    """The files that an index points to; none for any other file."""
    if not path.name.endswith(".index.json"):
        return []
    weight_map = read_json(path).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise CheckpointError(f"{path} must have a weight_map that names files in its own folder.")
    return sorted(set(names))
