"""Which tokens start and end a text. The configs and the tokenizer may disagree."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..support.checks import is_whole
from ..support.errors import CheckpointError, warn
from .folder import CONFIG, read_json

# What transformers' tokenizer classes take when no file names one: the first that is special here.
_USUAL = {
    "bos_token": ("<bos>", "<s>", "<|endoftext|>"),
    "eos_token": ("<eos>", "</s>", "<|endoftext|>"),
    "unk_token": ("<unk>", "<|endoftext|>"),
}


KNOWS_START = "trained_with_start_token"  # in the config of a model that `train` has made


@dataclass(frozen=True)
class SpecialIds:
    start: int | None
    ends: frozenset[int]
    chat_ends: frozenset[int]  # `ends`, and the tokenizer's eos_token
    expects_start: bool  # whether the start token goes before every text, as by its tokenizer
    knows_start: bool = True  # if not, training never began with it, and it misleads the model


def read_token_names(settings: Mapping[str, Any], specials: Mapping[str, int]) -> dict[str, str]:
    """The special tokens' texts by role, such as {"eos_token": "</s>"}."""
    names = {}
    for key, usual in _USUAL.items():
        found = [name for name in usual if name in specials]
        if found and key not in settings:
            names[key] = found[0]
    for key, value in settings.items():
        name = value.get("content") if isinstance(value, dict) else value
        if key.endswith("_token") and isinstance(name, str):
            names[key] = name
    return names


def read_special_ids(
    folder: Path,
    vocab_size: int,
    defaults: tuple[int | None, int | None],
    names: Mapping[str, str],
    specials: Mapping[str, int],
    put_first: int | None,
) -> SpecialIds:
    """generation_config.json overrides config.json. Ids past the vocabulary count as absent.

    `specials` are the tokenizer's special tokens, and `put_first` the one that it begins a text with.
    """
    config = read_json(folder / CONFIG)
    entries = {**config.get("text_config", {}), **config}
    entries |= read_json(folder / "generation_config.json", optional=True)

    def named(role: str) -> list[int]:
        token = specials.get(names.get(f"{role}_token", ""))
        return [] if token is None or token >= vocab_size else [token]

    def ids(role: str, default: int | None) -> list[int]:
        key, own = f"{role}_token_id", named(role)
        value = entries.get(key, default)
        values = value if isinstance(value, list) else [] if value is None else [value]
        if not all(map(is_whole, values)):
            raise CheckpointError(f"{folder}: {key} must be an id or a list of ids, not {value!r}.")
        known = [token for token in values if 0 <= token < vocab_size]
        if not own or set(known) & set(specials.values()) or (value is None and key in entries):
            return known
        if known and key in entries:
            warn(
                f"The config's {key} is {value}, which is an ordinary piece of text to the tokenizer. "
                f"The tokenizer's own {names[f'{role}_token']}, id {own[0]}, is used instead."
            )
        return own

    ends = ids("eos", defaults[1])
    starts = [put_first] if put_first is not None else ids("bos", defaults[0]) + ends
    chat_ends = frozenset(ends + named("eos"))
    start = next(iter(starts), None)
    knows_start = (
        entries[KNOWS_START] is not False if KNOWS_START in entries else _had_start(folder)
    )
    return SpecialIds(start, frozenset(ends), chat_ends, put_first is not None, knows_start)


def _had_start(folder: Path) -> bool:
    """For a config that does not say: by the record of the run that made it, if there is one."""
    own = folder.resolve()
    run = own.parent if re.fullmatch(r"step-\d+", own.name) else own  # a snapshot has no record
    try:
        recipe = read_json(run / "training.json", optional=True)["recipe"]
        return bool(recipe["start_from"] or recipe.get("bos"))
    except (CheckpointError, KeyError, TypeError):
        return True
