"""T5 (Raffel et al., 2020): an encoder and a decoder with pre-norm blocks, and no biases.

Positions are not embedded. Each score of self-attention gains a learned bias for the key's offset.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..core.config import EncoderDecoderConfig, Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Ints, Norm, RelativeBias, Tensors, Unembedding
from . import gpt2, llama
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader
from .layers import Attention, CrossAttention, Mlp, rms_norm
from .marian import cross_attention, offer, self_attention
from .stack import run_blocks


@dataclass(frozen=True)
class Block:
    ln1: Norm
    attn: Attention
    ln_cross: Norm | None
    cross_attn: CrossAttention | None  # only in the decoder
    ln2: Norm
    mlp: Mlp


@dataclass(frozen=True)
class Encoder:
    blocks: tuple[Block, ...]
    ln_final: Norm


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    encoder: Encoder
    blocks: tuple[Block, ...]  # the decoder's
    ln_final: Norm
    output_scale: float
    unembed: Unembedding


def encode(w: Weights, run: Run) -> None:
    encoder = run.at("encoder")
    x = embed(w, encoder)  # [source, d_model]
    x = run_blocks(x, w.encoder.blocks, block, encoder)
    x = rms_norm(x, w.encoder.ln_final, encoder.at("ln_final"))
    offer(encoder.tap("out", x), [weights.cross_attn for weights in w.blocks], run)


def embed(w: Weights, run: Run) -> Array:
    return run.tap("embed", run.ops.embed(run.ids, w.embed))


def block(x: Array, w: Block, run: Run) -> Array:
    x = run.tap("resid_pre", x)  # [pos, d_model]
    moved = self_attention(rms_norm(x, w.ln1, run.at("ln1")), w.attn, run.at("attn"))
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    if w.cross_attn and w.ln_cross:
        normed = rms_norm(x, w.ln_cross, run.at("ln_cross"))
        read = cross_attention(normed, w.cross_attn, run.at("cross_attn"))
        x = run.tap("resid_cross", x + run.tap("cross_attn_out", read))
    mlp = llama.mlp if w.mlp.gated else gpt2.mlp
    worked = mlp(rms_norm(x, w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


def unembed(x: Array, w: Weights, run: Run) -> Array:
    x = rms_norm(x, w.ln_final, run.at("ln_final"))
    return run.tap("logits", run.ops.unembed(x * w.output_scale, w.unembed))


def buckets(count: int, furthest: int, causal: bool) -> Ints:
    """For each offset up to `furthest`: near ones have a bucket each, and far ones share theirs."""
    offsets = np.arange(-furthest, furthest + 1)
    per_side = count if causal else count // 2
    distances = np.maximum(-offsets, 0) if causal else np.abs(offsets)
    exact = per_side // 2
    # In float32, as in training, because some of these fall just on the edge of a bucket.
    ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
    logs = np.log(ratios.astype(float)).astype(np.float32)
    shares = logs / np.float32(math.log(furthest / exact))
    far = np.minimum(exact + (shares * (per_side - exact)).astype(int), per_side - 1)
    return np.where(distances < exact, distances, far) + (0 if causal else per_side * (offsets > 0))


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (0, 1)


@dataclass(frozen=True, kw_only=True)
class T5Config(FamilyConfig, EncoderDecoderConfig):
    n_buckets: int
    furthest: int  # the offset from which all share a bucket
    scales_output: bool


def read_config(settings: Settings) -> T5Config:
    kinds = {name: (False, kind) for name, kind in ACTIVATIONS.items()}
    kinds |= {f"gated-{name}": (True, kind) for name, kind in ACTIVATIONS.items()}
    kinds["gated-gelu"] = (True, "gelu_tanh")
    gated, activation = settings.choice("feed_forward_proj", "relu", kinds)
    layers, tied = settings.size("num_layers", 6, 4096), settings.flag("tie_word_embeddings", True)
    n_buckets = settings.size("relative_attention_num_buckets", 32)
    furthest = settings.size("relative_attention_max_distance", 128, 2**16)
    if not 2 <= n_buckets // 2 < furthest:
        raise settings.error(f"{n_buckets} buckets do not fit a distance of {furthest}.")
    return T5Config(
        family="t5",
        n_layers=settings.size("num_decoder_layers", layers, 4096),
        n_encoder_layers=layers,
        n_heads=settings.size("num_heads", 8),
        d_model=settings.size("d_model", 512),
        d_head=settings.size("d_kv", 64),
        d_mlp=settings.size("d_ff", 2048),
        vocab_size=settings.size("vocab_size", 32128),
        context=settings.size("n_positions", 512),
        rms_norm=True,
        gated=gated,
        activation=activation,
        epsilon=settings.number("layer_norm_epsilon", 1e-6),
        n_buckets=n_buckets,
        furthest=furthest,
        tied=tied,
        scales_output=settings.flag("scale_decoder_outputs", tied),
    )


def read_weights(config: T5Config, tensors: Tensors) -> Weights:
    d, heads, inner = config.d_model, config.n_heads, config.n_heads * config.d_head
    read = Reader(config, tensors, has_biases=False)

    def read_block(stack: str, layer: int, bias: RelativeBias) -> Block:
        h, is_decoder = f"{stack}.block.{layer}.layer", stack == "decoder"
        own, other = f"{h}.0.SelfAttention", f"{h}.1.EncDecAttention"
        qkv, out = read.heads(f"{own}.q", f"{own}.k", f"{own}.v"), read.linear(f"{own}.o", inner, d)
        attn = Attention(qkv, out, heads, AttentionRule(1.0, causal=is_decoder), bias=bias)
        cross, ln_cross = None, None
        if is_decoder:
            q, kv = read.heads(f"{other}.q"), read.heads(f"{other}.k", f"{other}.v")
            rule = AttentionRule(1.0, causal=False)
            cross = CrossAttention(q, kv, read.linear(f"{other}.o", inner, d), heads, rule)
            ln_cross = read.norm(f"{h}.1.layer_norm")
        last = f"{h}.{2 if is_decoder else 1}"
        dense, ups = f"{last}.DenseReluDense", ["wi_0", "wi_1"] if config.gated else ["wi"]
        mlp = read.mlp(*(f"{dense}.{up}" for up in ups), down=f"{dense}.wo")
        ln1, ln2 = read.norm(f"{h}.0.layer_norm"), read.norm(f"{last}.layer_norm")
        return Block(ln1, attn, ln_cross, cross, ln2, mlp)

    def read_stack(stack: str, count: int) -> tuple[tuple[Block, ...], Norm]:
        """Its first block holds the bias that all of them use."""
        name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        offsets = buckets(config.n_buckets, config.furthest, stack == "decoder")
        bias = RelativeBias(Embedding(tensors.get(name, config.n_buckets, heads)), offsets)
        blocks = tuple(read_block(stack, layer, bias) for layer in range(count))
        return blocks, read.norm(f"{stack}.final_layer_norm")

    copies = ["encoder.embed_tokens", "decoder.embed_tokens"]
    tokens, unembedding = read.token_tables("shared", copies=copies)
    unused_bias = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias"
    read.skip([unused_bias], config.n_buckets, heads)
    encoder = Encoder(*read_stack("encoder", config.n_encoder_layers))
    scale = d**-0.5 if config.scales_output else 1.0
    return Weights(tokens, encoder, *read_stack("decoder", config.n_layers), scale, unembedding)
