"""The name, axes and meaning of every value inside the model."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from .checks import listing
from .config import Config
from .errors import InputError, MissingNameError


@dataclass(frozen=True)
class Tap:
    name: str
    axes: tuple[str, ...]
    meaning: str
    layer: int | None = None  # the block that it is in

    @property
    def position_axis(self) -> int:
        return 1 if "query" in self.axes else 0

    def shape(self, config: Config, positions: int) -> tuple[int, ...]:
        heads = config.n_kv_heads if self.name.endswith(CACHED) else config.n_heads
        sizes = {"1": 1, "head": heads, "vocab": config.vocab_size}
        sizes |= dict.fromkeys(("pos", "query", "key"), positions)
        return tuple(sizes[axis] if axis in sizes else getattr(config, axis) for axis in self.axes)


CACHED = (".k", ".v", ".rot_k")  # their heads are the groups that share a key and a value

_STREAM = ("pos", "d_model")
_HEADS = ("pos", "head", "d_head")
_PAIRS = ("head", "query", "key")


def _norm(name: str) -> tuple[Tap, ...]:
    return (
        Tap(f"{name}.mean", ("pos", "1"), "The mean of the norm's input"),
        Tap(
            f"{name}.scale",
            ("pos", "1"),
            "The standard deviation, or root mean square, that it is divided by",
        ),
        Tap(f"{name}.normalized", _STREAM, "The input centred and divided, before gain and bias"),
        Tap(f"{name}.out", _STREAM, "The norm's output"),
    )


INPUT = (
    Tap("embed", _STREAM, "Each token's embedding"),
    Tap("pos_embed", _STREAM, "Each position's embedding"),
)
BLOCK = (
    Tap("resid_pre", _STREAM, "The residual stream entering the block"),
    *_norm("ln1"),
    Tap("attn.q", _HEADS, "Queries"),
    Tap("attn.k", _HEADS, "Keys"),
    Tap("attn.v", _HEADS, "Values"),
    Tap("attn.rot_q", _HEADS, "Queries, turned by their positions"),
    Tap("attn.rot_k", _HEADS, "Keys, turned by their positions"),
    Tap("attn.scores", _PAIRS, "Query times key, scaled and masked"),
    Tap("attn.pattern", _PAIRS, "Attention weights: the softmax of the scores"),
    Tap("attn.z", _HEADS, "Each head's mixture of values"),
    Tap("attn.result", ("pos", "head", "d_model"), "Each head's write to the residual stream"),
    Tap("attn_out", _STREAM, "All heads' writes, plus the bias"),
    Tap("resid_mid", _STREAM, "The residual stream after attention"),
    *_norm("ln2"),
    Tap("mlp.pre", ("pos", "d_mlp"), "The neurons before the activation function"),
    Tap("mlp.pre_linear", ("pos", "d_mlp"), "What a gated layer multiplies the activations by"),
    Tap("mlp.post", ("pos", "d_mlp"), "The neurons' outputs"),
    Tap("mlp_out", _STREAM, "The feed-forward layer's write to the residual stream"),
    Tap("resid_post", _STREAM, "The residual stream leaving the block"),
)
OUTPUT = (*_norm("ln_final"), Tap("logits", ("pos", "vocab"), "A score for every next token"))


@lru_cache(maxsize=16)
def all_taps(config: Config) -> Mapping[str, Tap]:
    """Every tap of a model, in the order of the forward pass."""
    blocks = (
        replace(tap, name=f"blocks.{layer}.{tap.name}", layer=layer)
        for layer in range(config.n_layers)
        for tap in BLOCK
    )
    return {tap.name: tap for tap in (*INPUT, *blocks, *OUTPUT) if not _lack(config, tap.name)}


def _lack(config: Config, name: str) -> str | None:
    """Why this model has no such tap, if others do."""
    match name.rpartition(".")[2]:
        case "pos_embed" if config.d_rotary:
            return "turns queries and keys instead of embedding positions: see attn.rot_q"
        case "rot_q" | "rot_k" if not config.d_rotary:
            return "embeds positions instead of turning queries and keys: see pos_embed"
        case "mean" if config.rms_norm:
            return "has RMS norms, which subtract no mean"
        case "resid_mid" if config.parallel:
            return "runs attention and the MLP side by side, with no stream between them"
        case "pre_linear" if not config.gated:
            return "has no gate in its MLP"
    return None


def canonical(name: object) -> str:
    """A name in Glassformer's spelling, given that or TransformerLens's."""
    if not isinstance(name, str):
        raise InputError(f"A tap's name is a string such as 'blocks.0.attn.z', not {name!r}.")
    return name.replace("hook_", "").replace("attn.attn_scores", "attn.scores")


def matching(config: Config, patterns: str | Iterable[str]) -> list[Tap]:
    """The taps that names or `*` patterns select. `attn.result` is large, so it must be named."""
    taps = all_taps(config)
    found: dict[str, Tap] = {}
    is_one = isinstance(patterns, str) or not isinstance(patterns, Iterable)
    for pattern in map(canonical, [patterns] if is_one else patterns):
        names = [pattern] if pattern in taps else [n for n in taps if _matches(n, pattern)]
        if not names:
            raise MissingNameError(f"No tap matches {pattern!r}. {_advice(config, pattern)}")
        found |= {name: taps[name] for name in names}
    return list(found.values())


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and (
        pattern.endswith("result") or not name.endswith("result")
    )


def _advice(config: Config, pattern: str) -> str:
    if lack := _lack(config, pattern):
        return f"This model {lack}."
    block = re.match(r"blocks\.(-?\d{1,9}|\*)\.", pattern)
    if block and block[1] != "*" and not 0 <= int(block[1]) < config.n_layers:
        return f"This model's blocks are numbered from 0 to {config.n_layers - 1}."
    prefix = block[0] if block else "blocks.*."
    names = [tap.name for tap in (*INPUT, *OUTPUT)] + [prefix + tap.name for tap in BLOCK]
    word = pattern.rpartition(".")[2]
    near = [name for name in names if word in name.split(".")]
    near = near[:4] or difflib.get_close_matches(pattern[:100], names, n=3, cutoff=0.5)
    if near:
        return f"Did you mean {listing([repr(name) for name in near])}?"
    return "Names look like 'embed', 'blocks.0.attn.pattern' and 'logits'; model.taps lists them."
