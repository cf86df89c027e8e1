"""How fast a model runs here, beside what the hardware allows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, cast

import numpy as np

from ..core.capabilities import require_support
from ..core.trees import flops_per_token
from ..support.errors import InputError
from .model import Model

if TYPE_CHECKING:
    from ..backends.native import NativeOps


@dataclass(frozen=True)
class Hardware:
    instruction_set: str
    bytes_per_second: float  # read from memory
    flops_per_second: float  # in float32


@dataclass(frozen=True)
class Workload:
    name: str
    tokens: int
    run: Callable[[], object]
    bytes: float  # of weights that it must read
    flops: float  # that it must spend on weights; attention's own are left out

    def limit(self, hardware: Hardware) -> float:
        """The most tokens a second that the hardware allows."""
        seconds = self.bytes / hardware.bytes_per_second, self.flops / hardware.flops_per_second
        return self.tokens / max(seconds)


def measure_hardware(model: Model) -> Hardware:
    """The best of a few tries, reading as many bytes as the model's weights take."""
    ops = _native(model)
    data = np.ones(min(max(ops.weight_bytes, 2**27), 2**30) // 4, np.float32)
    reads = [_rate(lambda: ops.cpu.read_memory(data)) for _ in range(7)]
    flops = [_rate(lambda: ops.cpu.multiply_add(500_000)) for _ in range(7)]
    return Hardware(ops.instruction_set, max(reads), max(flops))


def standard_workloads(model: Model) -> list[Workload]:
    config, weights = model.config, model._runner.weights
    body, head = flops_per_token(weights.blocks), flops_per_token(weights.unembed)
    size = _native(model).weight_bytes
    long, new = min(512, config.context), min(128, max(1, config.context - 8))
    ids = np.random.default_rng(0).integers(config.vocab_size, size=max(long, 23)).tolist()
    prompts = [ids[i : i + min(8, config.context)] for i in range(16)]

    def decode(count: int) -> Workload:
        return Workload(
            f"Decode {new} tokens" + (f", {count} sequences at once" if count > 1 else ""),
            count * new,
            lambda: model.generate_many(prompts[:count], max_tokens=new, ignore_eos=True),
            new * size,
            count * new * (body + head),
        )

    text, last = ids[:long], weights.blocks[-1]
    skipped = flops_per_token(last) - flops_per_token(last.attn.qkv)  # for all but the last token
    prefill_flops = long * (body - skipped) + skipped + head
    return [
        decode(1),
        decode(16),
        Workload(f"Prefill {long} tokens", long, lambda: model.next(text), size, prefill_flops),
        Workload(
            f"Score {long} tokens", long, lambda: model.score(text), size, long * (body + head)
        ),
    ]


def tokens_per_second(workload: Workload, repeats: int) -> float:
    def run() -> float:
        workload.run()
        return workload.tokens

    return median(_rate(run) for _ in range(repeats))


def _native(model: Model) -> "NativeOps":
    require_support(model.config, "bench")
    if model.backend != "native":
        raise InputError("Measuring speed against the hardware's limits needs the native backend.")
    return cast("NativeOps", model._runner.ops)


def _rate(work: Callable[[], float]) -> float:
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)
