"""Gradients and `why` on 20 tokens, in forward passes, and gradients beside TransformerLens's."""

import time
from collections import defaultdict
from importlib.metadata import version
from statistics import median

import numpy as np

import glassformer as gf
from glassformer.lens.circuits import baselines

from .launching import launch
from .report import Setup, ratio, table
from .workers import Entrant, Worker

TOKENS, REPEATS = 20, 5


def run(setup: Setup) -> dict[str, str]:
    ids, answer = setup.text[100 : 100 + TOKENS], setup.text[100 + TOKENS]
    text = gf.load_tokenizer(setup.model).decode(ids)
    flags = [text, "--model", setup.model, "--threads", str(setup.threads)]
    plain, whole = (launch(["-m", "glassformer", name, *flags])[1] for name in ("next", "why"))
    times = defaultdict[str, list[float]](list)
    with (
        Worker(Entrant("", "glassformer", "f32"), setup.model, setup.threads) as ours,
        Worker(Entrant("", "transformer_lens", "f32"), setup.model, setup.threads) as peer,
    ):
        jobs = {"next": _next, "gradients": _gradients, "all": _all_gradients, "why": _why}
        jobs["baseline"] = _baseline
        for _ in range(setup.rounds):
            for name, job in jobs.items():
                times[name].append(ours.call(_timed, job, ids, answer))
            times["peer"].append(peer.call(_timed, _gradients, ids, answer))
        a, b = (worker.call(_gradients, ids, answer) for worker in (ours, peer))
    labels = {
        "next": "A forward pass: `next`",
        "gradients": "Gradients at `resid_pre`, `attn.z` and `mlp.post`",
        "all": "Gradients at every tap",
        "why": "`why`, with its pair found and its route measured",
        "baseline": "Sampling `why`'s mean baseline, once for each model",
    }
    rows = [
        [label, f"{1000 * median(times[name]):.0f} ms", ratio(times[name], times["next"])]
        for name, label in labels.items()
    ]
    slower, gap = ratio(times["peer"], times["gradients"]), np.abs(a - b).max() / np.abs(b).max()
    summary = (
        f"TransformerLens {version('transformer-lens')} takes {slower} as long for the same three "
        f"taps;\nthe two differ by {gap:.1e} of the largest entry. The `why` command peaks at "
        f"{whole / 1e6:,.0f} MB, **{whole / plain:.2f}x** of `next`."
    )
    return {"gradients": f"{table(['Job', 'Time', 'Forward passes'], rows)}\n\n{summary}"}


def _timed(engine, job, *arguments) -> float:
    """After one call that is not counted, as the first packs the weights for the way back."""
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        job(engine, *arguments)
        times.append(time.perf_counter() - start)
    return median(times[1:])


def _next(engine, ids, answer):
    return engine.model.next(ids)


def _gradients(engine, ids, answer):
    return engine.gradients(ids, answer)


def _all_gradients(engine, ids, answer):
    return gf.lens.gradients(engine.model, ids, answer)


def _why(engine, ids, answer):
    return gf.lens.why(engine.model, ids, answer).sentences


def _baseline(engine, ids, answer):
    return baselines.measured_samples(engine.model)
