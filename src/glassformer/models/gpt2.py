"""GPT-2 (Radford et al., 2019): tokens in, a score for every possible next token out.

The forward pass is three steps: `embed`, then `block` once for each layer, and then `unembed`. The
loop over the layers is the same for every family, and is `run_blocks` in stack.py.

`run.tap` names a value, so that a caller can read or edit it. `run.ops` does the arithmetic.
"""

from dataclasses import dataclass

from ..core.config import Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Linear, Norm, Tensors, Unembedding
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader
from .layers import Attention, BeforeNorm, Mlp, attend, layer_norm, merge_heads, project_heads


@dataclass(frozen=True)
class Block:
    ln1: Norm
    attn: Attention
    ln2: Norm
    mlp: Mlp


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    pos_embed: Embedding
    blocks: tuple[Block, ...]
    ln_final: Norm
    unembed: Unembedding


def embed(w: Weights, run: Run) -> Array:
    """A vector for what each token is, plus a vector for where it stands."""
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed))
    positions = run.tap("pos_embed", run.ops.embed(run.positions, w.pos_embed))
    return tokens + positions


def block(x: Array, w: Block, run: Run) -> Array:
    """Attention moves information between positions; the MLP works on each alone."""
    x = run.tap("resid_pre", x)  # [pos, d_model]
    before = BeforeNorm(x, run.ops.layer_norm, w.ln1)
    moved = attention(layer_norm(x, w.ln1, run.at("ln1")), w.attn, run.at("attn"), before)
    x = run.tap("resid_mid", x + run.tap("attn_out", moved))
    worked = mlp(layer_norm(run.tap("mlp_in", x), w.ln2, run.at("ln2")), w.mlp, run.at("mlp"))
    return run.tap("resid_post", x + run.tap("mlp_out", worked))


def attention(x: Array, w: Attention, run: Run, before: BeforeNorm) -> Array:
    """In each head, a position asks (q), offers a label to match (k) and offers content (v)."""
    q, k, v = project_heads(x, w, run, before).reshape(len(x), 3, w.n_heads, -1).swapaxes(0, 1)
    q, k, v = run.tap("q", q), run.tap("k", k), run.tap("v", v)  # each [pos, head, d_head]
    z = run.tap("z", attend(q, k, v, w, run))
    return merge_heads(z, w.out, run)  # [pos, d_model]


def mlp(x: Array, w: Mlp, run: Run) -> Array:
    """Widen, let each neuron fire or not, and narrow again."""
    pre = run.tap("pre", run.ops.linear(x, w.up))  # [pos, d_mlp]
    post = run.tap("post", run.ops.activate(pre, w.activation))
    return run.ops.linear(post, w.down)  # [pos, d_model]


def unembed(x: Array, w: Weights, run: Run) -> Array:
    """A token's logit is the dot product of the final vector with that token's embedding."""
    x = layer_norm(x, w.ln_final, run.at("ln_final"))
    return run.tap("logits", run.ops.unembed(x, w.unembed))


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (50256, 50256)


@dataclass(frozen=True, kw_only=True)
class Gpt2Config(FamilyConfig):
    scale_by_width: bool
    scale_by_depth: bool


def read_config(settings: Settings) -> Gpt2Config:
    settings.refuse("add_cross_attention", "pruned_heads")
    d_model = settings.size("hidden_size", settings.size("n_embd", 768))
    n_heads = settings.size("num_attention_heads", settings.size("n_head", 12))
    return Gpt2Config(
        family="gpt2",
        n_layers=settings.size("num_hidden_layers", settings.size("n_layer", 12, 4096), 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=settings.size("n_inner", 4 * d_model),
        vocab_size=settings.size("vocab_size", 50257),
        context=settings.size("max_position_embeddings", settings.size("n_positions", 1024)),
        activation=settings.choice("activation_function", "gelu_new", ACTIVATIONS),
        epsilon=settings.number("layer_norm_epsilon", 1e-5),
        scale_by_width=settings.flag("scale_attn_weights", True),
        scale_by_depth=settings.flag("scale_attn_by_inverse_layer_idx", False),
        tied=settings.flag("tie_word_embeddings", True),
    )


def read_weights(config: Gpt2Config, tensors: Tensors) -> Weights:
    d = config.d_model
    root = "" if "wpe.weight" in tensors else "transformer."
    read = Reader(config, tensors)

    def linear(name: str, inputs: int, outputs: int) -> Linear:
        weight = tensors.get(f"{name}.weight", inputs, outputs)
        return Linear(weight, tensors.get(f"{name}.bias", outputs))

    def read_block(layer: int) -> Block:
        h = f"{root}h.{layer}"
        scale = config.d_head**-0.5 if config.scale_by_width else 1.0
        if config.scale_by_depth:
            scale /= layer + 1
        qkv, out = linear(f"{h}.attn.c_attn", d, 3 * d), linear(f"{h}.attn.c_proj", d, d)
        up = linear(f"{h}.mlp.c_fc", d, config.d_mlp)
        down = linear(f"{h}.mlp.c_proj", config.d_mlp, d)
        attn = Attention(qkv, out, config.n_heads, AttentionRule(scale))
        ln1, ln2 = read.norm(f"{h}.ln_1"), read.norm(f"{h}.ln_2")
        return Block(ln1, attn, ln2, Mlp(up, down, config.activation))

    tokens, unembedding = read.token_tables(f"{root}wte")
    positions = read.table(f"{root}wpe", config.context)
    blocks = tuple(map(read_block, range(config.n_layers)))
    return Weights(tokens, positions, blocks, read.norm(f"{root}ln_f"), unembedding)
