"""The 144-head sweep of examples/ioi_circuit.py, beside TransformerLens."""

import time
from importlib.metadata import version
from statistics import median

import numpy as np

from examples.ioi_circuit import ANSWERS, CLEAN, CORRUPT

from .report import Setup, progress, ratio, table
from .workers import Entrant, Worker


def run(setup: Setup) -> dict[str, str]:
    ours, theirs = [], []
    with (
        Worker(Entrant("", "glassformer", "f32"), setup.model, setup.threads) as glassformer,
        Worker(Entrant("", "transformer_lens", "f32"), setup.model, setup.threads) as peer,
    ):
        for _ in range(min(3, setup.rounds)):
            (a, our_sweep), (b, their_sweep) = glassformer.call(_sweep), peer.call(_sweep)
            progress(f"patching  {a:.1f} s against {b:.1f} s")
            ours.append(a)
            theirs.append(b)
    header = ["Glassformer f32", f"TransformerLens {version('transformer-lens')}", "As fast"]
    row = [f"{median(ours):.1f} s", f"{median(theirs):.1f} s", ratio(theirs, ours)]
    difference = f"{np.abs(our_sweep - their_sweep).max():.5f}"
    return {"patching": table([*header, "Largest difference"], [[*row, difference]])}


def _sweep(engine) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    values = engine.patch_heads(CLEAN, CORRUPT, ANSWERS)
    return time.perf_counter() - start, values
