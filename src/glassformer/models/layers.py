"""The steps that all families share, written out once.

When no tap inside a norm or attention is read or edited, the backend runs one fused kernel.
On the native backend, both ways give the same bits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..core.naming import Named, split_outputs
from ..core.ops import Activation, Array, AttentionRule, Ops, Span
from ..core.run import Run
from ..core.weights import Alibi, Linear, Norm, RelativeBias, Rotary

HEAD_INPUTS = ("q_input", "k_input", "v_input")


@dataclass(frozen=True)
class Attention:
    qkv: Linear  # its outputs are every head's query, then the keys, then the values
    out: Linear
    n_heads: int
    rule: AttentionRule
    rotary: Rotary | None = None
    n_groups: int = 0  # of heads that share a key and a value, in grouped-query attention
    bias: RelativeBias | None = None
    alibi: Alibi | None = None

    @property
    def compared(self) -> tuple[str, str]:
        """The taps of the queries and keys that feed the scores."""
        return ("rot_q", "rot_k") if self.rotary else ("q", "k")

    def named_weights(self) -> dict[str, Named]:
        groups = self.n_groups or self.n_heads
        d_head = self.out.weight.shape[0] // self.n_heads
        named = split_outputs(self.qkv, {"Q": self.n_heads, "K": groups, "V": groups}, d_head)
        named |= split_outputs(self.out, {"O": 1})
        named["W_O"] = Named(self.out.weight, lambda w: w.reshape(self.n_heads, d_head, -1))
        return named


@dataclass(frozen=True)
class CrossAttention:
    q: Linear
    kv: Linear  # its outputs are every head's key, then the values
    out: Linear
    n_heads: int
    rule: AttentionRule

    def named_weights(self) -> dict[str, Named]:
        d_head = self.out.weight.shape[0] // self.n_heads
        named = split_outputs(self.q, {"Q": 1}, d_head) | split_outputs(self.out, {"O": 1})
        named |= split_outputs(self.kv, {"K": 1, "V": 1}, d_head)
        named["W_O"] = Named(self.out.weight, lambda w: w.reshape(self.n_heads, d_head, -1))
        return named


@dataclass(frozen=True)
class Mlp:
    up: Linear
    down: Linear
    activation: Activation
    gated: bool = False  # then `up` gives the gate's outputs, and as many again

    def named_weights(self) -> dict[str, Named]:
        widened = {"gate": 1, "in": 1} if self.gated else {"in": 1}
        return split_outputs(self.up, widened) | split_outputs(self.down, {"out": 1})


class BeforeNorm(NamedTuple):
    """The residual stream and the norm that it went through, for edits of one head's input."""

    stream: Array
    normalize: Callable[[Array, Norm], Array]
    norm: Norm | None


def layer_norm(x: Array, w: Norm, run: Run) -> Array:
    """Give each position's vector mean 0 and variance 1, then a learned gain and bias."""
    if run.lacks("norm"):
        return _no_norm(x, run, has_mean=True)
    if not run.watches("mean", "scale", "normalized"):
        return run.tap("out", run.ops.layer_norm(x, w))
    centred = x - run.tap("mean", run.ops.mean(x))
    scale = run.tap("scale", run.ops.root_mean_square(centred, w.epsilon))  # [pos, 1]
    return run.tap("out", run.tap("normalized", centred / scale) * w.loaded.weight + w.loaded.bias)


def rms_norm(x: Array, w: Norm, run: Run) -> Array:
    """Layer norm without the centring and the bias."""
    if run.lacks("norm"):
        return _no_norm(x, run, has_mean=False)
    if not run.watches("scale", "normalized"):
        return run.tap("out", run.ops.rms_norm(x, w))
    scale = run.tap("scale", run.ops.root_mean_square(x, w.epsilon))  # [pos, 1]
    return run.tap("out", run.tap("normalized", x / scale) * w.loaded.weight)


def _no_norm(x: Array, run: Run, has_mean: bool) -> Array:
    """The same taps, with a mean of 0 and a scale of 1."""
    if run.watches("mean", "scale", "normalized"):
        zeros = run.ops.array(np.zeros((*x.shape[:-1], 1), np.float32))
        centred = x - run.tap("mean", zeros) if has_mean else x
        x = run.tap("normalized", centred / run.tap("scale", zeros + 1))
    return run.tap("out", x)


def project_heads(x: Array, w: Attention, run: Run, before: BeforeNorm) -> Array:
    """Every head's query, then the keys, then the values, from the normed stream: [pos, all of those].

    The taps `q_input`, `k_input` and `v_input` hold a copy of the stream for each head, as it was
    before that norm. An edit of one head's copy then reaches that head alone.
    """
    qkv = run.ops.linear(x, w.qkv)
    if not run.watches(*HEAD_INPUTS):
        return qkv
    ops = run.ops
    stream, normalize, norm = before
    groups = w.n_groups or w.n_heads
    d_head = w.out.weight.shape[0] // w.n_heads
    start = 0
    matrix = cache(partial(ops.matrix, w.qkv))
    for name, heads in zip(HEAD_INPUTS, (w.n_heads, groups, groups), strict=True):
        own = slice(start, start + heads * d_head)
        start = own.stop
        if not run.watches(name):
            continue
        copies = stream[:, None] * ops.array(np.ones((heads, 1), np.float32))
        edited = run.tap(name, copies)  # [pos, head, d_model]
        if edited is not copies:
            if norm is None or run.lacks("norm"):
                change = edited - copies
            else:
                change = normalize(edited, norm) - normalize(stream, norm)[:, None]
            weights = matrix()[:, own].reshape(-1, heads, d_head)
            moved = ops.matmul(change.swapaxes(0, 1), weights.swapaxes(0, 1)).swapaxes(0, 1)
            qkv = ops.copy(qkv)
            qkv[:, own] = qkv[:, own] + moved.reshape(len(x), -1)
    return qkv


def rotate(x: Array, w: Attention, run: Run) -> Array:
    """RoPE: rotate each pair of a head's dimensions by the position times that pair's frequency.

    A rotated query's dot product with a rotated key then depends on their relative position.
    """
    assert w.rotary is not None
    return x if run.lacks("positions") else run.ops.rotate(x, run.by_position(w.rotary.table))


def attend(q: Array, k: Array, v: Array, w: Attention, run: Run) -> Array:
    """Each position reads from itself and from its own sequence's past, which the KV cache holds."""
    bias = run.ops.array(w.alibi.table) if w.alibi else None
    return attend_to(q, run.append_cache(k, v), w.rule, run, bias)


def attend_to(
    q: Array, spans: Sequence[Span], rule: AttentionRule, run: Run, bias: Array = None
) -> Array:
    """Attention over cached keys and values. `bias` is added to the scores: [offset, head]."""
    ops, rule = run.ops, rule.without(run.lacks)
    bias = None if run.lacks("positions") else bias
    z = _fused(q, spans, rule, run, bias)
    if z is not None:
        return z
    mixtures = []
    for (rows, alone), span in zip(run.sequences(), spans, strict=True):
        z = _fused(q[rows], [span], rule, alone, bias)
        if z is None:
            z = attention_steps(q[rows], *ops.read_cache(span[0]), rule, alone, bias)
        mixtures.append(z)
    return ops.concatenate(mixtures)  # [pos, head, d_head]


def _fused(
    q: Array, spans: Sequence[Span], rule: AttentionRule, run: Run, bias: Array
) -> Array | None:
    """The fused kernel, unless scores or the pattern are tapped, or an edit has made a NaN."""
    if not run.ops.fused_attention or run.watches("scores", "pattern"):
        return None
    z = run.ops.fused_attention(q, spans, rule, bias)
    return None if z is not None and run.is_edited and (z != z).any() else z


def attention_steps(
    q: Array, k: Array, v: Array, rule: AttentionRule, run: Run, bias: Array = None
) -> Array:
    """Attention for one sequence. No edit can show a query a key that the rule hides."""
    ops = run.ops

    def mask(x: Array, fill: float) -> Array:
        if rule.causal:
            return ops.causal_mask(x, fill, rule.window)
        if rule.window:
            x = ops.copy(x)
            x[:, abs(np.arange(x.shape[2]) - run.positions[:, None]) >= rule.window] = fill
        return x

    if k.shape[1] < q.shape[1]:  # give each head its group's keys and values
        groups = np.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
        k, v = k[:, groups], v[:, groups]
    q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))  # [head, pos, d_head]
    scores = ops.matmul(q, k.swapaxes(1, 2)) * rule.scale  # [head, query, key]
    if rule.soft_cap:
        scores = ops.soft_cap(scores, rule.soft_cap)
    if bias is not None:
        offsets = np.arange(k.shape[1]) - run.positions[:, None] + len(bias) // 2  # [query, key]
        scores = scores + bias.swapaxes(0, 1)[:, offsets.clip(0, len(bias) - 1)]
    scores = run.tap("scores", mask(scores, -math.inf), after_edit=partial(mask, fill=-math.inf))
    pattern = run.tap("pattern", ops.softmax(scores), after_edit=partial(mask, fill=0))
    return _mix(pattern, v, ops).swapaxes(0, 1)  # [query, head, d_head]


def _mix(pattern: Array, v: Array, ops: Ops) -> Array:
    """pattern @ v, where a non-finite value reaches only the queries that attend to it."""
    is_not_finite = ~(abs(v) < math.inf)
    if not is_not_finite.any():
        return ops.matmul(pattern, v)
    whole = ops.copy(v)
    whole[is_not_finite] = 0
    z = ops.matmul(pattern, whole)
    z[ops.matmul(abs(pattern), ops.adopt(is_not_finite)) > 0] = math.nan
    return z


def merge_heads(z: Array, w: Linear, run: Run) -> Array:
    """Project the heads' mixtures back to the residual stream, and add them up."""
    if len(run.segments) > 1 and run.watches("result"):  # it is large, so only for those who ask
        merged = [merge_heads(z[rows], w, alone) for rows, alone in run.sequences()]
        return run.ops.concatenate(merged)
    positions, heads, _ = z.shape
    out = run.ops.linear(z.reshape(positions, -1), w)  # [pos, d_model]
    if not run.watches("result"):
        return out
    # A head's own write is what the projection gives when all the other heads are zero.
    solos = z[:, None] * run.ops.array(np.eye(heads, dtype=np.float32)[:, :, None])
    result = run.ops.linear(solos.reshape(positions, heads, -1), w.without_bias())
    edited = run.tap("result", result)  # [pos, head, d_model]
    return out if edited is result else out + (edited - result).sum(1)
