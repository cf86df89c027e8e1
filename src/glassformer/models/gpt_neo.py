"""GPT-Neo (Black et al., 2021), the open model of GPT-3's design, and the family of TinyStories.

Its forward pass is GPT-2's. But in every other block, attention is banded: a position sees only a
sliding window of the latest ones. And scores are not divided by the root of a head's width.
"""

from dataclasses import dataclass

from ..core.config import Settings
from ..core.ops import AttentionRule
from ..core.weights import Tensors
from . import gpt2
from .checkpoint_parts import ACTIVATIONS, FamilyConfig, Reader
from .gpt2 import Block, Weights
from .layers import Attention

embed = gpt2.embed
block = gpt2.block
unembed = gpt2.unembed

START_AND_END_IDS = (50256, 50256)


@dataclass(frozen=True, kw_only=True)
class NeoConfig(FamilyConfig):
    windows: tuple[int | None, ...]  # for each block; None sees the whole past


def read_config(settings: Settings) -> NeoConfig:
    d_model = settings.size("hidden_size", 2048)
    n_heads = settings.size("num_attention_heads", settings.size("num_heads", 16))
    n_layers = settings.size("num_hidden_layers", settings.size("num_layers", 24, 4096), 4096)
    return NeoConfig(
        family="gpt_neo",
        n_layers=n_layers,
        n_heads=n_heads,
        d_model=d_model,
        d_head=settings.head_width(d_model, n_heads),
        d_mlp=settings.size("intermediate_size", 4 * d_model),
        vocab_size=settings.size("vocab_size", 50257),
        context=settings.size("max_position_embeddings", 2048),
        activation=settings.choice("activation_function", "gelu_new", ACTIVATIONS),
        epsilon=settings.number("layer_norm_epsilon", 1e-5),
        windows=_read_windows(settings, n_layers),
        tied=settings.flag("tie_word_embeddings", True),
    )


def _read_windows(settings: Settings, n_layers: int) -> tuple[int | None, ...]:
    """attention_layers has each block's kind. attention_types has runs of them, with counts."""
    windows = {"global": None, "local": settings.size("window_size", 256)}
    runs = settings.get("attention_types", [[["global", "local"], 12]])
    try:
        spelled_out = (kind for kinds, count in runs for kind in kinds * min(count, n_layers + 1))
        chosen = tuple(windows[kind] for kind in settings.get("attention_layers", spelled_out))
    except (KeyError, TypeError, ValueError):
        chosen = ()
    if len(chosen) != n_layers:
        raise settings.error(
            f"attention_layers, or else attention_types, must give 'global' or 'local' for each of "
            f"the {n_layers} blocks."
        )
    return chosen


def read_weights(config: NeoConfig, tensors: Tensors) -> Weights:
    root = "" if "wpe.weight" in tensors else "transformer."
    read, unbiased = Reader(config, tensors), Reader(config, tensors, has_biases=False)

    def read_block(layer: int) -> Block:
        h = f"{root}h.{layer}"
        qkv = unbiased.heads(*(f"{h}.attn.attention.{x}_proj" for x in "qkv"))
        out = read.linear(f"{h}.attn.attention.out_proj", config.d_model, config.d_model)
        window = config.windows[layer % len(config.windows)]  # `params` may ask for more blocks
        attn = Attention(qkv, out, config.n_heads, AttentionRule(scale=1.0, window=window))
        mlp = read.mlp(f"{h}.mlp.c_fc", down=f"{h}.mlp.c_proj")
        return Block(read.norm(f"{h}.ln_1"), attn, read.norm(f"{h}.ln_2"), mlp)

    tokens, unembedding = read.token_tables(f"{root}wte")
    positions = read.table(f"{root}wpe", config.context)
    blocks = tuple(map(read_block, range(config.n_layers)))
    return Weights(tokens, positions, blocks, read.norm(f"{root}ln_f"), unembedding)
