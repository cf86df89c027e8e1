"""Gemma 2 (Gemma Team, 2024).

Unlike Llama, embeddings are scaled up, each sublayer's output is normed, every other block has a
sliding window, and tanh keeps the scores and the logits under a soft cap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..core.config import Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, FusedTensor, Norm, Tensors, Unembedding
from . import llama
from .checkpoint_parts import ACTIVATIONS, read_windows
from .layers import Attention, BeforeNorm, Mlp, rms_norm
from .llama import LlamaConfig, mlp


@dataclass(frozen=True)
class Block:
    ln1: Norm
    attn: Attention
    ln1_post: Norm
    ln2: Norm
    mlp: Mlp
    ln2_post: Norm


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    blocks: tuple[Block, ...]
    ln_final: Norm
    unembed: Unembedding
    logit_cap: float | None


def embed(w: Weights, run: Run) -> Array:
    """The table is tied to the unembedding and its rows are small, so scale by sqrt(d_model)."""
    rows = run.ops.embed(run.ids, w.embed)
    return run.tap("embed", rows * math.sqrt(rows.shape[1]))


def block(x: Array, w: Block, run: Run, attention: Callable[..., Array] = llama.attention) -> Array:
    """Each sublayer has a norm before it and a norm after it. Gemma 3 passes its own attention."""
    x = run.tap("resid_pre", x)  # [pos, d_model]
    before = BeforeNorm(x, run.ops.rms_norm, w.ln1)
    moved = attention(rms_norm(x, w.ln1, run.at("ln1")), w.attn, run.at("attn"), before)
    moved = rms_norm(moved, w.ln1_post, run.at("ln1_post"))
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    worked = mlp(rms_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    worked = rms_norm(worked, w.ln2_post, run.at("ln2_post"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


def unembed(x: Array, w: Weights, run: Run) -> Array:
    logits = run.ops.unembed(rms_norm(x, w.ln_final, run.at("ln_final")), w.unembed)
    if w.logit_cap:
        logits = run.ops.soft_cap(run.tap("uncapped_logits", logits), w.logit_cap)
    return run.tap("logits", logits)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (2, 1)
DEFAULTS = {
    "vocab_size": 256_000,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "attn_logit_softcapping": 50,
    "final_logit_softcapping": 30,
}


@dataclass(frozen=True, kw_only=True)
class GemmaConfig(LlamaConfig):
    scale: float  # of the scores
    score_cap: float | None
    logit_cap: float | None


class OnePlus(FusedTensor):
    """Gemma stores each norm's gain minus one."""

    def arrange(self, stacked: Array) -> Array:
        return 1 + stacked


def read_config(settings: Settings) -> GemmaConfig:
    settings = settings.over(DEFAULTS)
    settings.refuse("use_bidirectional_attention")
    config = llama.read_config(settings)
    config = replace(
        config,
        family="gemma2",
        activation=settings.choice("hidden_activation", "gelu_pytorch_tanh", ACTIVATIONS),
        mlp_bias=False,
        windows=read_windows(settings, [layer % 2 == 0 for layer in range(config.n_layers)]),
    )
    return GemmaConfig(
        **vars(config),
        scale=settings.number("query_pre_attn_scalar", 256, 1e-6) ** -0.5,
        score_cap=settings.number("attn_logit_softcapping", 0) or None,
        logit_cap=settings.number("final_logit_softcapping", 0) or None,
    )


def read_weights(config: GemmaConfig, tensors: Tensors) -> Weights:
    plain, root = llama.read_weights(config, tensors), llama.root_of(tensors)

    def norm(name: str) -> Norm:
        stored = tensors.get(f"{root}{name}.weight", config.d_model)
        return Norm(OnePlus((stored,)), None, config.epsilon)

    def read_block(layer: int, w: llama.Block) -> Block:
        h = f"layers.{layer}"
        rule = AttentionRule(config.scale, w.attn.rule.window, config.score_cap)
        return Block(
            norm(f"{h}.input_layernorm"),
            replace(w.attn, rule=rule),
            norm(f"{h}.post_attention_layernorm"),
            norm(f"{h}.pre_feedforward_layernorm"),
            w.mlp,
            norm(f"{h}.post_feedforward_layernorm"),
        )

    blocks = tuple(read_block(layer, w) for layer, w in enumerate(plain.blocks))
    return Weights(plain.embed, blocks, norm("norm"), plain.unembed, config.logit_cap)
