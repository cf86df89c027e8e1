"""A model's shape, and the checked reading of the file that states it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

from ..support import checks
from ..support.errors import CheckpointError, InputError

T = TypeVar("T")

Kind = Literal["decoder-only", "encoder-decoder", "masked"]

# What a model can be run or trained without.
INGREDIENTS = ("positions", "scaling", "mask", "norm", "activation", "mlp", "residual")
VARIANT = "glassformer_variant"  # the model_type of a model that was trained so


@dataclass(frozen=True, kw_only=True)
class Config:
    """A model's sizes, and a summary for its users of how it differs from GPT-2."""

    kind: ClassVar[Kind] = "decoder-only"
    family: str
    n_layers: int
    n_heads: int
    d_model: int
    d_head: int
    d_mlp: int
    vocab_size: int  # rows of the unembedding, which may be padded past the tokenizer's last id
    context: int  # the most tokens in one sequence
    n_kv_heads: int = 0  # groups of heads that share a key and a value; by default, n_heads
    d_rotary: int = 0  # the dimensions of a head that RoPE rotates; 0 with position embeddings
    rms_norm: bool = False  # norms do not centre, and have no bias
    gated: bool = False  # the MLP is a gated linear unit, such as SwiGLU
    parallel: bool = False  # attention and the MLP read the same input
    without: tuple[str, ...] = field(default=(), repr=False)  # ingredients that it never had

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_kv_heads", self.n_kv_heads or self.n_heads)


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderConfig(Config):
    """`n_layers` counts the decoder's blocks. `context` holds for the source and for the target."""

    kind = "encoder-decoder"
    n_encoder_layers: int


@dataclass(frozen=True, kw_only=True)
class MaskedConfig(Config):
    """A model that reads in both directions, and predicts a masked token instead of the next."""

    kind = "masked"


def variant_entries(family: str, without: Sequence[str]) -> dict[str, Any]:
    """What to add to a config.json, for a model that lacks ingredients.

    transformers would compute it with them. Its Auto classes refuse this model_type, and its others
    this attn_implementation.
    """
    entries = {"model_type": VARIANT, "variant_of": family, "without": list(without)}
    return entries | {"attn_implementation": "needs_glassformer"} if without else {}


def cache_bytes_per_token(config: Config) -> int:
    return 2 * 4 * config.n_layers * config.n_kv_heads * config.d_head


class Settings:
    """The entries of a config.json. One that is absent or null takes the default."""

    def __init__(self, entries: Mapping[str, Any], source: str = "config.json") -> None:
        self._entries, self._source = entries, source

    def get(self, key: str, default: Any = None) -> Any:
        value = self._entries.get(key)
        return default if value is None else value

    def size(self, key: str, default: int | None, high: int = 2**24) -> int:
        return self._checked(checks.whole, key, default, 1, high)

    def number(self, key: str, default: float | None, low: float = 0) -> float:
        return self._checked(checks.number, key, default, low)

    def _checked(self, check: Callable[..., T], key: str, default: object, *limits: float) -> T:
        try:
            return check(key, self.get(key, default), *limits)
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

    def within(self, key: str) -> "Settings":
        entries = self.get(key, {})
        if not isinstance(entries, Mapping):
            raise self.error(f"{key} must be an object, not {entries!r}.")
        return Settings(entries, f"{self._source}, in {key}")

    def entries(self) -> dict[str, Any]:
        return dict(self._entries)

    def over(self, defaults: Mapping[str, Any]) -> "Settings":
        """These settings with defaults for the absent entries. A null entry stays null."""
        return Settings({**defaults, **self._entries}, self._source)

    def but(self, **changes: Any) -> "Settings":
        return Settings({**self._entries, **changes}, self._source)

    def head_width(self, d_model: int, n_heads: int) -> int:
        if d_model % n_heads:
            raise self.error(f"a width of {d_model} does not divide into {n_heads} heads.")
        return d_model // n_heads

    def refuse(self, *keys: str) -> None:
        """For settings that change the maths in a way that Glassformer does not implement."""
        for key in keys:
            if self.get(key):
                raise self.error(f"{key} is set, and Glassformer does not support it.")

    def error(self, problem: str) -> CheckpointError:
        return CheckpointError(f"{self._source}: {problem}")
