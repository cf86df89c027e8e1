"""Glassformer beside the hardware: each job's share of the limit, and each instruction set."""

from typing import Any

import numpy as np

from glassformer.backends._kernels import instruction_sets
from glassformer.engine import speed

from . import jobs
from .report import Setup, progress, table
from .workers import Entrant, Worker

PRECISIONS = ("f32", "f16", "int8")


def run(setup: Setup) -> dict[str, str]:
    return {"limits": _shares(setup), "sets": _sets(setup)}


def _worker(setup: Setup, precision: str, **environment: str) -> Worker:
    entrant = Entrant("", "glassformer", precision, environment)
    return Worker(entrant, setup.model, setup.threads)


def _shares(setup: Setup) -> str:
    rows = []
    for precision in PRECISIONS:
        progress(f"limits  {precision}")
        with _worker(setup, precision) as worker:
            rounds = [worker.call(_against_limits) for _ in range(min(3, setup.rounds))]
        bandwidth, flops, *shares = np.median(rounds, axis=0)
        percents = [f"{share:.0%}" for share in shares]
        rows.append([precision, f"{bandwidth / 1e9:.0f}", f"{flops / 1e9:.0f}", *percents])
    header = ["Precision", "GB/s", "GFLOP/s", "Decode", "Decode 16", "Prefill", "Score"]
    return table(header, rows)


def _against_limits(engine: Any) -> list[float]:
    """The limits, and the share of them that the standard jobs reach."""
    shares = []
    for job in speed.standard_workloads(engine.model):
        hardware = speed.measure_hardware(engine.model)  # anew each time, as the machine drifts
        shares.append(speed.tokens_per_second(job, 1) / job.limit(hardware))
    return [hardware.bytes_per_second, hardware.flops_per_second, *shares]


def _sets(setup: Setup) -> str:
    rows = []
    for name in instruction_sets():
        for precision in PRECISIONS:
            progress(f"instruction set  {name}  {precision}")
            with _worker(setup, precision, GLASSFORMER_ISA=name) as worker:
                rate = worker.call(jobs.prefill, setup.text)
            rows.append([f"{name}, {precision}", f"{rate:,.0f}"])
    return table(["Kernels", "Prefill 512"], rows)
