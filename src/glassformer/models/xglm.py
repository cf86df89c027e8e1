"""XGLM (Lin et al., 2022), in 30 languages: GPT-2's blocks, after fixed sinusoids for positions."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.config import Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Embedding, Floats, Ints, Norm, Tensors, Unembedding
from . import gpt2, opt
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader

block, unembed = gpt2.block, gpt2.unembed


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    embed_scale: float
    blocks: tuple[gpt2.Block, ...]
    ln_final: Norm
    unembed: Unembedding


def embed(w: Weights, run: Run) -> Array:
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed) * w.embed_scale)
    positions = run.by_position(partial(sinusoids, width=tokens.shape[1]))
    return tokens + run.tap("pos_embed", positions)


def sinusoids(positions: Ints, width: int) -> Floats:
    """Unlike those of 2017, the longest wavelength is all of 10,000 times the shortest."""
    decay = np.arange(width // 2, dtype=np.float32) * (math.log(10_000) / (1 - width // 2))
    places = (positions + opt.UNUSED_POSITIONS).astype(np.float32)
    angles = np.outer(places, np.exp(decay, dtype=np.float64).astype(np.float32))
    return np.hstack([f(angles, dtype=np.float64) for f in (np.sin, np.cos)]).astype(np.float32)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (2, 2)


@dataclass(frozen=True, kw_only=True)
class XglmConfig(FamilyConfig):
    scales_embeddings: bool


def read_config(settings: Settings) -> XglmConfig:
    settings.refuse("add_cross_attention")
    d_model = settings.size("hidden_size", settings.size("d_model", 1024))
    n_heads = settings.size("num_attention_heads", settings.size("attention_heads", 16))
    if d_model % 2 or d_model < 4:
        raise settings.error(f"sinusoids need an even width of 4 or more, not {d_model}.")
    return XglmConfig(
        family="xglm",
        n_layers=settings.size("num_hidden_layers", settings.size("num_layers", 24, 4096), 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=settings.size("ffn_dim", 4096),
        vocab_size=settings.size("vocab_size", 256_008),
        context=settings.size("max_position_embeddings", 2048),
        activation=settings.choice("activation_function", "gelu", ACTIVATIONS),
        epsilon=1e-5,
        scales_embeddings=settings.flag("scale_embedding", True),
        tied=settings.flag("tie_word_embeddings", True),
    )


def read_weights(config: XglmConfig, tensors: Tensors) -> Weights:
    root = "" if "layer_norm.weight" in tensors else "model."
    read = Reader(config, tensors)
    tokens, head = read.token_tables(f"{root}embed_tokens")
    scale = math.sqrt(config.d_model) if config.scales_embeddings else 1.0
    blocks = tuple(opt.read_block(read, f"{root}layers.{n}") for n in range(config.n_layers))
    return Weights(tokens, scale, blocks, read.norm(f"{root}layer_norm"), head)
