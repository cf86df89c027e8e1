"""The ops on PyTorch: for a GPU, and for gradients. Nothing is written in place, not even the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from ..core.errors import InputError
from ..core.ops import Activation, Array, Memory, Span
from ..core.weights import (
    Embedding,
    Floats,
    Head,
    Ints,
    Joined,
    Leaf,
    Linear,
    Norm,
    Source,
    Stored,
    map_leaves,
)

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass(frozen=True)
class Live:
    """Stands in for a stored tensor, so that gradients reach it through whatever is made from it."""

    tensor: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def read(self, start: int = 0, stop: int | None = None) -> Floats:
        values: Floats = self.tensor[start:stop].detach().cpu().numpy().copy()
        return values


@dataclass(frozen=True)
class _Rows:
    """An output head. GPT-2's logits lie near -100, where bf16 moves in steps of 0.5. So there the
    mean row is taken out of the product, and its share is added in float32."""

    rows: Array
    mean: Array | None


@dataclass
class KeyValues:
    keys: Array = None  # [pos, head, d_head]
    values: Array = None
    batch: tuple[Array, Array] | None = None  # all rows', if all sequences are new and equally long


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


class TorchOps:
    name = "torch"

    def __init__(
        self, precision: str, threads: int | None, device: str, dropout: float = 0.0
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        self.precision, self.threads = precision, torch.get_num_threads()
        self.device, self.dropout = (
            open_device(device),
            dropout,
        )  # of attention weights, in training
        self.fused_attention: Callable[[Array, Sequence[Span], float], Array] | None = self._attend
        self._dtype = _DTYPES[precision]  # of the products; all else is float32

    def prepare(self, stored: Any, source: Source | None = None) -> Any:
        made: dict[tuple[int, Any], Array] = {}  # so that a tied head is held once

        def tensor(part: Stored | None, dtype: Any = torch.float32) -> Array:
            if part is not None and (id(part), dtype) not in made:
                made[id(part), dtype] = self._tensor(part).to(dtype)
            return made.get((id(part), dtype))

        def prepare_leaf(leaf: Leaf) -> Leaf:
            match leaf:
                case Linear(weight, bias):
                    return Linear(tensor(weight, self._dtype), tensor(bias, self._dtype))
                case Norm(gain, bias, epsilon):
                    return Norm(tensor(gain), tensor(bias), epsilon)
                case Embedding(weight):
                    return Embedding(tensor(weight))
                case Head(weight) if self._dtype == torch.float32:
                    return Head(_Rows(tensor(weight), None))
                case Head(weight):
                    mean = tensor(weight).mean(0, keepdim=True)
                    return Head(_Rows((tensor(weight) - mean).to(self._dtype), mean))

        return map_leaves(prepare_leaf, stored)

    def _tensor(self, stored: Stored) -> Array:
        if isinstance(stored, Joined):
            parts = [self._tensor(part) for part in stored.parts]
            return stored.arrange(torch.cat(parts) if len(parts) > 1 else parts[0])
        return (
            stored.tensor
            if isinstance(stored, Live)
            else torch.from_numpy(stored.read()).to(self.device)
        )

    def array(self, values: Floats) -> Array:
        return torch.from_numpy(values.copy()).to(self.device)

    def numpy(self, x: Array) -> Floats:
        values: Floats = x.detach().cpu().numpy()
        return values

    def copy(self, x: Array) -> Array:
        return x.clone()

    def concatenate(self, parts: Sequence[Array]) -> Array:
        return torch.cat(list(parts))

    def embed(self, ids: Ints, w: Embedding) -> Array:
        return functional.embedding(torch.as_tensor(ids, device=self.device), w.weight)

    def linear(self, x: Array, w: Linear) -> Array:
        x = x.to(self._dtype)
        return (x @ w.weight if w.bias is None else torch.addmm(w.bias, x, w.weight)).float()

    def unembed(self, x: Array, w: Head) -> Array:
        logits = (x.to(self._dtype) @ w.weight.rows.T).float()
        return logits if w.weight.mean is None else logits + x @ w.weight.mean.T

    def select(self, w: Head, ids: Sequence[int]) -> Head:
        return Head(_Rows(w.weight.rows[list(ids)], w.weight.mean))

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def layer_norm(self, x: Array, w: Norm) -> Array:
        return functional.layer_norm(x, x.shape[-1:], w.gain, w.bias, w.epsilon)

    def rms_norm(self, x: Array, w: Norm) -> Array:
        return functional.rms_norm(x, x.shape[-1:], w.gain, w.epsilon)

    def rotate(self, x: Array, turns: Array) -> Array:
        cos, sin = turns[:, None].chunk(2, -1)
        a, b, rest = x.split([cos.shape[-1], cos.shape[-1], x.shape[-1] - turns.shape[-1]], -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def activate(self, x: Array, activation: Activation) -> Array:
        return _ACTIVATIONS[activation](x)

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def causal_mask(self, x: Array, fill: float) -> Array:
        return x.masked_fill(~self._visible(*x.shape[-2:]), fill)

    def mean(self, x: Array) -> Array:
        return x.mean(-1, keepdim=True)

    def root_mean_square(self, x: Array, epsilon: float) -> Array:
        return (self.mean(x * x) + epsilon).sqrt()

    def log_sum_exp(self, x: Array) -> Array:
        return x.logsumexp(-1, keepdim=True)

    def new_memory(self, heads: int, d_head: int, capacity: int) -> Memory:
        return KeyValues()

    def copy_memory(self, target: Memory, source: Memory, length: int) -> None:
        target.keys, target.values = source.keys[:length], source.values[:length]

    def remember(self, keys: Array, values: Array, spans: Sequence[Span]) -> None:
        counts = [count for _, _, count in spans]
        is_even = all(position == 0 and count == counts[0] for _, position, count in spans)
        for (memory, position, _), k, v in zip(
            spans, keys.split(counts), values.split(counts), strict=True
        ):
            if position:
                k, v = (
                    torch.cat([memory.keys[:position], k]),
                    torch.cat([memory.values[:position], v]),
                )
            memory.keys, memory.values, memory.batch = k, v, (keys, values) if is_even else None

    def recall(self, memory: Memory) -> tuple[Array, Array]:
        return memory.keys, memory.values

    def _attend(self, queries: Array, spans: Sequence[Span], scale: float) -> Array:
        if (batch := spans[0][0].batch) and len(batch[0]) == len(queries):
            return self._mix(len(spans), scale, queries, *batch)
        parts = zip(queries.split([count for _, _, count in spans]), spans, strict=True)
        return torch.cat([self._mix(1, scale, q, *self.recall(span[0])) for q, span in parts])

    def _mix(self, sequences: int, scale: float, *rows: Array) -> Array:
        q, k, v = (x.unflatten(0, (sequences, -1)).transpose(1, 2).to(self._dtype) for x in rows)
        queries, keys = q.shape[2], k.shape[2]
        mask = self._visible(queries, keys) if 1 < queries < keys else None
        mixed = functional.scaled_dot_product_attention(
            q,
            k,
            v,
            mask,
            self.dropout,
            is_causal=queries == keys,
            scale=scale,
            enable_gqa=k.shape[1] < q.shape[1],
        )
        return mixed.transpose(1, 2).flatten(0, 1).float()

    def _visible(self, queries: int, keys: int) -> Array:
        return torch.ones(queries, keys, dtype=torch.bool, device=self.device).tril(keys - queries)
