"""A model's shape, and the checked reading of the file that states it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from . import checks
from .errors import CheckpointError, InputError

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The sizes that every family has."""

    family: str
    n_layers: int
    n_heads: int
    d_model: int
    d_head: int
    d_mlp: int
    vocab_size: int  # rows of the output head, which may be padded past the tokenizer's last id
    context: int  # the most tokens in one sequence


class Settings:
    """The entries of a config.json. One that is absent or null takes the default."""

    def __init__(self, entries: Mapping[str, Any], source: str = "config.json") -> None:
        self._entries, self._source = entries, source

    def get(self, key: str, default: Any = None) -> Any:
        value = self._entries.get(key)
        return default if value is None else value

    def size(self, key: str, default: int, high: int = 2**24) -> int:
        try:
            return checks.whole(key, self.get(key, default), 1, high)
        except InputError as error:
            raise self.error(str(error)) from None

    def number(self, key: str, default: float) -> float:
        try:
            return checks.number(key, self.get(key, default), 0)
        except InputError as error:
            raise self.error(str(error)) from None

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key, default)
        if value not in (True, False):
            raise self.error(f"{key} must be true or false, not {value!r}.")
        return bool(value)

    def choice(self, key: str, default: str | None, options: Mapping[str, T]) -> T:
        value = self.get(key, default)
        if not isinstance(value, str) or value not in options:
            supported = checks.listing(list(options), "and")
            raise self.error(f"{key} {value!r} is not supported. Glassformer has {supported}.")
        return options[value]

    def refuse(self, *keys: str) -> None:
        """For settings that change the maths in a way that Glassformer does not implement."""
        for key in keys:
            if self.get(key):
                raise self.error(f"{key} is set, and Glassformer does not support it.")

    def error(self, problem: str) -> CheckpointError:
        return CheckpointError(f"{self._source}: {problem}")
