"""The processes that torchrun has started, or this one alone."""

import datetime
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as distributed

from ..backends.torch import open_device
from ..support.errors import GlassformerError

_TIMEOUT = datetime.timedelta(hours=6)  # the others wait while the first tokenizes the corpus


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: str

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def barrier(self) -> None:
        self.total(0)

    def total(self, value: float) -> float:
        """All-reduce: the sum of `value` over the processes."""
        if self.count == 1:
            return value
        summed = torch.tensor([value], dtype=torch.float64, device=self.device)
        try:
            distributed.all_reduce(summed)
        except RuntimeError as error:
            raise GlassformerError("Another of the run's processes has stopped.") from error
        return float(summed)


@contextmanager
def joined(device: str | None) -> Iterator[Ranks]:
    """By default on a CUDA GPU, if there is one. Under torchrun, each process takes its own."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Ranks(0, 1, device)
        return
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
