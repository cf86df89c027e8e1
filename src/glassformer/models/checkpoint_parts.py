"""What families read from a checkpoint alike: activations, layers, token tables, windows and RoPE."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.config import Config, Settings
from ..core.ops import Activation
from ..core.weights import (
    Embedding,
    Floats,
    FusedTensor,
    Linear,
    Norm,
    Rotary,
    Tensors,
    Unembedding,
)

# By the names that transformers gives them.
ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclass(frozen=True, kw_only=True)
class FamilyConfig(Config):
    """With the settings that every family's reader needs."""

    activation: Activation
    epsilon: float  # of the norms
    tied: bool  # whether the unembedding is the token embedding


def read_norm(config: FamilyConfig, tensors: Tensors, name: str, has_bias: bool = True) -> Norm:
    """A layer norm. The earliest BERT checkpoints call its gain and bias gamma and beta."""
    parts = ("gamma", "beta") if f"{name}.gamma" in tensors else ("weight", "bias")
    gain = tensors.get(f"{name}.{parts[0]}", config.d_model)
    bias = tensors.get(f"{name}.{parts[1]}", config.d_model) if has_bias else None
    return Norm(gain, bias, config.epsilon)


def read_linear(
    tensors: Tensors, names: Sequence[str], inputs: int, outputs: int, has_bias: bool = True
) -> Linear:
    """Layers of the same input, stored as torch stores them. They are fused into one product."""
    weights = tuple(tensors.get(f"{name}.weight", outputs, inputs) for name in names)
    biases = (tensors.get(f"{name}.bias", outputs) for name in names)
    return Linear(FusedTensor(weights), FusedTensor(tuple(biases)) if has_bias else None)


def read_tables(
    config: FamilyConfig,
    tensors: Tensors,
    embed_name: str,
    head: str = "lm_head.weight",
    copies: Sequence[str] = (),
    width: int | None = None,
) -> tuple[Embedding, Unembedding]:
    """The embedding, and the unembedding named `head`. A tied table is saved under any of its names."""
    shape = (config.vocab_size, width or config.d_model)
    names = [embed_name, *copies, *([head] if config.tied else [])]
    embed_name = next((name for name in names if name in tensors), embed_name)
    skip_copies(tensors, copies, *shape)
    tokens = tensors.get(embed_name, *shape)
    if head != embed_name and (not config.tied or head in tensors):
        return Embedding(tokens), Unembedding(tensors.get(head, *shape))
    return Embedding(tokens), Unembedding(tokens)


def skip_copies(tensors: Tensors, names: Sequence[str], *shape: int) -> None:
    """Some checkpoints hold these, and no pass needs them. Reading them marks them as known."""
    for name in names:
        if name in tensors:
            tensors.get(name, *shape)


def read_windows(settings: Settings, slides: Sequence[bool]) -> tuple[int | None, ...]:
    """Each block's sliding window. `slides` says which have one, unless layer_types does."""
    settings = settings.over({"sliding_window": 4096})
    window = settings.size("sliding_window", 1) if settings.get("sliding_window") else None
    windows = {"full_attention": None, "sliding_attention": window}
    kinds = settings.get("layer_types")
    if kinds is None:
        return tuple(window if is_sliding else None for is_sliding in slides)
    if not isinstance(kinds, list) or len(kinds) != len(slides):
        raise settings.error(
            f"layer_types must have an entry for each of the {len(slides)} blocks."
        )
    return tuple(
        settings.but(layer_types=kind).choice("layer_types", None, windows) for kind in kinds
    )


def read_rotary(settings: Settings, d_head: int, base: float, share: float | None) -> Rotary:
    """`share` is the rotated fraction of a head, or None for all. Rope settings override it."""
    rope = settings.within("rope_scaling" if settings.get("rope_scaling") else "rope_parameters")
    base = rope.number("rope_theta", base)
    default = settings.number("partial_rotary_factor", 1) if share is None else share
    turned = rope.number("partial_rotary_factor", default)
    width = int(d_head * turned)
    if width % 2 or not 0 < width <= d_head or (share is None and width != d_head) or not base:
        raise settings.error(
            f"rotary positions over {width} of a head's {d_head} numbers, with a base of {base:g}, "
            "are not supported."
        )
    scale = rope.choice("rope_type", rope.get("type", "default"), _SCALINGS)
    # Rounded to float32 at each step, as they were in training.
    powers = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
    frequencies = np.reciprocal((base ** powers.astype(np.float64)).astype(np.float32))
    context = settings.get("max_position_embeddings")
    rope = rope.over({"original_max_position_embeddings": context}).but(rope_theta=base)
    if scale is _yarn and rope.get("factor") is None:
        rope = rope.but(factor=context / rope.number("original_max_position_embeddings", None, 1))
    length = _yarn_length(rope) if scale is _yarn else 1.0
    return Rotary(tuple(scale(frequencies, rope).tolist()), length)


def _linear(frequencies: Floats, rope: Settings) -> Floats:
    return frequencies / np.float32(rope.number("factor", None, 1e-6))


def _llama3(frequencies: Floats, rope: Settings) -> Floats:
    """Llama 3 scales low frequencies down, keeps high ones, and interpolates between them."""
    low, high = (rope.number(f"{end}_freq_factor", None) for end in ("low", "high"))
    turns = rope.number("original_max_position_embeddings", None) * frequencies / (2 * math.pi)
    kept = np.clip((turns - low) / max(high - low, 1e-6), 0, 1)
    return np.asarray((1 - kept) * _linear(frequencies, rope) + kept * frequencies, np.float32)


def _yarn(frequencies: Floats, rope: Settings) -> Floats:
    """YaRN (Peng et al., 2023) interpolates likewise, along a ramp over the pair index."""
    pairs, context = len(frequencies), rope.number("original_max_position_embeddings", None, 1)

    base = rope.number("rope_theta", None)

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(context / (2 * math.pi * turns)) / math.log(base)

    first = pair_that_makes(rope.number("beta_fast", 0) or 32)
    last = pair_that_makes(rope.number("beta_slow", 0) or 1)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 1e-3), 0, 1)
    return np.asarray(slowed * _linear(frequencies, rope) + (1 - slowed) * frequencies, np.float32)


def _yarn_length(rope: Settings) -> float:
    """YaRN's attention factor, which scales queries and keys to sharpen attention."""

    def length(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(1, rope.number("factor", None)))

    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    default = length(above) / length(below) if above and below else length(1)
    return rope.number("attention_factor", default)


_SCALINGS: dict[str, Callable[[Floats, Settings], Floats]] = {
    "default": lambda frequencies, _: frequencies,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
}
