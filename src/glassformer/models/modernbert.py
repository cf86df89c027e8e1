"""ModernBERT (Warner et al., 2024): a masked model with a decoder's later habits.

Norms come before each sublayer, positions are rotary, and the MLP has a gate. In two blocks of three,
a position sees only those near it, on both sides.
"""

from dataclasses import dataclass

from ..core.config import MaskedConfig, Settings
from ..core.ops import Activation, Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Linear, Norm, Rotary, Tensors, Unembedding, Vector
from . import bert, gpt_neox, llama
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader, read_rotary, read_windows
from .layers import Attention, BeforeNorm, Mlp, layer_norm


@dataclass(frozen=True)
class Block:
    ln1: Norm | None  # the first block has none, as the embedding has just been normed
    attn: Attention
    ln2: Norm
    mlp: Mlp


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    ln_embed: Norm
    blocks: tuple[Block, ...]
    ln_stack: Norm
    transform: Linear
    activation: Activation
    ln_final: Norm
    unembed: Unembedding
    logit_bias: Vector


def embed(w: Weights, run: Run) -> Array:
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed))
    return layer_norm(tokens, w.ln_embed, run.at("ln_embed"))


def block(x: Array, w: Block, run: Run) -> Array:
    x = run.tap("resid_pre", x)  # [pos, d_model]
    normed = layer_norm(x, w.ln1, run.at("ln1")) if w.ln1 else x
    before = BeforeNorm(x, run.ops.layer_norm, w.ln1)
    moved = gpt_neox.attention(normed, w.attn, run.at("attn"), before)
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    worked = llama.mlp(layer_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


def unembed(x: Array, w: Weights, run: Run) -> Array:
    """The stack ends in a norm, and BERT's head follows."""
    return bert.unembed(layer_norm(x, w.ln_stack, run.at("ln_stack")), w, run)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = bert.START_AND_END_IDS


@dataclass(frozen=True, kw_only=True)
class ModernConfig(FamilyConfig, MaskedConfig):
    windows: tuple[int | None, ...]
    rotaries: tuple[Rotary, Rotary]  # of the blocks that see everything, and of the others
    head_activation: Activation


def read_config(settings: Settings) -> ModernConfig:
    bert.require_head(settings)
    settings.refuse("norm_bias", "attention_bias", "mlp_bias", "classifier_bias", "rope_scaling")
    d_model, n_heads = settings.size("hidden_size", 768), settings.size("num_attention_heads", 12)
    n_layers = settings.size("num_hidden_layers", 22, 4096)
    d_head = settings.head_width(d_model, n_heads)
    period = settings.size("global_attn_every_n_layers", 3)
    near = settings.but(sliding_window=settings.size("local_attention", 128) // 2 + 1)

    def rotary(kind: str, key: str, base: float) -> Rotary:
        own = settings.but(rope_parameters=settings.within("rope_parameters").get(kind))
        return read_rotary(own, d_head, settings.number(key, base), None)

    return ModernConfig(
        family="modernbert",
        n_layers=n_layers,
        n_heads=n_heads,
        d_model=d_model,
        d_head=d_head,
        d_mlp=settings.size("intermediate_size", 1152),
        vocab_size=settings.size("vocab_size", 50368),
        context=settings.size("max_position_embeddings", 8192),
        d_rotary=d_head,
        gated=True,
        activation=settings.choice("hidden_activation", "gelu", ACTIVATIONS),
        epsilon=settings.number("norm_eps", 1e-5),
        windows=read_windows(near, [n % period > 0 for n in range(n_layers)]),
        rotaries=(
            rotary("full_attention", "global_rope_theta", 160_000),
            rotary("sliding_attention", "local_rope_theta", 10_000),
        ),
        head_activation=settings.choice("classifier_activation", "gelu", ACTIVATIONS),
        tied=settings.flag("tie_word_embeddings", True),
    )


def read_weights(config: ModernConfig, tensors: Tensors) -> Weights:
    d, read = config.d_model, Reader(config, tensors, has_biases=False)

    def read_block(layer: int) -> Block:
        h, window = f"model.layers.{layer}", config.windows[layer % len(config.windows)]
        qkv, out = read.linear(f"{h}.attn.Wqkv", d, 3 * d), read.linear(f"{h}.attn.Wo", d, d)
        rule = AttentionRule(config.d_head**-0.5, window, causal=False)
        attn = Attention(qkv, out, config.n_heads, rule, config.rotaries[bool(window)])
        mlp = read.mlp(f"{h}.mlp.Wi", down=f"{h}.mlp.Wo")
        ln1 = read.norm(f"{h}.attn_norm") if layer else None
        return Block(ln1, attn, read.norm(f"{h}.mlp_norm"), mlp)

    tokens, unembedding = read.token_tables("model.embeddings.tok_embeddings", "decoder")
    return Weights(
        embed=tokens,
        ln_embed=read.norm("model.embeddings.norm"),
        blocks=tuple(map(read_block, range(config.n_layers))),
        ln_stack=read.norm("model.final_norm"),
        transform=read.linear("head.dense", d, d),
        activation=config.head_activation,
        ln_final=read.norm("head.norm"),
        unembed=unembedding,
        logit_bias=Vector(tensors.get("decoder.bias", config.vocab_size)),
    )
