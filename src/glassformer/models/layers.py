"""The steps that all families share, written out once.

When nobody is looking at the steps of a norm or of attention, the backend does them in one call.
On the native backend, both ways give the same bits.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.config import Config
from ..core.ops import Activation, Array
from ..core.run import Run
from ..core.weights import Embedding, Head, Linear, Norm, Rotary, Tensors

# By the names that transformers gives them.
ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclass(frozen=True)
class Attention:
    qkv: Linear  # its outputs are every head's query, then the keys, then the values
    out: Linear
    n_heads: int
    scale: float  # of the scores
    rotary: Rotary | None = None
    n_groups: int = 0  # of heads that share a key and a value, in a family that has such groups


@dataclass(frozen=True)
class Mlp:
    up: Linear  # in a gated MLP, its outputs are the gate's and then as many again
    down: Linear
    activation: Activation


def layer_norm(x: Array, w: Norm, run: Run) -> Array:
    """Give each position's vector mean 0 and variance 1, then a learned gain and bias."""
    if not run.watches("mean", "scale", "normalized"):
        return run.tap("out", run.ops.layer_norm(x, w))
    centred = x - run.tap("mean", run.ops.mean(x))
    scale = run.tap("scale", run.ops.root_mean_square(centred, w.epsilon))  # [pos, 1]
    normalized = run.tap("normalized", centred / scale)
    return run.tap("out", normalized * w.gain + w.bias)


def rms_norm(x: Array, w: Norm, run: Run) -> Array:
    """Layer norm without the centring and the bias."""
    if not run.watches("scale", "normalized"):
        return run.tap("out", run.ops.rms_norm(x, w))
    scale = run.tap("scale", run.ops.root_mean_square(x, w.epsilon))  # [pos, 1]
    return run.tap("out", run.tap("normalized", x / scale) * w.gain)


def rotate(x: Array, w: Attention, run: Run) -> Array:
    """Turn pairs of each head's numbers, each at its own rate, by an angle that grows with position.

    A turned query's dot product with a turned key then depends only on how far apart they stand.
    """
    assert w.rotary is not None
    return run.ops.rotate(x, run.turns(w.rotary))


def attend(q: Array, k: Array, v: Array, scale: float, run: Run) -> Array:
    """Each position reads from itself and from its own sequence's past, which the cache holds."""
    ops, spans = run.ops, run.remember(k, v)
    if ops.fused_attention and not run.watches("scores", "pattern"):
        return ops.fused_attention(q, spans, scale)
    mixtures = [
        ops.fused_attention(q[rows], [span], scale)
        if ops.fused_attention and not alone.watches("scores", "pattern")
        else attention_steps(q[rows], *ops.recall(span[0]), scale, alone)
        for (rows, alone), span in zip(run.sequences(), spans, strict=True)
    ]
    return ops.concatenate(mixtures)  # [pos, head, d_head]


def attention_steps(q: Array, k: Array, v: Array, scale: float, run: Run) -> Array:
    """Attention for one sequence. No edit can make a position see its future."""
    ops = run.ops
    hide_future = partial(ops.causal_mask, fill=-math.inf)
    if k.shape[1] < q.shape[1]:  # give each head its group's keys and values
        groups = np.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
        k, v = k[:, groups], v[:, groups]
    q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))  # [head, pos, d_head]
    scores = ops.matmul(q, k.swapaxes(1, 2)) * scale  # [head, query, key]
    scores = run.tap("scores", hide_future(scores), after_edit=hide_future)
    pattern = run.tap("pattern", ops.softmax(scores), after_edit=partial(ops.causal_mask, fill=0))
    return ops.matmul(pattern, v).swapaxes(0, 1)  # [query, head, d_head]


def merge_heads(z: Array, w: Linear, run: Run) -> Array:
    """Project the heads' mixtures back to the residual stream, and add them up."""
    if len(run.segments) > 1 and run.watches("result"):  # it is large, so only for those who ask
        return run.ops.concatenate(
            [merge_heads(z[rows], w, alone) for rows, alone in run.sequences()]
        )
    positions, heads, _ = z.shape
    out = run.ops.linear(z.reshape(positions, -1), w)  # [pos, d_model]
    if not run.watches("result"):
        return out
    # A head's own write is what the projection gives when all the other heads are silent.
    solos = z[:, None] * run.ops.array(np.eye(heads, dtype=np.float32)[:, :, None])
    result = run.ops.linear(solos.reshape(positions * heads, -1), Linear(w.weight, None))
    result = result.reshape(positions, heads, -1)  # [pos, head, d_model]
    edited = run.tap("result", result)
    return out if edited is result else out + (edited - result).sum(1)


def embedding_and_head(
    config: Config, tensors: Tensors, tied: bool, embed_name: str, head_name: str
) -> tuple[Embedding, Head]:
    """Tied weights are saved once, under either name."""
    shape = (config.vocab_size, config.d_model)
    if tied and head_name in tensors and embed_name not in tensors:
        embed_name = head_name
    tokens = tensors.get(embed_name, *shape)
    has_own_head = head_name != embed_name and (not tied or head_name in tensors)
    return Embedding(tokens), Head(tensors.get(head_name, *shape) if has_own_head else tokens)
