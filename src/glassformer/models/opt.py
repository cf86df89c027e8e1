"""OPT (Zhang et al., 2022), the usual family of reading-time studies. Its pass is GPT-2's.

The 350M model alone differs. It has the post-norm blocks of 2017 and no final norm, and its table of
tokens is narrower than the stream, so a matrix widens each row.
"""

from dataclasses import dataclass

from ..core.config import Settings
from ..core.ops import Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Floats, FusedTensor, LazyTensor, Norm, Tensors, Unembedding
from ..support.lazy import lazy
from . import gpt2, marian
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader
from .layers import Attention, layer_norm

UNUSED_POSITIONS = 2  # the first rows of the table


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    pos_embed: Embedding
    blocks: tuple[gpt2.Block | marian.Block, ...]
    ln_final: Norm | None
    unembed: Unembedding


def embed(w: Weights, run: Run) -> Array:
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed))
    positions = run.ops.embed(run.positions + UNUSED_POSITIONS, w.pos_embed)
    return tokens + run.tap("pos_embed", positions)


def block(x: Array, w: gpt2.Block | marian.Block, run: Run) -> Array:
    return gpt2.block(x, w, run) if isinstance(w, gpt2.Block) else marian.block(x, w, run)


def unembed(x: Array, w: Weights, run: Run) -> Array:
    if w.ln_final:
        x = layer_norm(x, w.ln_final, run.at("ln_final"))
    return run.tap("logits", run.ops.unembed(x, w.unembed))


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (2, 2)


@dataclass(frozen=True)
class Widened:
    """A narrow table times its projection, which reads as one table of the stream's width."""

    factors: tuple[LazyTensor, LazyTensor]  # [vocab, narrow] and [narrow, d_model]
    saved_as: str = "f32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.factors[0].shape[0], self.factors[1].shape[1]

    @lazy
    def _matrix(self) -> Floats:
        return self.factors[1].read()

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        return self.factors[0].read(start, stop) @ self._matrix


@dataclass(frozen=True, kw_only=True)
class OptConfig(FamilyConfig):
    post_norm: bool
    d_table: int | None  # of a table that is narrower than the stream


def read_config(settings: Settings) -> OptConfig:
    settings.refuse("_remove_final_layer_norm")
    for key in ("enable_bias", "layer_norm_elementwise_affine"):
        if not settings.flag(key, True):
            raise settings.error(f"{key} is false, and Glassformer does not support that.")
    d_model, n_heads = settings.size("hidden_size", 768), settings.size("num_attention_heads", 12)
    post_norm = not settings.flag("do_layer_norm_before", True)
    d_table = settings.size("word_embed_proj_dim", d_model)
    if d_table != d_model and not post_norm:
        raise settings.error("word_embed_proj_dim must be hidden_size if norms come first.")
    return OptConfig(
        family="opt",
        n_layers=settings.size("num_hidden_layers", 12, 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=settings.size("ffn_dim", 3072),
        vocab_size=settings.size("vocab_size", 50272),
        context=settings.size("max_position_embeddings", 2048),
        activation=settings.choice("activation_function", "relu", ACTIVATIONS),
        epsilon=1e-5,
        post_norm=post_norm,
        d_table=None if d_table == d_model else d_table,
        tied=settings.flag("tie_word_embeddings", True),
    )


def read_block(read: Reader, h: str) -> gpt2.Block:
    config = read.config
    qkv = read.heads(*(f"{h}.self_attn.{kind}_proj" for kind in "qkv"))
    out = read.linear(f"{h}.self_attn.out_proj", config.d_model, config.d_model)
    attn = Attention(qkv, out, config.n_heads, AttentionRule(config.d_head**-0.5))
    mlp = read.mlp(f"{h}.fc1", down=f"{h}.fc2")
    ln1, ln2 = read.norm(f"{h}.self_attn_layer_norm"), read.norm(f"{h}.final_layer_norm")
    return gpt2.Block(ln1, attn, ln2, mlp)


def read_weights(config: OptConfig, tensors: Tensors) -> Weights:
    d, narrow = config.d_model, config.d_table
    read = Reader(config, tensors)
    root = "decoder." if "decoder.embed_positions.weight" in tensors else "model.decoder."
    tokens, head = read.token_tables(f"{root}embed_tokens", width=narrow)
    if narrow:
        widening = FusedTensor((tensors.get(f"{root}project_in.weight", d, narrow),))
        tokens = Embedding(Widened((tokens.weight, widening)))
        narrowing = tensors.get(f"{root}project_out.weight", narrow, d)
        head = Unembedding(Widened((head.weight, narrowing)))
    positions = read.table(f"{root}embed_positions", config.context + UNUSED_POSITIONS)
    blocks = [read_block(read, f"{root}layers.{n}") for n in range(config.n_layers)]
    if config.post_norm:
        late = (marian.Block(w.attn, w.ln1, None, None, w.mlp, w.ln2) for w in blocks)
        return Weights(tokens, positions, tuple(late), None, head)
    return Weights(tokens, positions, tuple(blocks), read.norm(f"{root}final_layer_norm"), head)
