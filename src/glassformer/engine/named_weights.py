"""A model's weights by name, as the checkpoint has them."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..core.checks import listing
from ..core.config import Config
from ..core.errors import MissingNameError
from ..core.weights import Floats, Linear, Norm, Stored

Reader = Callable[[], Floats]


class NamedWeights(Mapping[str, Floats]):
    """Names and axes are TransformerLens's. Each lookup reads a fresh float32 copy from disk.

    W_E [vocab, d_model]     W_pos [pos, d_model]     W_U [d_model, vocab]
    blocks.N.attn.W_Q, W_K, W_V [head, d_model, d_head]      b_Q, b_K, b_V [head, d_head]
    blocks.N.attn.W_O [head, d_head, d_model]                b_O [d_model]
    blocks.N.mlp.W_in [d_model, d_mlp]    b_in    W_out [d_mlp, d_model]    b_out
    blocks.N.ln1, blocks.N.ln2 and ln_final, each with .w (the gain) and .b

    A model has only those that it uses. A gated MLP adds W_gate, and W_K and W_V have a head for
    each group.
    """

    def __init__(self, stored: Any, config: Config) -> None:
        self._readers: dict[str, Reader] = {"W_E": stored.embed.weight.read}
        if not config.d_rotary:
            self._readers["W_pos"] = stored.pos_embed.weight.read
        for layer, block in enumerate(stored.blocks):
            readers = _block_readers(block, config)
            self._readers |= {f"blocks.{layer}.{name}": read for name, read in readers.items()}
        self._readers |= _norm_readers("ln_final", stored.ln_final)
        self._readers["W_U"] = lambda: stored.head.weight.read().T

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            near = get_close_matches(str(name)[:100], self._readers, n=3, cutoff=0.3) or ["W_E"]
            raise MissingNameError(
                f"There is no weight {name!r}. Did you mean {listing([repr(n) for n in near])}? "
                "list(model.weights) has them all."
            )
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return f"<{len(self)} weights: {', '.join(list(self)[:6])}, ...>"


def _block_readers(block: Any, config: Config) -> dict[str, Reader]:
    attn, mlp, d_head = block.attn, block.mlp, config.d_head

    def outputs(stored: Stored, start: int, stop: int) -> Floats:
        return stored.read()[..., start:stop].copy()

    def heads(stored: Stored, start: int, stop: int) -> Floats:
        part = outputs(stored, start * d_head, stop * d_head)
        return np.moveaxis(part.reshape(*part.shape[:-1], -1, d_head), -2, 0).copy()

    def split(
        layer: str, fused: Linear, read: Callable[..., Floats], **sizes: int
    ) -> dict[str, Reader]:
        spans = zip(sizes, pairwise([0, *accumulate(sizes.values())]), strict=True)
        return {
            f"{layer}.{kind}_{name}": partial(read, stored, *span)
            for name, span in spans
            for kind, stored in (("W", fused.weight), ("b", fused.bias))
            if stored is not None
        }

    groups, widening = config.n_kv_heads, ("gate", "in") if config.gated else ("in",)
    return {
        **_norm_readers("ln1", block.ln1),
        **split("attn", attn.qkv, heads, Q=config.n_heads, K=groups, V=groups),
        **split("attn", attn.out, outputs, O=config.d_model),
        "attn.W_O": lambda: attn.out.weight.read().reshape(-1, d_head, config.d_model),
        **_norm_readers("ln2", block.ln2),
        **split("mlp", mlp.up, outputs, **dict.fromkeys(widening, config.d_mlp)),
        **split("mlp", mlp.down, outputs, out=config.d_model),
    }


def _norm_readers(name: str, norm: Norm) -> dict[str, Reader]:
    parts = {f"{name}.w": norm.gain, f"{name}.b": norm.bias}
    return {key: stored.read for key, stored in parts.items() if stored is not None}
