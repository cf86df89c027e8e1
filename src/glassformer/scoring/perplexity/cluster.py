"""Spreads batches of windows over a Dask cluster. Only token ids and scores cross the network."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from ...engine.loading import load
from ...engine.model import Model, runner_of
from ...support.errors import GlassformerError, InputError
from ...support.extras import require
from ...support.machine import usable_cores
from ..predictors.windows import Scorer, Window
from ..record import fingerprint

Work: TypeAlias = Callable[[Model, Sequence[Window]], list[float]]

_BATCHES_PER_THREAD = 3  # in flight, so that no worker waits while results are taken in order
_CONNECT_SECONDS = 10


@contextmanager
def on_cluster(model: Model, address: str, work: Work) -> Iterator[Scorer]:
    distributed = require("distributed", "dask", "A scheduler")
    try:
        if isinstance(address, str):  # a client that meets a malformed one hangs as it closes
            distributed.comm.resolve_address(address)
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}.") from None
    recipe = _recipe(model)

    def result(future: Any) -> list[float]:
        try:
            return list(future.result())
        except (distributed.KilledWorker, CancelledError, OSError, ImportError) as error:
            raise GlassformerError(
                f"The cluster failed: {error}. Every worker needs Glassformer and memory for the model."
            ) from error

    def score(batches: Iterator[list[Window]]) -> Iterator[list[float]]:
        pending = deque[Any]()
        for batch in batches:
            pending.append(client.submit(_run, work, recipe, _Opaque(batch), pure=False))
            while len(pending) > _BATCHES_PER_THREAD * max(1, sum(client.nthreads().values())):
                yield result(pending.popleft())
        yield from map(result, pending)

    with client:
        yield score


def _recipe(model: Model) -> tuple[Any, ...]:
    """The arguments of `_model`."""
    name = model.name if model.revision else str(Path(model.name).expanduser().resolve())
    device = runner_of(model).ops.device.partition(":")[0]  # each worker has its own GPUs
    return name, model.revision, model.precision, model.backend, device, _stamp(model)


def _stamp(model: Model) -> str:
    return f"{fingerprint(model)} {model.config}"


class _Opaque:
    """Keeps Dask from searching every token of a batch for tasks."""

    def __init__(self, windows: list[Window]) -> None:
        self.windows = windows


_ONE_AT_A_TIME = threading.Lock()  # a pass uses all of a worker's threads by itself


def _run(work: Work, recipe: tuple[Any, ...], batch: _Opaque) -> list[float]:
    with _ONE_AT_A_TIME:
        return work(_model(*recipe), batch.windows)


@lru_cache(maxsize=1)
def _model(
    name: str, revision: str | None, precision: str, backend: str, device: str, stamp: str
) -> Model:
    from distributed import get_worker

    threads = min(get_worker().state.nthreads, usable_cores())
    model = load(
        name,
        revision=revision,
        precision=precision,
        backend=backend,
        threads=threads,
        device=device,
    )
    if _stamp(model) != stamp:
        raise InputError(
            f"A worker's copy of {name} has other weights or settings than this machine's."
        )
    return model
