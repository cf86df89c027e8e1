"""The ops on PyTorch: for a GPU, and for gradients. Nothing is written in place, not even the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.optim.adamw import adamw

from ..core.ops import Activation, Array, AttentionRule, FusedAttention, LayerCache, Ops, Span
from ..core.trees import Tree, load_leaves
from ..core.weights import (
    Embedding,
    Floats,
    FusedTensor,
    Ints,
    LazyTensor,
    Leaf,
    Linear,
    LiveTensor,
    Loaded,
    Norm,
    Source,
    Unembedding,
)
from ..support.errors import InputError
from ..support.foreign import as_numpy
from ..support.machine import available_memory
from .autodiff.steps import AdamStep

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass
class KeyValues:
    keys: Array = None  # [pos, head, d_head]
    values: Array = None
    batch: tuple[Array, Array] | None = None  # all rows, if the sequences are new and equally long


def open_device(name: str) -> Any:
    try:
        device = torch.device(name)
        if device.type not in ("cpu", "cuda", "mps"):
            raise ValueError("the kinds are cpu, cuda and mps")
        torch.zeros(1, device=device)
    except Exception as error:  # torch raises several kinds
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"The device {name!r} cannot be used: {reason}. Try the device cpu."
        ) from None
    return device


class TorchOps(Ops):
    name = "torch"

    def __init__(
        self, precision: str, threads: int | None, device: str, dropout: float = 0.0
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.precision, self.threads = precision, torch.get_num_threads()
        self.device = str(open_device(device))
        self.dropout = dropout  # of attention weights, in training
        self.fused_attention: FusedAttention | None = self._attend
        self._dtype = _DTYPES[precision]  # of the products; all else is float32

    def prepare(self, weights: Tree, source: Source | None = None) -> Tree:
        made: dict[tuple[int, Any], Array] = {}  # so that a tied unembedding is held once

        def tensor(part: LazyTensor | None, dtype: Any = torch.float32) -> Array:
            if part is not None and (id(part), dtype) not in made:
                made[id(part), dtype] = self._tensor(part).to(dtype)
            return made.get((id(part), dtype))

        def load(leaf: Leaf) -> Loaded:
            if isinstance(leaf, Unembedding) and self._dtype != torch.float32:
                # GPT-2's logits lie near -100, where bf16 moves in steps of 0.5. So the mean row is
                # taken out of the product, and its share is added in float32.
                mean = tensor(leaf.weight).mean(0, keepdim=True)
                return Loaded((tensor(leaf.weight) - mean).to(self._dtype), mean)
            if isinstance(leaf, Norm) and leaf.bias is None:
                return Loaded(tensor(leaf.weight), torch.zeros_like(tensor(leaf.weight)))
            dtype = self._dtype if isinstance(leaf, Linear) else torch.float32
            return Loaded(tensor(leaf.weight, dtype), tensor(leaf.bias, dtype))

        return load_leaves(load, weights)

    def _tensor(self, stored: LazyTensor) -> Array:
        if isinstance(stored, FusedTensor):
            parts = [self._tensor(part) for part in stored.parts]
            return stored.arrange(torch.cat(parts) if len(parts) > 1 else parts[0])
        if isinstance(stored, LiveTensor):
            return stored.tensor
        return torch.from_numpy(stored.read()).to(self.device)

    def array(self, values: Floats) -> Array:
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def adopt(self, values: object) -> Array:
        if isinstance(values, torch.Tensor):
            return values.to(self.device, torch.float32)
        return self.array(as_numpy(values).astype(np.float32))

    def free_memory(self) -> float:
        if self.device.startswith("cuda"):
            cuda = torch.cuda  # the driver counts torch's cache as taken, but torch can reuse it
            cached = cuda.memory_reserved(self.device) - cuda.memory_allocated(self.device)
            return float(cuda.mem_get_info(self.device)[0] + cached)
        return available_memory()  # which Apple's GPU shares

    def numpy(self, x: Array) -> Floats:
        values: Floats = x.detach().cpu().numpy()
        return values

    def copy(self, x: Array) -> Array:
        return x.clone()

    def concatenate(self, parts: Sequence[Array]) -> Array:
        return torch.cat(list(parts))

    def embed(self, ids: Ints | list[int], w: Embedding) -> Array:
        return functional.embedding(torch.as_tensor(ids, device=self.device), w.loaded.weight)

    def linear(self, x: Array, w: Linear) -> Array:
        weight, bias = w.loaded.weight, w.loaded.bias
        return functional.linear(x.to(self._dtype), weight.T, bias).float()

    def unembed(self, x: Array, w: Unembedding) -> Array:
        rows, mean = w.loaded.weight, w.loaded.bias
        logits = (x.to(self._dtype) @ rows.T).float()
        return logits if mean is None else logits + x @ mean.T

    def layer_norm(self, x: Array, w: Norm) -> Array:
        return functional.layer_norm(x, x.shape[-1:], w.loaded.weight, w.loaded.bias, w.epsilon)

    def rms_norm(self, x: Array, w: Norm) -> Array:
        return functional.rms_norm(x, x.shape[-1:], w.loaded.weight, w.epsilon)

    def rotate(self, x: Array, cos_sin: Array) -> Array:
        cos, sin = cos_sin[:, None].chunk(2, -1)
        a, b, rest = x.split([cos.shape[-1], cos.shape[-1], x.shape[-1] - cos_sin.shape[-1]], -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def activate(self, x: Array, activation: Activation) -> Array:
        return _ACTIVATIONS[activation](x)

    def soft_cap(self, x: Array, cap: float) -> Array:
        return cap * (x / cap).tanh()

    def softmax(self, x: Array) -> Array:
        is_empty = x.isneginf().all(-1, keepdim=True)
        return x.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)

    def log_softmax(self, x: Array) -> Array:
        return x.log_softmax(-1)

    def causal_mask(self, x: Array, fill: float, window: int | None = None) -> Array:
        return x.masked_fill(~self._visible(x.shape[-2], x.shape[-1], window), fill)

    def mean(self, x: Array) -> Array:
        return x.mean(-1, keepdim=True)

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return (self.mean(x * x) + epsilon).sqrt()

    def log_sum_exp(self, x: Array) -> Array:
        return x.logsumexp(-1, keepdim=True)

    def matrix(self, w: Linear) -> Array:
        return w.loaded.weight.float()

    def recording(self) -> Any:
        return torch.enable_grad()

    def resting(self) -> Any:
        return torch.no_grad()

    def watch(self, x: Array) -> Array:
        return x.clone() if x.requires_grad else x.clone().requires_grad_()

    def is_differentiable(self, x: Any) -> bool:
        return bool(torch.is_tensor(x) and x.numel() == 1 and x.requires_grad)

    def gradients(self, outputs: Sequence[Array], watched: Sequence[Array]) -> list[Floats]:
        found = torch.autograd.grad(outputs, watched, allow_unused=True, materialize_grads=True)
        return [self.numpy(grad).copy() for grad in found]

    @property
    def plain(self) -> Ops:
        """For a pass that needs no gradients."""
        return self

    def parameter(self, values: Floats) -> Array:
        return torch.nn.Parameter(self.array(values))

    def cross_entropy(self, logits: Array, targets: Ints) -> Array:
        return functional.cross_entropy(
            logits, torch.from_numpy(targets).to(self.device), reduction="sum"
        )

    def gradient_norm(self, parameters: Sequence[Array]) -> float:
        return float(torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters]))

    def moment(self, values: Floats) -> Array:
        return self.array(values)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def adamw(
        self, parameters: Sequence[Array], moments: Sequence[Any], number: int, step: AdamStep
    ) -> None:
        means, squares = map(list, zip(*moments, strict=True))
        adamw(
            list(parameters),
            [parameter.grad.contiguous() for parameter in parameters],
            means,
            squares,
            [],
            list(torch.full([len(parameters)], number - 1.0, device=self.device)),
            fused=True,
            grad_scale=torch.tensor(1 / step.scale, device=self.device),
            amsgrad=False,
            beta1=step.beta1,
            beta2=step.beta2,
            lr=step.rate,
            weight_decay=(1 - step.kept) / (step.rate or 1),
            eps=step.epsilon,
            maximize=False,
        )

    def dropping(self, rate: float, seed: int) -> "TorchOps":
        torch.manual_seed(seed)
        return TorchOps(self.precision, None, self.device, rate)

    def drop(self, x: Array, *_: object) -> Array:
        return functional.dropout(x, self.dropout)

    def new_cache(self, heads: int, d_head: int, capacity: int) -> LayerCache:
        return KeyValues()

    def copy_cache(
        self, target: LayerCache, source: LayerCache, length: int, same: int = 0
    ) -> None:
        target.keys, target.values = source.keys[:length], source.values[:length]

    def append_cache(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        counts = [count for _, _, count in spans]
        is_even = all(position == 0 and count == counts[0] for _, position, count in spans)
        parts = zip(spans, keys.split(counts), values.split(counts), strict=True)
        for (cache, position, _), k, v in parts:
            cache.keys = torch.cat([cache.keys[:position], k]) if position else k
            cache.values = torch.cat([cache.values[:position], v]) if position else v
            cache.batch = (keys, values) if is_even else None

    def read_cache(self, cache: LayerCache) -> tuple[Array, Array]:
        return cache.keys, cache.values

    def _attend(
        self, queries: Array, spans: Sequence[Span], rule: AttentionRule, bias: Array = None
    ) -> Array | None:
        if not rule.causal or bias is not None:
            return None
        if (batch := spans[0][0].batch) and len(batch[0]) == len(queries):
            return self._mix(len(spans), rule, queries, *batch)
        parts = zip(queries.split([count for _, _, count in spans]), spans, strict=True)
        return torch.cat([self._mix(1, rule, q, *self.read_cache(span[0])) for q, span in parts])

    def _mix(self, sequences: int, rule: AttentionRule, *rows: Array) -> Array:
        q, k, v = (x.unflatten(0, (sequences, -1)).transpose(1, 2).to(self._dtype) for x in rows)
        queries = q.shape[2]
        keys = k.shape[2]
        group_size = q.shape[1] // k.shape[1]
        # On a GPU, only the unfused kernel supports GQA in float32 or with a mask.
        if group_size > 1 and (rule.soft_cap or self.device != "cpu"):
            k = k.repeat_interleave(group_size, 1)
            v = v.repeat_interleave(group_size, 1)
        if rule.soft_cap:  # which torch's own kernel lacks
            scores = self.soft_cap((q @ k.mT).float() * rule.scale, rule.soft_cap)
            pattern = self.softmax(self.causal_mask(scores, -torch.inf, rule.window))
            mixed = functional.dropout(pattern, self.dropout).to(v.dtype) @ v
        else:
            needs_mask = 1 < queries < keys or (rule.window or keys) < keys
            mixed = functional.scaled_dot_product_attention(
                q,
                k,
                v,
                self._visible(queries, keys, rule.window) if needs_mask else None,
                self.dropout,
                is_causal=queries == keys and not needs_mask,
                scale=rule.scale,
                enable_gqa=k.shape[1] < q.shape[1],
            )
        return mixed.transpose(1, 2).flatten(0, 1).float()

    def _visible(self, queries: int, keys: int, window: int | None) -> Array:
        everything = torch.ones(queries, keys, dtype=torch.bool, device=self.device)
        return everything.tril(keys - queries).triu(keys - queries - (window or keys) + 1)
