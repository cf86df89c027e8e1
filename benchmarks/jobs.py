"""The work that engines are given. The timed jobs return tokens a second."""

import time
from pathlib import Path

import numpy as np

from .engines import Engine, Floats, Ids

NEW_TOKENS, LATE = 128, 896


def decode(engine: Engine, text: Ids, sequences: int = 1, tokens: int = NEW_TOKENS) -> float:
    """The time includes reading prompts of 8 tokens."""
    prompts = [text[8 * i : 8 * i + 8] for i in range(sequences)]
    return sequences * tokens / _generating(engine, prompts, tokens)


def decode_late(engine: Engine, text: Ids) -> float:
    """After a long prompt, whose reading is not timed."""
    steps = engine.steps(text[:LATE], NEW_TOKENS)
    next(steps)
    start = time.perf_counter()
    return sum(1 for _ in steps) / (time.perf_counter() - start)


def decode_16(engine: Engine, text: Ids) -> float:
    return decode(engine, text, 16)


def prefill(engine: Engine, text: Ids) -> float:
    return 512 / _generating(engine, [text[:512]], 1)


def score(engine: Engine, text: Ids) -> float:
    start = time.perf_counter()
    assert len(engine.score(text[:512])) == 511
    return 512 / (time.perf_counter() - start)


def save_logprobs(engine: Engine, window: Ids, path: Path) -> None:
    np.save(path, _log_softmax(engine.logits(window)))


def fidelity(engine: Engine, window: Ids, reference_path: Path) -> tuple[float, float]:
    """The mean KL divergence from the reference in nats, and how often the top tokens agree."""
    reference, logprobs = np.load(reference_path), _log_softmax(engine.logits(window))
    divergence = (np.exp(reference) * (reference - logprobs)).sum(-1, dtype=np.float64)
    return float(divergence.mean()), float((reference.argmax(-1) == logprobs.argmax(-1)).mean())


def _generating(engine: Engine, prompts: list[Ids], tokens: int) -> float:
    if hasattr(engine, "seconds"):
        return engine.seconds(prompts, tokens)
    start = time.perf_counter()
    assert engine.generate(prompts, tokens) == len(prompts) * tokens
    return time.perf_counter() - start


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True, dtype=np.float64)).astype("f4")
