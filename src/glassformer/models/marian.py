"""The transformer of Vaswani et al. (2017), as the Marian translation models have it.

An encoder reads the whole source, in both directions. A decoder writes the target, as GPT-2 writes
its text, and in each block also attends to the encoder's output.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.config import EncoderDecoderConfig, Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Floats, Ints, Linear, Norm, Tensors, Unembedding
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader
from .gpt2 import mlp
from .layers import Attention, CrossAttention, Mlp, attend_to, layer_norm, merge_heads
from .stack import run_blocks


@dataclass(frozen=True)
class Block:
    attn: Attention
    ln1: Norm
    cross_attn: CrossAttention | None  # only in the decoder
    ln_cross: Norm | None
    mlp: Mlp
    ln2: Norm


@dataclass(frozen=True)
class Encoder:
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class Weights:
    embed: Embedding  # for the source and the target alike
    embed_scale: float
    encoder: Encoder
    blocks: tuple[Block, ...]  # the decoder's
    unembed: Unembedding
    logit_bias: Embedding | None  # [1, vocab]


def encode(w: Weights, run: Run) -> None:
    """The encoder's pass. It runs once for each source, before any of the decoder's."""
    encoder = run.at("encoder")
    x = embed(w, encoder)  # [source, d_model]
    x = run_blocks(x, w.encoder.blocks, block, encoder)
    offer(encoder.tap("out", x), [weights.cross_attn for weights in w.blocks], run)


def embed(w: Weights, run: Run) -> Array:
    """A learned vector for what each token is, plus a fixed one for where it stands."""
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed) * w.embed_scale)
    positions = run.by_position(partial(sinusoids, width=tokens.shape[1]))
    return tokens + run.tap("pos_embed", positions)


def sinusoids(positions: Ints, width: int) -> Floats:
    """Sines, then cosines, with wavelengths from 2 pi up to nearly 10,000 times that."""
    angles = positions[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.hstack([np.sin(angles), np.cos(angles[:, : width // 2])]).astype(np.float32)


def block(x: Array, w: Block, run: Run) -> Array:
    """Each sublayer's output is added to the stream, and the sum is normed: "post-norm"."""
    x = run.tap("resid_pre", x)  # [pos, d_model]
    moved = run.tap("attn_out", self_attention(x, w.attn, run.at("attn")))
    x = run.tap("resid_mid", layer_norm(x + moved, w.ln1, run.at("ln1")))
    if w.cross_attn and w.ln_cross:
        read = run.tap("cross_attn_out", cross_attention(x, w.cross_attn, run.at("cross_attn")))
        x = run.tap("resid_cross", layer_norm(x + read, w.ln_cross, run.at("ln_cross")))
    worked = run.tap("mlp_out", mlp(x, w.mlp, run.at("mlp")))
    return run.tap("resid_post", layer_norm(x + worked, w.ln2, run.at("ln2")))


def self_attention(x: Array, w: Attention, run: Run) -> Array:
    """As in GPT-2, except that the encoder's rule is not causal."""
    q, k, v = run.ops.linear(x, w.qkv).reshape(len(x), 3, w.n_heads, -1).swapaxes(0, 1)
    q, k, v = run.tap("q", q), run.tap("k", k), run.tap("v", v)  # each [pos, head, d_head]
    bias = run.ops.embed(w.bias.buckets, w.bias.table) if w.bias else None  # only T5 has one
    z = run.tap("z", attend_to(q, run.append_cache(k, v), w.rule, run, bias))
    return merge_heads(z, w.out, run)  # [pos, d_model]


def offer(x: Array, readers: list[CrossAttention | None], run: Run) -> None:
    """Each of the decoder's blocks makes its own keys and values from the encoder's output."""
    for layer, w in enumerate(readers):
        assert w is not None
        here = run.in_block(layer).at("cross_attn")
        k, v = run.ops.linear(x, w.kv).reshape(len(x), 2, w.n_heads, -1).swapaxes(0, 1)
        here.cache_source(here.tap("k", k), here.tap("v", v))  # each [source, head, d_head]


def cross_attention(x: Array, w: CrossAttention, run: Run) -> Array:
    """The target asks (q), and the source answers with what it has offered (k and v)."""
    q = run.tap("q", run.ops.linear(x, w.q).reshape(len(x), w.n_heads, -1))
    z = run.tap("z", attend_to(q, run.source_spans(), w.rule, run))  # [pos, head, d_head]
    return merge_heads(z, w.out, run)


def unembed(x: Array, w: Weights, run: Run) -> Array:
    """There is no final norm, because each block ends in one."""
    logits = run.ops.unembed(x, w.unembed)
    if w.logit_bias:
        logits = logits + run.ops.embed(np.array([0]), w.logit_bias)
    return run.tap("logits", logits)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (58100, 0)


@dataclass(frozen=True, kw_only=True)
class MarianConfig(FamilyConfig, EncoderDecoderConfig):
    scales_embeddings: bool


def read_config(
    settings: Settings, family: str = "marian", vocab_size: int = 58101
) -> MarianConfig:
    def in_both_stacks(name: str, default: int) -> int:
        encoder, decoder = (settings.size(f"{s}_{name}", default) for s in ("encoder", "decoder"))
        if encoder != decoder:
            raise settings.error(f"encoder_{name} and decoder_{name} must be equal.")
        return decoder

    if not settings.flag("share_encoder_decoder_embeddings", True):
        raise settings.error(
            "separate vocabularies for the source and the target are not supported."
        )
    d_model, n_heads = settings.size("d_model", 1024), in_both_stacks("attention_heads", 16)
    return MarianConfig(
        family=family,
        n_layers=settings.size("decoder_layers", 12, 4096),
        n_encoder_layers=settings.size("encoder_layers", 12, 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=in_both_stacks("ffn_dim", 4096),
        vocab_size=settings.size("vocab_size", vocab_size),
        context=settings.size("max_position_embeddings", 1024),
        activation=settings.choice("activation_function", "gelu", ACTIVATIONS),
        epsilon=1e-5,
        scales_embeddings=settings.flag("scale_embedding", False),
        tied=settings.flag("tie_word_embeddings", True),
    )


def root_of(tensors: Tensors) -> str:
    return "" if "encoder.layers.0.fc1.weight" in tensors else "model."


def read_weights(config: MarianConfig, tensors: Tensors) -> Weights:
    d, root, stacks = config.d_model, root_of(tensors), ("encoder", "decoder")
    read = Reader(config, tensors)

    def projections(attention: str, *kinds: str) -> Linear:
        return read.heads(*(f"{attention}.{kind}_proj" for kind in kinds))

    def read_block(stack: str, layer: int) -> Block:
        h, is_decoder = f"{root}{stack}.layers.{layer}", stack == "decoder"
        scale = config.d_head**-0.5
        own, other = f"{h}.self_attn", f"{h}.encoder_attn"
        rule = AttentionRule(scale, causal=is_decoder)
        attn = Attention(projections(own, *"qkv"), projections(own, "out"), config.n_heads, rule)
        cross, ln_cross = None, None
        if is_decoder:
            q, kv, out = (projections(other, *kinds) for kinds in ("q", "kv", ["out"]))
            cross = CrossAttention(q, kv, out, config.n_heads, AttentionRule(scale, causal=False))
            ln_cross = read.norm(f"{other}_layer_norm")
        mlp = read.mlp(f"{h}.fc1", down=f"{h}.fc2")
        ln1, ln2 = read.norm(f"{own}_layer_norm"), read.norm(f"{h}.final_layer_norm")
        return Block(attn, ln1, cross, ln_cross, mlp, ln2)

    copies = [f"{root}{stack}.embed_tokens" for stack in stacks]
    tokens, unembedding = read.token_tables(f"{root}shared", copies=copies)
    if config.family == "marian":  # its sinusoids
        read.skip([f"{root}{stack}.embed_positions" for stack in stacks], config.context, d)
    bias = None
    if "final_logits_bias" in tensors:
        bias = Embedding(tensors.get("final_logits_bias", 1, config.vocab_size))
    encoder = Encoder(tuple(read_block("encoder", n) for n in range(config.n_encoder_layers)))
    decoder = tuple(read_block("decoder", n) for n in range(config.n_layers))
    scale = math.sqrt(d) if config.scales_embeddings else 1.0
    return Weights(tokens, scale, encoder, decoder, unembedding, bias)
