"""The steps that all families share, written out once.

When nobody is looking at the steps of a norm or of attention, the backend does them in one call.
On the native backend, both ways give the same bits.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.ops import Activation, Array
from ..core.run import Run
from ..core.weights import Linear, Norm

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


@dataclass(frozen=True)
class Mlp:
    up: Linear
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


def attend(q: Array, k: Array, v: Array, scale: float, run: Run) -> Array:
    """Each position reads from itself and from its own sequence's past, which the cache holds."""
    ops, spans = run.ops, run.remember(k, v)
    if ops.fused_attention and not run.watches("scores", "pattern"):
        return ops.fused_attention(q, spans, scale)
    mixtures = [
        attention_steps(q[rows], *ops.recall(memory), scale, alone)
        for (rows, alone), (memory, _, _) in zip(run.sequences(), spans, strict=True)
    ]
    return ops.concatenate(mixtures)  # [pos, head, d_head]


def attention_steps(q: Array, k: Array, v: Array, scale: float, run: Run) -> Array:
    """Attention for one sequence. No edit can make a position see its future."""
    ops = run.ops
    hide_future = partial(ops.causal_mask, fill=-math.inf)
    q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))  # [head, pos, d_head]
    scores = ops.matmul(q, k.swapaxes(1, 2)) * scale  # [head, query, key]
    scores = run.tap("scores", hide_future(scores), after_edit=hide_future)
    pattern = run.tap("pattern", ops.softmax(scores), after_edit=partial(ops.causal_mask, fill=0))
    return ops.matmul(pattern, v).swapaxes(0, 1)  # [query, head, d_head]


def merge_heads(z: Array, w: Linear, run: Run) -> Array:
    """Project the heads' mixtures back to the residual stream, and add them up."""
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
