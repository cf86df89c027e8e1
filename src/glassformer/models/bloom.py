"""BLOOM (BigScience, 2022), in 46 languages: GPT-2's blocks, with no embedding of positions.

Instead, each head takes from a score in proportion to the key's distance (ALiBi; Press et al., 2022).
"""

from dataclasses import dataclass

from ..core.config import Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Alibi, Embedding, Norm, Tensors, Unembedding
from . import gpt2
from .checkpoint_parts import FamilyConfig, Reader
from .gpt_neox import by_head
from .layers import Attention, layer_norm

block, unembed = gpt2.block, gpt2.unembed


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    ln_embed: Norm
    blocks: tuple[gpt2.Block, ...]
    ln_final: Norm
    unembed: Unembedding


def embed(w: Weights, run: Run) -> Array:
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed))
    return layer_norm(tokens, w.ln_embed, run.at("ln_embed"))


def slopes(heads: int) -> tuple[float, ...]:
    """They fall geometrically to 1/256. Heads past a power of two take those in between."""
    even = 1 << (heads.bit_length() - 1)
    steps = [*range(1, even + 1), *(n + 0.5 for n in range(heads - even))]
    return tuple(2 ** (-8 * step / even) for step in steps)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (1, 2)


def read_config(settings: Settings) -> FamilyConfig:
    settings.refuse("apply_residual_connection_post_layernorm", "slow_but_exact")
    d_model = settings.size("n_embed", settings.size("hidden_size", 64))
    n_heads = settings.size("num_attention_heads", settings.size("n_head", 8))
    return FamilyConfig(
        family="bloom",
        n_layers=settings.size("num_hidden_layers", settings.size("n_layer", 2, 4096), 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=4 * d_model,
        vocab_size=settings.size("vocab_size", 250_880),
        context=settings.size("seq_length", 2048, 2**15),  # that of its training
        activation="gelu_tanh",
        epsilon=settings.number("layer_norm_epsilon", 1e-5),
        tied=settings.flag("tie_word_embeddings", True),
    )


def read_weights(config: FamilyConfig, tensors: Tensors) -> Weights:
    d, alibi = config.d_model, Alibi(slopes(config.n_heads), config.context)
    root = "" if "ln_f.weight" in tensors else "transformer."
    read = Reader(config, tensors)

    def read_block(h: str) -> gpt2.Block:
        qkv = by_head(read.linear(f"{h}.self_attention.query_key_value", d, 3 * d), config.n_heads)
        out = read.linear(f"{h}.self_attention.dense", d, d)
        attn = Attention(qkv, out, config.n_heads, AttentionRule(config.d_head**-0.5), alibi=alibi)
        mlp = read.mlp(f"{h}.mlp.dense_h_to_4h", down=f"{h}.mlp.dense_4h_to_h")
        ln1, ln2 = read.norm(f"{h}.input_layernorm"), read.norm(f"{h}.post_attention_layernorm")
        return gpt2.Block(ln1, attn, ln2, mlp)

    tokens, head = read.token_tables(f"{root}word_embeddings")
    blocks = tuple(read_block(f"{root}h.{n}") for n in range(config.n_layers))
    ln_embed = read.norm(f"{root}word_embeddings_layernorm")
    return Weights(tokens, ln_embed, blocks, read.norm(f"{root}ln_f"), head)
