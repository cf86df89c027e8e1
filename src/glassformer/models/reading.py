"""What families read from a checkpoint alike: activations, token tables and RoPE's settings."""

import math
from collections.abc import Callable

import numpy as np

from ..core.config import Config, Settings
from ..core.ops import Activation
from ..core.weights import Embedding, Floats, Rotary, Tensors, Unembedding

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


def read_tables(
    config: Config, tensors: Tensors, tied: bool, embed_name: str, unembed_name: str
) -> tuple[Embedding, Unembedding]:
    """Tied weights are saved once, under either name."""
    shape = (config.vocab_size, config.d_model)
    if tied and unembed_name in tensors and embed_name not in tensors:
        embed_name = unembed_name
    tokens = tensors.get(embed_name, *shape)
    if unembed_name != embed_name and (not tied or unembed_name in tensors):
        return Embedding(tokens), Unembedding(tensors.get(unembed_name, *shape))
    return Embedding(tokens), Unembedding(tokens)


def read_rotary(settings: Settings, d_head: int, base: float, share: float | None) -> Rotary:
    """`base` and `share` hold unless the rope settings have their own. With no `share`, all turns."""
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
    return Rotary(tuple(scale(frequencies, rope).tolist()))


def _linear(frequencies: Floats, rope: Settings) -> Floats:
    return frequencies / np.float32(rope.number("factor", None, 1e-6))


def _llama3(frequencies: Floats, rope: Settings) -> Floats:
    """Slow pairs are slowed further, fast ones are kept, and those between are blended."""
    low, high = (rope.number(f"{end}_freq_factor", None) for end in ("low", "high"))
    turns = rope.number("original_max_position_embeddings", None) * frequencies / (2 * math.pi)
    kept = np.clip((turns - low) / max(high - low, 1e-6), 0, 1)
    return np.asarray((1 - kept) * _linear(frequencies, rope) + kept * frequencies, np.float32)


_SCALINGS: dict[str, Callable[[Floats, Settings], Floats]] = {
    "default": lambda frequencies, _: frequencies,
    "linear": _linear,
    "llama3": _llama3,
}
