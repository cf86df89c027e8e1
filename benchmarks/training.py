"""A training step beside transformers', and the loss after nanoGPT's small Shakespeare run."""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import glassformer as gf
from glassformer.backends import open_torch
from glassformer.checkpoints.tensors import open_tensors
from glassformer.training.learner import Learner
from glassformer.training.ranks import Ranks
from glassformer.training.recipe import Recipe
from glassformer.training.trainable import LiveModel

from .report import Setup, progress, ratio, table

SHAPE = {"n_layers": 4, "n_heads": 4, "d_model": 128, "context": 64, "batch_size": 12}
STEPS_IN_A_TURN = 10


def run(setup: Setup) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(scratch, "model"), time.perf_counter()
        last = gf.train(
            setup.data / "tinyshakespeare.txt",
            folder,
            steps=2000,
            device="cpu",
            threads=setup.threads,
            **SHAPE,
        )
        seconds = time.perf_counter() - start
        model = LiveModel(folder, open_tensors(folder), open_torch("f32", None, "cpu"))
        learner = Learner(model, Recipe.checked(SHAPE, None), Ranks(0, 1, "cpu"), 1)
        steps = {"Glassformer": lambda batch: learner.learn(1, batch)}
        for activation in ("gelu_new", "gelu_pytorch_tanh"):
            steps[activation] = _peer(
                GPT2Config.from_pretrained(folder, activation_function=activation)
            )
    random, times = np.random.default_rng(0), {name: [] for name in steps}
    for number in range(5 * setup.rounds):
        for name in reversed(steps) if number % 2 else steps:
            batches, start = (
                random.integers(model.config.vocab_size, size=(STEPS_IN_A_TURN, 12, 65)),
                time.perf_counter(),
            )
            for batch in batches:
                steps[name](batch)
            times[name].append((time.perf_counter() - start) / STEPS_IN_A_TURN)
        progress(f"training  {[f'{t[-1]:.3f}' for t in times.values()]}")
    ours = times.pop("Glassformer")
    rows = [
        [
            f"`{name}`",
            f"{1e3 * median(theirs):.0f} ms",
            f"{1e3 * median(ours):.0f} ms",
            ratio(theirs, ours),
        ]
        for name, theirs in times.items()
    ]
    speeds = table(["transformers' activation", "Its step", "Glassformer's step", "As fast"], rows)
    loss = f"2,000 steps took {seconds:.0f} s, to a held-out loss of **{last.held_out_loss:.3f}**."
    return {"training": f"{speeds}\n\n{loss}"}


def _peer(config: GPT2Config):
    """With fused attention and AdamW, clipping, and no dropout or cache."""
    model = GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-5, betas=(0.9, 0.99), fused=True)

    def step(batch: np.ndarray) -> float:
        ids = torch.from_numpy(batch)
        logits = model(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
