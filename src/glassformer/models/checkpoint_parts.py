"""What families read from a checkpoint alike: activations, layers, token tables, windows and RoPE."""

import math
from collections.abc import Callable, Mapping, Sequence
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
from .layers import Mlp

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


@dataclass(frozen=True)
class Reader:
    """Takes a family's layers out of a checkpoint, by the names that they have there."""

    config: FamilyConfig
    tensors: Tensors
    has_biases: bool = True

    def norm(self, name: str, width: int | None = None) -> Norm:
        """The earliest BERT checkpoints call a norm's gain and bias gamma and beta."""
        config, tensors = self.config, self.tensors
        parts = ("gamma", "beta") if f"{name}.gamma" in tensors else ("weight", "bias")
        gain = tensors.get(f"{name}.{parts[0]}", width or config.d_model)
        has_bias = self.has_biases and not config.rms_norm
        bias = tensors.get(f"{name}.{parts[1]}", *gain.shape) if has_bias else None
        return Norm(gain, bias, config.epsilon)

    def linear(self, name: str, inputs: int, outputs: int) -> Linear:
        return self.fused(inputs, {name: outputs})

    def fused(self, inputs: int, outputs: Mapping[str, int]) -> Linear:
        """Layers of the same input, each stored [outputs, inputs], as one matrix product."""
        weights = tuple(
            self.tensors.get(f"{name}.weight", n, inputs) for name, n in outputs.items()
        )
        biases = (self.tensors.get(f"{name}.bias", n) for name, n in outputs.items())
        return Linear(FusedTensor(weights), FusedTensor(tuple(biases)) if self.has_biases else None)

    def heads(self, *names: str) -> Linear:
        """Projections of the stream onto all the heads, such as the queries, keys and values."""
        config = self.config
        return self.fused(config.d_model, dict.fromkeys(names, config.n_heads * config.d_head))

    def mlp(self, *ups: str, down: str) -> Mlp:
        """A gated MLP widens twice, by two layers or by one that is twice as wide."""
        config = self.config
        outputs = config.d_mlp * (2 if config.gated else 1) // len(ups)
        up = self.fused(config.d_model, dict.fromkeys(ups, outputs))
        narrowing = self.linear(down, config.d_mlp, config.d_model)
        return Mlp(up, narrowing, config.activation, config.gated)

    def table(self, name: str, rows: int) -> Embedding:
        return Embedding(self.tensors.get(f"{name}.weight", rows, self.config.d_model))

    def token_tables(
        self, name: str, head: str = "lm_head", copies: Sequence[str] = (), width: int | None = None
    ) -> tuple[Embedding, Unembedding]:
        """The embedding, and the unembedding `head`. A tied table is saved under any of its names."""
        config, tensors = self.config, self.tensors
        shape = (config.vocab_size, width or config.d_model)
        names = [name, *copies, *([head] if config.tied else [])]
        name = next((own for own in names if f"{own}.weight" in tensors), name)
        self.skip(copies, *shape)
        tokens = tensors.get(f"{name}.weight", *shape)
        if head != name and (not config.tied or f"{head}.weight" in tensors):
            return Embedding(tokens), Unembedding(tensors.get(f"{head}.weight", *shape))
        return Embedding(tokens), Unembedding(tokens)

    def skip(self, names: Sequence[str], *shape: int) -> None:
        """Some checkpoints hold these, and no pass needs them. Reading them marks them as known."""
        for name in names:
            if f"{name}.weight" in self.tensors:
                self.tensors.get(f"{name}.weight", *shape)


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
