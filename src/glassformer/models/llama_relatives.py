"""Mistral and Qwen2, whose forward pass and weights' names are Llama's. Their configs differ."""

from dataclasses import replace

from ..core.config import Settings
from . import llama
from .llama import LlamaConfig
from .reading import read_windows

_MISTRAL = {
    "intermediate_size": 14_336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
}
_QWEN2 = {
    "vocab_size": 151_936,
    "intermediate_size": 22_016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32_768,
}


def read_mistral(settings: Settings) -> LlamaConfig:
    """Mistral (Jiang et al., 2023) may have a sliding window, in every block."""
    config = llama.read_config(settings.over(_MISTRAL))
    windows = read_windows(settings, [True] * config.n_layers)
    no_biases = replace(config, attention_bias=False, output_bias=False, mlp_bias=False)
    return replace(no_biases, family="mistral", windows=windows)


def read_qwen2(settings: Settings) -> LlamaConfig:
    """Qwen2 (Yang et al., 2024) has biases on its queries, keys and values, and no others."""
    config = llama.read_config(settings.over(_QWEN2))
    biased = replace(config, attention_bias=True, output_bias=False, mlp_bias=False)
    return replace(biased, family="qwen2", windows=read_qwen_windows(settings, config.n_layers))


def read_qwen_windows(settings: Settings, n_layers: int) -> tuple[int | None, ...]:
    """If it has a window at all, the blocks from max_window_layers on use it."""
    if not settings.flag("use_sliding_window", False):
        return (None,)
    first = settings.number("max_window_layers", 28)
    return read_windows(settings, [layer >= first for layer in range(n_layers)])
