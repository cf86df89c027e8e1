"""Gemma 3 (Gemma Team, 2025), for text.

Unlike Gemma 2, it normalizes queries and keys, as Qwen3 does, in place of capping scores. Five
blocks in six have a sliding window, and the sixth has full attention with a larger RoPE base.
"""

from dataclasses import dataclass, replace

from ..core.config import Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Norm, Rotary, Tensors
from . import gemma2, llama, qwen3
from .checkpoint_parts import read_rotary, read_windows
from .gemma2 import Block, GemmaConfig, OnePlus, Weights
from .qwen3 import NormedAttention

embed = gemma2.embed
unembed = gemma2.unembed


def block(x: Array, w: Block, run: Run) -> Array:
    """Gemma 2's block, with Qwen3's attention."""
    return gemma2.block(x, w, run, qwen3.attention)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = gemma2.START_AND_END_IDS
_DEFAULTS = {
    "vocab_size": 262_208,
    "max_position_embeddings": 131_072,
    "final_logit_softcapping": 0,
}


@dataclass(frozen=True, kw_only=True)
class Gemma3Config(GemmaConfig):
    local_rotary: Rotary  # in the blocks that have a window


def read_config(settings: Settings) -> Gemma3Config:
    settings = settings.over(_DEFAULTS)
    config = gemma2.read_config(settings.but(rope_parameters=None, rope_scaling=None))
    period = settings.size("sliding_window_pattern", 6)
    by_kind = settings.within("rope_parameters")
    full_scaling = {**by_kind.get("full_attention", {}), **settings.get("rope_scaling", {})}
    full = settings.but(rope_scaling=full_scaling, rope_parameters=None)
    local = settings.but(rope_scaling=by_kind.get("sliding_attention"), rope_parameters=None)
    config = replace(
        config,
        family="gemma3_text",
        score_cap=None,  # transformers reads the setting, and does not use it
        windows=read_windows(settings, [(n + 1) % period > 0 for n in range(config.n_layers)]),
        rotary=read_rotary(full, config.d_head, settings.number("rope_theta", 1_000_000), None),
    )
    local_base = settings.number("rope_local_base_freq", 10_000)
    local_rotary = read_rotary(local, config.d_head, local_base, None)
    return Gemma3Config(**vars(config), local_rotary=local_rotary)


def read_weights(config: Gemma3Config, tensors: Tensors) -> Weights:
    plain, root = gemma2.read_weights(config, tensors), llama.root_of(tensors)

    def norm(layer: int, name: str) -> Norm:
        stored = tensors.get(f"{root}layers.{layer}.self_attn.{name}.weight", config.d_head)
        return Norm(OnePlus((stored,)), None, config.epsilon)

    def read_block(layer: int, w: Block) -> Block:
        attn = replace(w.attn, rotary=config.local_rotary) if w.attn.rule.window else w.attn
        q_norm, k_norm = norm(layer, "q_norm"), norm(layer, "k_norm")
        return replace(w, attn=NormedAttention(**vars(attn), q_norm=q_norm, k_norm=k_norm))

    blocks = tuple(read_block(layer, w) for layer, w in enumerate(plain.blocks))
    return replace(plain, blocks=blocks)
