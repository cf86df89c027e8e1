"""The processes that torchrun has started, or this one alone, and the backend that they run on."""

import datetime
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from ..support.errors import GlassformerError, InputError
from .live_model import Learning, open_learning

_TIMEOUT = datetime.timedelta(hours=6)  # the others wait while the first tokenizes the corpus


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    device: str = "cpu"

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def barrier(self) -> None:
        self.total(0)

    def total(self, value: float) -> float:
        """The sum of `value` over the processes."""
        if self.count == 1:
            return value
        import torch

        summed = torch.tensor([value], dtype=torch.float64, device=self.device)
        self.add_up([summed])
        return float(summed)

    def add_up(self, tensors: Iterable[Any]) -> None:
        """All-reduce: each tensor becomes its sum over the processes."""
        if self.count == 1:
            return
        import torch.distributed as distributed

        try:
            for work in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()
        except RuntimeError as error:
            raise GlassformerError("Another of the run's processes has stopped.") from error

    def open(self, backend: str | None, precision: str, threads: int | None) -> Learning:
        if self.count > 1 and backend not in (None, "torch"):
            raise InputError(f"torchrun needs the torch backend, not {backend}.")
        return open_learning(
            "torch" if self.count > 1 else backend, precision, threads, self.device
        )


@contextmanager
def joined(device: str | None, backend: str | None) -> Iterator[Ranks]:
    """By default on a CUDA GPU, if there is one. Under torchrun, each process takes its own."""
    device = device or ("cuda" if backend in (None, "torch") and _has_cuda() else "cpu")
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Ranks(0, 1, device)
        return
    import torch
    import torch.distributed as distributed

    from ..backends.torch import open_device

    if device == "cuda":
        device = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    is_cuda = open_device(device).type == "cuda"
    is_ours = not distributed.is_initialized()
    if is_cuda:
        torch.cuda.set_device(device)
    if is_ours:
        distributed.init_process_group("nccl" if is_cuda else "gloo", timeout=_TIMEOUT)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        if is_ours:
            distributed.destroy_process_group()


def _has_cuda() -> bool:
    """Importing torch takes seconds, which a build for the CPU alone is spared."""
    if not find_spec("torch") or version("torch").endswith("+cpu"):
        return False
    import torch

    return bool(torch.cuda.is_available())
