"""Qwen3 (Yang et al., 2025). It is Llama, but for a norm on each head's query and key.

However large those grow in training, the scores then stay within bounds.
"""

from dataclasses import dataclass, replace

from ..core.config import Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Norm, Tensors
from . import llama
from .checkpoint_parts import Reader
from .layers import Attention, BeforeNorm, attend, merge_heads, project_heads, rms_norm, rotate
from .llama import LlamaConfig, Weights, mlp, read_qwen_windows


@dataclass(frozen=True, kw_only=True)
class NormedAttention(Attention):
    q_norm: Norm  # over d_head, and the same for every head
    k_norm: Norm


@dataclass(frozen=True)
class Block(llama.Block):
    attn: NormedAttention


embed, unembed = llama.embed, llama.unembed


def block(x: Array, w: Block, run: Run) -> Array:
    x = run.tap("resid_pre", x)  # [pos, d_model]
    before = BeforeNorm(x, run.ops.rms_norm, w.ln1)
    moved = attention(rms_norm(x, w.ln1, run.at("ln1")), w.attn, run.at("attn"), before)
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    worked = mlp(rms_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


def attention(x: Array, w: NormedAttention, run: Run, before: BeforeNorm) -> Array:
    """Queries and keys are normalized before RoPE (QK-norm)."""
    qkv = project_heads(x, w, run, before).reshape(len(x), w.n_heads + 2 * w.n_groups, -1)
    q = run.tap("q", qkv[:, : w.n_heads])  # [pos, head, d_head]
    k = run.tap("k", qkv[:, w.n_heads : -w.n_groups])  # [pos, group, d_head]
    v = run.tap("v", qkv[:, -w.n_groups :])
    q, k = rms_norm(q, w.q_norm, run.at("q_norm")), rms_norm(k, w.k_norm, run.at("k_norm"))
    q, k = run.tap("rot_q", rotate(q, w, run)), run.tap("rot_k", rotate(k, w, run))
    z = run.tap("z", attend(q, k, v, w, run))
    return merge_heads(z, w.out, run)  # [pos, d_model]


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (None, None)
_DEFAULTS = {
    "vocab_size": 151_936,
    "intermediate_size": 22_016,
    "num_key_value_heads": 32,
    "head_dim": 128,
    "max_position_embeddings": 32_768,
}


def read_config(settings: Settings) -> LlamaConfig:
    config = llama.read_config(settings.over(_DEFAULTS))
    windows = read_qwen_windows(settings, config.n_layers)
    return replace(config, family="qwen3", mlp_bias=False, windows=windows)


def read_weights(config: LlamaConfig, tensors: Tensors) -> Weights:
    plain, root = llama.read_weights(config, tensors), llama.root_of(tensors)

    def read_block(layer: int, w: llama.Block) -> Block:
        names = (f"{root}layers.{layer}.self_attn.{x}_norm" for x in "qk")
        q_norm, k_norm = (Reader(config, tensors).norm(name, config.d_head) for name in names)
        attn = NormedAttention(**vars(w.attn), q_norm=q_norm, k_norm=k_norm)
        return Block(w.ln1, attn, w.ln2, w.mlp)

    blocks = tuple(read_block(layer, w) for layer, w in enumerate(plain.blocks))
    return replace(plain, blocks=blocks)
