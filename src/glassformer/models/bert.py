"""BERT (Devlin et al., 2019): the 2017 transformer's encoder, trained to fill in masked tokens.

Every position attends to every other, and its logits are for its own token, not the next one.
RoBERTa, XLM-R, CamemBERT and DistilBERT have the same pass.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.config import MaskedConfig, Settings
from ..core.ops import Activation, Array, AttentionRule
from ..core.run import Run
from ..core.weights import Embedding, Ints, Linear, Norm, Tensors, Unembedding, Vector
from . import marian
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader
from .layers import Attention, layer_norm

block = marian.block  # post-norm, here with no cross-attention


@dataclass(frozen=True)
class Weights:
    embed: Embedding
    pos_embed: Embedding
    first_position: int  # RoBERTa's table begins with rows for padding
    type_embed: Embedding | None  # a row for each sentence of a pair. DistilBERT has none
    ln_embed: Norm
    blocks: tuple[marian.Block, ...]
    transform: Linear
    activation: Activation
    ln_final: Norm
    unembed: Unembedding
    logit_bias: Vector


def embed(w: Weights, run: Run) -> Array:
    """A vector for each token, for which sentence of a pair it is in, and for where it stands."""
    x = run.tap("embed", run.ops.embed(run.ids, w.embed))
    if w.type_embed:
        types = np.concatenate([token_types(alone.ids) for _, alone in run.sequences()])
        types = np.minimum(types, w.type_embed.weight.shape[0] - 1)  # RoBERTa has only one
        x = x + run.tap("type_embed", run.ops.embed(types, w.type_embed))
    x = x + run.tap("pos_embed", run.ops.embed(run.positions + w.first_position, w.pos_embed))
    return layer_norm(x, w.ln_embed, run.at("ln_embed"))


def token_types(ids: Ints) -> Ints:
    """0 up to the first [SEP], and 1 after it. A prompt's last token is always [SEP]."""
    first_separator = np.argmax(ids == ids[-1])
    return np.where(np.arange(len(ids)) > first_separator, 1, 0)


def unembed(x: Array, w: Any, run: Run) -> Array:
    """One more layer of neurons comes before the final norm."""
    x = run.tap("transform", run.ops.activate(run.ops.linear(x, w.transform), w.activation))
    x = layer_norm(x, w.ln_final, run.at("ln_final"))
    return run.tap("logits", run.ops.unembed(x, w.unembed) + w.logit_bias.loaded.weight)


# The rest of this file reads a checkpoint, with the names and defaults that transformers uses.

START_AND_END_IDS = (None, None)  # the tokenizer knows them


@dataclass(frozen=True, kw_only=True)
class BertConfig(FamilyConfig, MaskedConfig):
    n_types: int
    first_position: int = 0


def require_head(settings: Settings) -> None:
    heads = settings.get("architectures", [])
    if heads and not any(str(name).endswith(("MaskedLM", "PreTraining")) for name in heads):
        raise settings.error(f"{heads[0]} has no head for masked tokens, which Glassformer needs.")


def read_config(settings: Settings) -> BertConfig:
    settings.refuse("is_decoder", "add_cross_attention", "pruned_heads")
    settings.choice("position_embedding_type", "absolute", {"absolute": None})
    require_head(settings)
    d_model, n_heads = settings.size("hidden_size", 768), settings.size("num_attention_heads", 12)
    return BertConfig(
        family="bert",
        n_layers=settings.size("num_hidden_layers", 12, 4096),
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=settings.size("intermediate_size", 3072),
        vocab_size=settings.size("vocab_size", 30522),
        context=settings.size("max_position_embeddings", 512),
        activation=settings.choice("hidden_act", "gelu", ACTIVATIONS),
        epsilon=settings.number("layer_norm_eps", 1e-12),
        n_types=settings.size("type_vocab_size", 2),
        tied=settings.flag("tie_word_embeddings", True),
    )


def read_roberta(settings: Settings) -> BertConfig:
    """RoBERTa (Liu et al., 2019) numbers its positions from just after the padding token's id.

    XLM-R (Conneau et al., 2020) and CamemBERT (Martin et al., 2020) differ only in their tokenizers.
    """
    config = read_config(settings.over({"vocab_size": 50265}))
    first = int(settings.number("pad_token_id", 1)) + 1
    return replace(config, family="roberta", first_position=first, context=config.context - first)


def read_distilbert(settings: Settings) -> BertConfig:
    """DistilBERT (Sanh et al., 2019) has half the blocks, and names its sizes differently."""
    renamed = settings.but(
        hidden_size=settings.size("dim", 768),
        intermediate_size=settings.size("hidden_dim", 3072),
        num_attention_heads=settings.size("n_heads", 12),
        num_hidden_layers=settings.size("n_layers", 6, 4096),
        hidden_act=settings.get("activation"),
        layer_norm_eps=None,
    )
    return replace(read_config(renamed), family="distilbert", n_types=0)


class _Names(NamedTuple):
    blocks: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    out: str = "attention.output.dense"
    ln1: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    ln2: str = "output.LayerNorm"
    transform: str = "cls.predictions.transform.dense"
    ln_final: str = "cls.predictions.transform.LayerNorm"
    unembed: str = "cls.predictions.decoder"
    logit_bias: str = "cls.predictions.bias"


_NAMES = {
    "bert": _Names(),
    "roberta": _Names(
        transform="lm_head.dense",
        ln_final="lm_head.layer_norm",
        unembed="lm_head.decoder",
        logit_bias="lm_head.bias",
    ),
    "distilbert": _Names(
        blocks="transformer.layer",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        out="attention.out_lin",
        ln1="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        ln2="output_layer_norm",
        transform="vocab_transform",
        ln_final="vocab_layer_norm",
        unembed="vocab_projector",
        logit_bias="vocab_projector.bias",
    ),
}


def read_weights(config: BertConfig, tensors: Tensors) -> Weights:
    d, names, root = config.d_model, _NAMES[config.family], config.family
    read = Reader(config, tensors)

    def read_block(layer: int) -> marian.Block:
        h = f"{root}.{names.blocks}.{layer}."
        qkv, out = read.heads(*(h + name for name in names.qkv)), read.linear(h + names.out, d, d)
        attn = Attention(qkv, out, config.n_heads, AttentionRule(config.d_head**-0.5, causal=False))
        mlp = read.mlp(h + names.up, down=h + names.down)
        ln1, ln2 = read.norm(h + names.ln1), read.norm(h + names.ln2)
        return marian.Block(attn, ln1, None, None, mlp, ln2)

    def table(kind: str, rows: int) -> Embedding:
        return read.table(f"{root}.embeddings.{kind}_embeddings", rows)

    tokens, unembedding = read.token_tables(f"{root}.embeddings.word_embeddings", names.unembed)
    is_own = not config.tied and f"{names.unembed}.bias" in tensors
    bias = tensors.get(f"{names.unembed}.bias" if is_own else names.logit_bias, config.vocab_size)
    read.skip([f"{root}.pooler.dense"], d, d)  # these two judge sentence pairs
    read.skip(["cls.seq_relationship"], 2, d)
    return Weights(
        embed=tokens,
        pos_embed=table("position", config.context + config.first_position),
        first_position=config.first_position,
        type_embed=table("token_type", config.n_types) if config.n_types else None,
        ln_embed=read.norm(f"{root}.embeddings.LayerNorm"),
        blocks=tuple(map(read_block, range(config.n_layers))),
        transform=read.linear(names.transform, d, d),
        activation="gelu" if root == "roberta" else config.activation,
        ln_final=read.norm(names.ln_final),
        unembed=unembedding,
        logit_bias=Vector(bias),
    )
