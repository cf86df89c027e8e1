"""GPT-NeoX (Black et al., 2022), the design of Pythia. It differs from GPT-2 in two ways.

It uses rotary position embeddings (RoPE) in place of a learned table. And attention and the
MLP both read the block's input, side by side.
"""

from dataclasses import dataclass

from ..core.config import Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import FusedTensor, Linear, Rotary, Tensors
from . import llama
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader, read_rotary
from .gpt2 import mlp
from .layers import Attention, BeforeNorm, attend, layer_norm, merge_heads, project_heads, rotate
from .llama import Weights


@dataclass(frozen=True)
class Block(llama.Block):
    parallel: bool


def embed(w: Weights, run: Run) -> Array:
    return run.tap("embed", run.ops.embed(run.ids, w.embed))


def block(x: Array, w: Block, run: Run) -> Array:
    """In parallel, the MLP does not see what this block's attention has brought."""
    x = run.tap("resid_pre", x)  # [pos, d_model]
    before = BeforeNorm(x, run.ops.layer_norm, w.ln1)
    moved = attention(layer_norm(x, w.ln1, run.at("ln1")), w.attn, run.at("attn"), before)
    mid = x + run.tap("attn_out", moved)
    if not w.parallel:
        x = mid = run.tap("resid_mid", mid)
    worked = mlp(layer_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    return run.tap("resid_post", mid + run.tap("mlp_out", worked))


def attention(x: Array, w: Attention, run: Run, before: BeforeNorm) -> Array:
    """Partial RoPE: only the first dimensions of each query and key are rotated."""
    q, k, v = project_heads(x, w, run, before).reshape(len(x), 3, w.n_heads, -1).swapaxes(0, 1)
    q, k, v = run.tap("q", q), run.tap("k", k), run.tap("v", v)  # each [pos, head, d_head]
    q, k = run.tap("rot_q", rotate(q, w, run)), run.tap("rot_k", rotate(k, w, run))
    z = run.tap("z", attend(q, k, v, w, run))
    return merge_heads(z, w.out, run)  # [pos, d_model]


def unembed(x: Array, w: Weights, run: Run) -> Array:
    x = layer_norm(x, w.ln_final, run.at("ln_final"))
    return run.tap("logits", run.ops.unembed(x, w.unembed))


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (0, 2)
INT8_WARNING = (
    "GPT-NeoX models round poorly: at int8, Pythia-70m's best token changes about one time in "
    "twenty. Use f16, which is exact for Pythia, where the numbers matter."
)


@dataclass(frozen=True)
class ByHead(FusedTensor):
    """Stored as a query, key and value for each head; read as all queries, all keys, all values."""

    heads: int

    def arrange(self, stacked: Array) -> Array:
        regrouped = stacked.reshape(self.heads, 3, -1).swapaxes(0, 1)
        return super().arrange(regrouped.reshape(stacked.shape))


@dataclass(frozen=True, kw_only=True)
class NeoxConfig(FamilyConfig):
    rotary: Rotary
    attention_bias: bool


def read_config(settings: Settings) -> NeoxConfig:
    d_model, n_heads = settings.size("hidden_size", 6144), settings.size("num_attention_heads", 64)
    d_head = settings.head_width(d_model, n_heads)
    share = settings.number("rotary_pct", 0.25)
    base = settings.number("rotary_emb_base", 10_000)
    rotary = read_rotary(settings, d_head, base, share)
    return NeoxConfig(
        family="gpt_neox",
        n_layers=settings.size("num_hidden_layers", 44, 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=d_head,
        d_mlp=settings.size("intermediate_size", 24576),
        vocab_size=settings.size("vocab_size", 50432),
        context=settings.size("max_position_embeddings", 2048),
        d_rotary=2 * len(rotary.frequencies),
        parallel=settings.flag("use_parallel_residual", True),
        activation=settings.choice("hidden_act", "gelu", ACTIVATIONS),
        epsilon=settings.number("layer_norm_eps", 1e-5),
        rotary=rotary,
        attention_bias=settings.flag("attention_bias", True),
        tied=settings.flag("tie_word_embeddings", False),
    )


def by_head(qkv: Linear, heads: int) -> Linear:
    fused = (part for part in (qkv.weight, qkv.bias) if isinstance(part, FusedTensor))
    return Linear(*(ByHead(part.parts, heads) for part in fused))


def read_weights(config: NeoxConfig, tensors: Tensors) -> Weights:
    d, heads = config.d_model, config.n_heads
    root = "" if "embed_in.weight" in tensors else "gpt_neox."
    read, in_attention = Reader(config, tensors), Reader(config, tensors, config.attention_bias)

    def read_block(h: str) -> Block:
        qkv = by_head(in_attention.linear(f"{h}.attention.query_key_value", d, 3 * d), heads)
        out = in_attention.linear(f"{h}.attention.dense", d, d)
        attn = Attention(qkv, out, heads, AttentionRule(config.d_head**-0.5), config.rotary)
        mlp = read.mlp(f"{h}.mlp.dense_h_to_4h", down=f"{h}.mlp.dense_4h_to_h")
        ln1, ln2 = read.norm(f"{h}.input_layernorm"), read.norm(f"{h}.post_attention_layernorm")
        return Block(ln1, attn, ln2, mlp, config.parallel)

    head = "lm_head" if "lm_head.weight" in tensors else "embed_out"
    tokens, unembedding = read.token_tables(f"{root}embed_in", head)
    blocks = tuple(read_block(f"{root}layers.{n}") for n in range(config.n_layers))
    return Weights(tokens, blocks, read.norm(f"{root}final_layer_norm"), unembedding)
