"""A model's weights by name, as the checkpoint has them."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any

from ..core.checks import listing
from ..core.config import Config
from ..core.errors import MissingNameError
from ..core.weights import Floats, Norm

Reader = Callable[[], Floats]


class NamedWeights(Mapping[str, Floats]):
    """Names and axes are TransformerLens's. Each lookup reads a fresh float32 copy from disk.

    W_E [vocab, d_model]     W_pos [pos, d_model]     W_U [d_model, vocab]
    blocks.N.attn.W_Q, W_K, W_V [head, d_model, d_head]      b_Q, b_K, b_V [head, d_head]
    blocks.N.attn.W_O [head, d_head, d_model]                b_O [d_model]
    blocks.N.mlp.W_in [d_model, d_mlp]    b_in    W_out [d_mlp, d_model]    b_out
    blocks.N.ln1, blocks.N.ln2 and ln_final, each with .w (the gain) and .b
    """

    def __init__(self, stored: Any, config: Config) -> None:
        self._readers: dict[str, Reader] = {
            "W_E": stored.embed.weight.read,
            "W_pos": stored.pos_embed.weight.read,
        }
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
    attn, mlp, heads = block.attn, block.mlp, (config.n_heads, config.d_head)

    def projection(part: int) -> Floats:
        fused: Floats = attn.qkv.weight.read().reshape(config.d_model, 3, *heads)
        return fused[:, part].swapaxes(0, 1).copy()

    def offset(part: int) -> Floats:
        fused: Floats = attn.qkv.bias.read().reshape(3, *heads)
        return fused[part, :]

    return {
        **_norm_readers("ln1", block.ln1),
        **{f"attn.W_{name}": partial(projection, part) for part, name in enumerate("QKV")},
        **{f"attn.b_{name}": partial(offset, part) for part, name in enumerate("QKV")},
        "attn.W_O": lambda: attn.out.weight.read().reshape(*heads, config.d_model),
        "attn.b_O": attn.out.bias.read,
        **_norm_readers("ln2", block.ln2),
        "mlp.W_in": mlp.up.weight.read,
        "mlp.b_in": mlp.up.bias.read,
        "mlp.W_out": mlp.down.weight.read,
        "mlp.b_out": mlp.down.bias.read,
    }


def _norm_readers(name: str, norm: Norm) -> dict[str, Reader]:
    return {f"{name}.w": norm.gain.read, f"{name}.b": norm.bias.read}
