"""Counts a model's parameters from its shape alone."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backends import BYTES_PER_WEIGHT, PRECISIONS
from ..checkpoints.locate import locate
from ..checkpoints.tensors import NoTensors
from ..core.config import Config, cache_bytes_per_token
from ..core.trees import factors, flops_per_token, leaves, stored_tensors
from ..core.weights import Norm
from ..display.table import Table
from ..models import FAMILIES
from ..support import checks
from ..support.errors import CheckpointError, InputError
from .loading import config_of, read_family
from .model import Model, runner_of

# Layers, width, heads and context. GPT-3's are from table 2.1 of Brown et al. (2020), where two rows
# disagree with its head width of 128: 1.3B is taken to have 16 heads, not 24, which changes no
# count, and 13B a width of 5,120, not 5,140.
SIZES = {
    "gpt2": (12, 768, 12, 1024),
    "gpt2-medium": (24, 1024, 16, 1024),
    "gpt2-large": (36, 1280, 20, 1024),
    "gpt2-xl": (48, 1600, 25, 1024),
    "gpt3-125m": (12, 768, 12, 2048),
    "gpt3-350m": (24, 1024, 16, 2048),
    "gpt3-760m": (24, 1536, 16, 2048),
    "gpt3-1.3b": (24, 2048, 16, 2048),
    "gpt3-2.7b": (32, 2560, 32, 2048),
    "gpt3-6.7b": (32, 4096, 32, 2048),
    "gpt3-13b": (40, 5120, 40, 2048),
    "gpt3-175b": (96, 12288, 96, 2048),
}
PARTS = ("embeddings", "attention", "feed_forward", "norms")


@dataclass(frozen=True, repr=False)
class Parameters:
    """Exact counts, biases included. `embeddings` covers tokens, positions and an untied W_U."""

    name: str
    config: Config
    embeddings: int
    attention: int
    feed_forward: int
    norms: int
    flops_per_token: int  # with the weights; each earlier token adds `flops_per_context_token`

    @property
    def total(self) -> int:
        return self.embeddings + self.attention + self.feed_forward + self.norms

    @property
    def shares(self) -> dict[str, float]:
        return {part: getattr(self, part) / self.total for part in PARTS}

    @property
    def flops_per_context_token(self) -> int:
        return 4 * self.config.n_layers * self.config.n_heads * self.config.d_head

    @property
    def cache_bytes_per_token(self) -> int:
        return cache_bytes_per_token(self.config)

    def memory(self, precision: str = "f32") -> int:
        """Bytes for the weights, with every parameter at that precision."""
        checks.choice("precision", precision, PRECISIONS)
        return round(self.total * BYTES_PER_WEIGHT[precision])

    def __repr__(self) -> str:
        shares = ", ".join(f"{part} {share:.1%}" for part, share in self.shares.items())
        return f"<{self.name}: {self.total:,} parameters; {shares}>"

    def _repr_html_(self) -> str:
        counts = [getattr(self, part) for part in PARTS]
        columns = {"part": PARTS, "count": counts, "share": self.shares.values()}
        title = f"{self.name}: {self.total:,} parameters"
        return Table.of(title, columns, share=".1%", count=",").html()


def parameters(
    model: Model | str | os.PathLike[str] = "gpt2",
    *,
    n_layers: int | None = None,
    d_model: int | None = None,
    n_heads: int | None = None,
    d_mlp: int | None = None,
    vocab_size: int | None = None,
    context: int | None = None,
) -> Parameters:
    """For a loaded model, any checkpoint, or a GPT-2 or GPT-3 size such as "gpt3-175b".

    The keywords change that shape. No weights are downloaded or allocated.
    """
    name, config = (model.name, model.config) if isinstance(model, Model) else _shape_of(model)
    given = {"n_layers": n_layers, "d_model": d_model, "n_heads": n_heads, "d_mlp": d_mlp}
    given |= {"vocab_size": vocab_size, "context": context}
    if changes := {key: size for key, size in given.items() if size is not None}:
        name, config = f"{name}, reshaped", _reshaped(config, changes)
    weights = FAMILIES[config.family].read_weights(config, NoTensors())
    if isinstance(model, Model) and not changes:
        weights = runner_of(model).weights  # it may have a table that the config does not mention
    blocks = [*weights.blocks, *getattr(getattr(weights, "encoder", None), "blocks", ())]
    attending = tuple((block.attn, getattr(block, "cross_attn", None)) for block in blocks)
    attention = _count(tuple(w for w in leaves(attending) if not isinstance(w, Norm)))
    feed_forward = _count(tuple(block.mlp for block in blocks))
    norms = _count(tuple(w for w in leaves(weights) if isinstance(w, Norm)))
    embeddings = _count(weights) - attention - feed_forward - norms
    flops = flops_per_token(weights)  # with an encoder, for a token of each side
    if "mlp" in config.without:  # a variant keeps idle tensors in the place of what it lacks
        flops, feed_forward = flops - flops_per_token(tuple(block.mlp for block in blocks)), 0
    if "norm" in config.without:
        norms = 0
    if "positions" in config.without:
        embeddings -= _count(getattr(weights, "pos_embed", None))
    return Parameters(name, config, embeddings, attention, feed_forward, norms, flops)


def _shape_of(model: str | os.PathLike[str]) -> tuple[str, Config]:
    name = str(model).lower()
    if name in SIZES and not Path(model, "config.json").is_file():
        keys = ("n_layer", "n_embd", "n_head", "n_positions")
        return name, config_of(dict(zip(keys, SIZES[name], strict=True)))
    if name.startswith(("gpt3", "gpt-3")) and "/" not in name and not Path(model).is_dir():
        raise CheckpointError(f"The named sizes are {checks.listing(list(SIZES), 'and')}.")
    return str(model), read_family(locate(model, "config"))[1]


def _reshaped(config: Config, changes: dict[str, int]) -> Config:
    sizes: dict[str, Any] = {
        key: checks.whole(key, size, 1, 4096 if key == "n_layers" else 2**32)
        for key, size in changes.items()
    }
    width = sizes.get("d_model", config.d_model)
    heads = sizes.setdefault("n_heads", width // math.gcd(width, config.d_head))
    if width % heads:
        raise InputError(f"A width of {width} does not divide into {heads} heads.")
    sizes.setdefault("d_mlp", config.d_mlp * width // config.d_model)
    group_size = math.gcd(heads, config.n_heads // config.n_kv_heads)
    return replace(config, n_kv_heads=heads // group_size, d_head=width // heads, **sizes)


def _count(tree: object) -> int:
    """A tensor that serves twice, as a tied embedding does, counts once."""
    stored = (part for own in stored_tensors(tree) for part in factors(own))
    shapes = {id(tensor): tensor.shape for tensor in stored}
    return sum(map(math.prod, shapes.values()))
