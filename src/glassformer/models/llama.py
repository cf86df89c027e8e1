"""Llama (Touvron et al., 2023), the design of SmolLM2 and of most models since.

Unlike GPT-2, it uses RMS norm and rotary position embeddings (RoPE), several heads share
one key and value (grouped-query attention), and the MLP has a gate.
"""

from dataclasses import dataclass, replace

from ..core.config import Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Norm, Rotary, Tensors, Unembedding
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader, read_rotary, read_windows
from .layers import Attention, BeforeNorm, Mlp, attend, merge_heads, project_heads, rms_norm, rotate


@dataclass(frozen=True)
class Block:
    ln1: Norm
    attn: Attention
    ln2: Norm
    mlp: Mlp


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    blocks: tuple[Block, ...]
    ln_final: Norm
    unembed: Unembedding


def embed(w: Weights, run: Run) -> Array:
    return run.tap("embed", run.ops.embed(run.ids, w.embed))


def block(x: Array, w: Block, run: Run) -> Array:
    x = run.tap("resid_pre", x)  # [pos, d_model]
    before = BeforeNorm(x, run.ops.rms_norm, w.ln1)
    moved = attention(rms_norm(x, w.ln1, run.at("ln1")), w.attn, run.at("attn"), before)
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    worked = mlp(rms_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


def attention(x: Array, w: Attention, run: Run, before: BeforeNorm) -> Array:
    """Every head has its own query. Each group of heads shares a key and a value."""
    qkv = project_heads(x, w, run, before).reshape(len(x), w.n_heads + 2 * w.n_groups, -1)
    q = run.tap("q", qkv[:, : w.n_heads])  # [pos, head, d_head]
    k = run.tap("k", qkv[:, w.n_heads : -w.n_groups])  # [pos, group, d_head]
    v = run.tap("v", qkv[:, -w.n_groups :])
    q, k = run.tap("rot_q", rotate(q, w, run)), run.tap("rot_k", rotate(k, w, run))
    z = run.tap("z", attend(q, k, v, w, run))
    return merge_heads(z, w.out, run)  # [pos, d_model]


def mlp(x: Array, w: Mlp, run: Run) -> Array:
    """A gated linear unit (SwiGLU with SiLU): activation(gate) * linear, then project down."""
    both = run.ops.linear(x, w.up).reshape(len(x), 2, -1)
    gate = run.tap("pre", both[:, 0])  # [pos, d_mlp]
    linear = run.tap("pre_linear", both[:, 1])
    post = run.tap("post", run.ops.activate(gate, w.activation) * linear)
    return run.ops.linear(post, w.down)  # [pos, d_model]


def unembed(x: Array, w: Weights, run: Run) -> Array:
    x = rms_norm(x, w.ln_final, run.at("ln_final"))
    return run.tap("logits", run.ops.unembed(x, w.unembed))


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (1, 2)


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(FamilyConfig):
    rotary: Rotary
    attention_bias: bool  # of the queries, keys and values
    output_bias: bool
    mlp_bias: bool
    windows: tuple[int | None, ...] = (None,)  # repeated over the blocks


def read_config(settings: Settings) -> LlamaConfig:
    d_model, n_heads = settings.size("hidden_size", 4096), settings.size("num_attention_heads", 32)
    default_d_head = settings.get("head_dim") or settings.head_width(d_model, n_heads)
    d_head = settings.size("head_dim", default_d_head)
    n_kv_heads = settings.size("num_key_value_heads", n_heads)
    if n_heads % n_kv_heads:
        raise settings.error(f"{n_heads} heads do not divide into {n_kv_heads} groups.")
    rotary = read_rotary(settings, d_head, settings.number("rope_theta", 10_000), None)
    return LlamaConfig(
        family="llama",
        n_layers=settings.size("num_hidden_layers", 32, 4096),
        n_heads=n_heads,
        n_kv_heads=n_kv_heads,
        d_model=d_model,
        d_head=d_head,
        d_mlp=settings.size("intermediate_size", 11008),
        vocab_size=settings.size("vocab_size", 32000),
        context=settings.size("max_position_embeddings", 2048),
        d_rotary=d_head,
        rms_norm=True,
        gated=True,
        activation=settings.choice("hidden_act", "silu", ACTIVATIONS),
        epsilon=settings.number("rms_norm_eps", 1e-6),
        rotary=rotary,
        attention_bias=settings.flag("attention_bias", False),
        output_bias=settings.flag("attention_bias", False),
        mlp_bias=settings.flag("mlp_bias", False),
        tied=settings.flag("tie_word_embeddings", False),
    )


def root_of(tensors: Tensors) -> str:
    return "" if "norm.weight" in tensors else "model."


def read_weights(config: LlamaConfig, tensors: Tensors) -> Weights:
    d, root = config.d_model, root_of(tensors)
    d_q, d_kv = config.n_heads * config.d_head, config.n_kv_heads * config.d_head
    read = Reader(config, tensors, config.mlp_bias)

    def read_block(layer: int) -> Block:
        h = f"{root}layers.{layer}"
        sizes = {f"{h}.self_attn.{x}_proj": d_q if x == "q" else d_kv for x in "qkv"}
        qkv = Reader(config, tensors, config.attention_bias).fused(d, sizes)
        out = Reader(config, tensors, config.output_bias).linear(f"{h}.self_attn.o_proj", d_q, d)
        rule = AttentionRule(config.d_head**-0.5, config.windows[layer % len(config.windows)])
        attn = Attention(qkv, out, config.n_heads, rule, config.rotary, config.n_kv_heads)
        mlp = read.mlp(f"{h}.mlp.gate_proj", f"{h}.mlp.up_proj", down=f"{h}.mlp.down_proj")
        ln1, ln2 = read.norm(f"{h}.input_layernorm"), read.norm(f"{h}.post_attention_layernorm")
        return Block(ln1, attn, ln2, mlp)

    tokens, unembedding = read.token_tables(f"{root}embed_tokens")
    blocks = tuple(map(read_block, range(config.n_layers)))
    return Weights(tokens, blocks, read.norm(f"{root}norm"), unembedding)


# Mistral and Qwen2 have Llama's forward pass and weights' names. Only their configs differ.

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
    config = read_config(settings.over(_MISTRAL))
    windows = read_windows(settings, [True] * config.n_layers)
    no_biases = replace(config, attention_bias=False, output_bias=False, mlp_bias=False)
    return replace(no_biases, family="mistral", windows=windows)


def read_qwen2(settings: Settings) -> LlamaConfig:
    """Qwen2 (Yang et al., 2024) has biases on its queries, keys and values, and no others."""
    config = read_config(settings.over(_QWEN2))
    biased = replace(config, attention_bias=True, output_bias=False, mlp_bias=False)
    return replace(biased, family="qwen2", windows=read_qwen_windows(settings, config.n_layers))


def read_qwen_windows(settings: Settings, n_layers: int) -> tuple[int | None, ...]:
    """If it has a window at all, the blocks from max_window_layers on use it."""
    if not settings.flag("use_sliding_window", False):
        return (None,)
    first = settings.number("max_window_layers", 28)
    return read_windows(settings, [layer >= first for layer in range(n_layers)])
