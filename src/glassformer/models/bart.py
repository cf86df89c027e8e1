"""BART (Lewis et al., 2020): the 2017 blocks, after learned positions and a norm."""

from dataclasses import dataclass

from ..core.config import Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Embedding, Norm, Tensors
from . import marian
from .checkpoint_parts import Reader
from .layers import layer_norm
from .marian import MarianConfig, offer, root_of
from .stack import run_blocks

block, unembed = marian.block, marian.unembed

_UNUSED_POSITIONS = 2  # the first rows of each table


@dataclass(frozen=True)
class Encoder(marian.Encoder):
    pos_embed: Embedding
    ln_embed: Norm


@dataclass(frozen=True)
class Weights(marian.Weights):
    encoder: Encoder
    pos_embed: Embedding
    ln_embed: Norm


def encode(w: Weights, run: Run) -> None:
    encoder = run.at("encoder")
    x = _embed(w, w.encoder, encoder)  # [source, d_model]
    x = run_blocks(x, w.encoder.blocks, block, encoder)
    offer(encoder.tap("out", x), [weights.cross_attn for weights in w.blocks], run)


def embed(w: Weights, run: Run) -> Array:
    return _embed(w, w, run)


def _embed(w: Weights, stack: Weights | Encoder, run: Run) -> Array:
    """The stacks share the tokens' table, and each has its own positions and norm."""
    tokens = run.tap("embed", run.ops.embed(run.ids, w.embed) * w.embed_scale)
    positions = run.ops.embed(run.positions + _UNUSED_POSITIONS, stack.pos_embed)
    return layer_norm(tokens + run.tap("pos_embed", positions), stack.ln_embed, run.at("ln_embed"))


START_AND_END_IDS = (2, 2)


def read_config(settings: Settings) -> MarianConfig:
    return marian.read_config(settings, "bart", 50265)


def read_weights(config: MarianConfig, tensors: Tensors) -> Weights:
    read = Reader(config, tensors)

    def entrance(stack: str) -> tuple[Embedding, Norm]:
        name, rows = root_of(tensors) + stack, config.context + _UNUSED_POSITIONS
        return read.table(f"{name}.embed_positions", rows), read.norm(f"{name}.layernorm_embedding")

    w = marian.read_weights(config, tensors)
    encoder = Encoder(w.encoder.blocks, *entrance("encoder"))
    shared = (w.embed, w.embed_scale, encoder, w.blocks, w.unembed, w.logit_bias)
    return Weights(*shared, *entrance("decoder"))
