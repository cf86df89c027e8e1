"""A training step beside transformers', and the loss after nanoGPT's small Shakespeare run.

Each engine has a process of its own, for its peak memory and so that their threads do not meet.
"""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np

import glassformer as gf
from glassformer.engine.loading import locate_model, open_weights, read_family, read_prompt_reader
from glassformer.training.learner import Learner
from glassformer.training.live_model import LiveModel, open_learning
from glassformer.training.losses import Losses
from glassformer.training.ranks import Ranks
from glassformer.training.recipe import Recipe

from .report import Setup, progress, ratio, table

CONTEXT, RATE = 64, 3e-5
ENGINES = ("Glassformer", "transformers", "with `torch.compile`")


def run(setup: Setup) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(scratch, "model"), time.perf_counter()
        text = setup.data / "tinyshakespeare.txt"
        last = gf.train(text, folder, steps=2000, device="cpu", threads=setup.threads)
        seconds = time.perf_counter() - start
        rows = [
            *_race("The default shape, 12 by 64 tokens", folder, 12, 20, setup),
            *_race("GPT-2, 4 by 64 tokens", locate_model("gpt2", None), 4, 2, setup),
        ]
    speeds = table(["Job", "Engine", "A step", "Peak memory", "Glassformer is as fast"], rows)
    loss = f"2,000 steps took {seconds:.0f} s, to a held-out loss of **{last.held_out_loss:.3f}**."
    return {"training": f"{speeds}\n\n{loss}"}


def _race(job: str, folder: Path, windows: int, steps: int, setup: Setup) -> Iterator[list[str]]:
    pipes = {}
    for engine in ENGINES:
        pipes[engine], far = multiprocessing.Pipe()
        arguments = (far, engine, folder, windows, setup.threads)
        multiprocessing.get_context("spawn").Process(
            target=_serve, args=arguments, daemon=True
        ).start()
        pipes[engine].send(3)  # to warm up, and to compile
        pipes[engine].recv()
    times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
    peaks = {}
    for number in range(2 * setup.rounds):
        for engine in reversed(ENGINES) if number % 2 else ENGINES:
            time.sleep(0.3)  # until the last engine's threads sleep
            pipes[engine].send(steps)
            seconds, peaks[engine] = pipes[engine].recv()
            times[engine].append(seconds)
        progress(f"training  {[f'{own[-1]:.3f}' for own in times.values()]}")
    for engine, own in times.items():
        pipes[engine].send(0)
        is_ours = engine == ENGINES[0]
        compared = "" if is_ours else ratio(own, times[ENGINES[0]])
        yield [
            job * is_ours,
            engine,
            f"{1e3 * median(own):,.0f} ms",
            f"{peaks[engine] / 1e6:,.0f} MB",
            compared,
        ]


def _serve(pipe: Connection, engine: str, folder: Path, windows: int, threads: int) -> None:
    random, vocab = np.random.default_rng(0), read_family(folder)[1].vocab_size

    def batch(*_: object) -> np.ndarray:
        return random.integers(vocab, size=(windows, CONTEXT + 1))

    step = (
        _ours(folder, batch, threads)
        if engine == ENGINES[0]
        else _peer(folder, batch, threads, "compile" in engine)
    )
    while count := pipe.recv():
        start = time.perf_counter()
        for _ in range(count):
            step()
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        pipe.send(((time.perf_counter() - start) / count, 1024 * int(peak[1])))


def _ours(folder: Path, batch: Callable[..., np.ndarray], threads: int) -> Callable[[], float]:
    reader = read_prompt_reader(folder, read_family(folder)[1])
    model = LiveModel(reader, open_weights(folder), open_learning("native", "f32", threads, None))
    recipe = Recipe.checked({"learning_rate": RATE}, None)
    data: Any = SimpleNamespace(batch=batch)
    return Learner(model, data, recipe, Losses(), Ranks()).step


def _peer(
    folder: Path, batch: Callable[..., np.ndarray], threads: int, compiles: bool
) -> Callable[[], float]:
    """With fused attention and AdamW, its faster GELU, clipping, and no dropout or cache."""
    import torch
    from transformers import GPT2LMHeadModel

    torch.set_num_threads(threads)
    settings = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0)
    model = GPT2LMHeadModel.from_pretrained(
        folder, activation_function="gelu_pytorch_tanh", **settings
    )
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE, betas=(0.9, 0.99), fused=True)

    def loss_of(ids: Any) -> Any:
        logits = model(ids[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    forward = torch.compile(loss_of) if compiles else loss_of

    def step() -> float:
        loss = forward(torch.from_numpy(batch()))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
