"""Gemma 3 (Gemma Team, 2025), for text.

Beside Gemma 2: queries and keys are normed, as in Qwen3, in place of the cap on their scores. Five
blocks in six have a sliding window, and the sixth turns its queries and keys more slowly.
"""

from dataclasses import dataclass, replace
from typing import cast

from ..core.config import Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Norm, Rotary, Tensors
from . import gemma2, llama
from .gemma2 import START_AND_END_IDS, Block, GemmaConfig, OnePlus, Weights, embed, unembed
from .layers import BeforeNorm, rms_norm
from .llama import mlp
from .qwen3 import NormedAttention, attention
from .reading import read_rotary, read_windows

__all__ = [
    "START_AND_END_IDS",
    "block",
    "embed",
    "forward",
    "read_config",
    "read_weights",
    "unembed",
]


def forward(w: Weights, run: Run) -> Array:
    """The whole pass. Make your changes in the three steps, which the engine also calls itself."""
    x = embed(w, run)  # [pos, d_model]
    for layer, weights in enumerate(w.blocks):
        x = block(x, weights, run.in_block(layer))
    return unembed(x, w, run)  # [pos, vocab]


def block(x: Array, w: Block, run: Run) -> Array:
    """Gemma 2's block, with Qwen3's attention."""
    x = run.tap("resid_pre", x)  # [pos, d_model]
    attn = cast("NormedAttention", w.attn)
    before = BeforeNorm(x, run.ops.rms_norm, w.ln1)
    moved = attention(rms_norm(x, w.ln1, run.at("ln1")), attn, run.at("attn"), before)
    moved = rms_norm(moved, w.ln1_post, run.at("ln1_post"))
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    worked = mlp(rms_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    worked = rms_norm(worked, w.ln2_post, run.at("ln2_post"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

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
    by_kind, period = settings.within("rope_parameters"), settings.size("sliding_window_pattern", 6)
    full = {**by_kind.get("full_attention", {}), **settings.get("rope_scaling", {})}
    local = settings.but(rope_scaling=by_kind.get("sliding_attention"), rope_parameters=None)
    base = settings.number("rope_theta", 1_000_000)
    config = replace(
        config,
        family="gemma3_text",
        score_cap=None,  # transformers reads the setting, and does not use it
        windows=read_windows(settings, [(n + 1) % period > 0 for n in range(config.n_layers)]),
        rotary=read_rotary(
            settings.but(rope_scaling=full, rope_parameters=None), config.d_head, base, None
        ),
    )
    local_base = settings.number("rope_local_base_freq", 10_000)
    return Gemma3Config(
        **vars(config), local_rotary=read_rotary(local, config.d_head, local_base, None)
    )


def read_weights(config: Gemma3Config, tensors: Tensors) -> Weights:
    plain, root = gemma2.read_weights(config, tensors), llama.root_of(tensors)

    def norm(layer: int, name: str) -> Norm:
        stored = tensors.get(f"{root}layers.{layer}.self_attn.{name}.weight", config.d_head)
        return Norm(OnePlus((stored,)), None, config.epsilon)

    def read_block(layer: int, w: Block) -> Block:
        turned = replace(w.attn, rotary=config.local_rotary) if w.attn.rule.window else w.attn
        q_norm, k_norm = norm(layer, "q_norm"), norm(layer, "k_norm")
        return replace(w, attn=NormedAttention(**vars(turned), q_norm=q_norm, k_norm=k_norm))

    return replace(
        plain, blocks=tuple(read_block(layer, w) for layer, w in enumerate(plain.blocks))
    )
