"""One adapter for each engine, all with the same few jobs. Each imports its own library only."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Ids = Sequence[int]
Floats = NDArray[np.float32]

# Where the peers' converted copies of a model are kept between runs.
CONVERTED = (
    Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "glassformer-benchmarks"
)


class Engine(Protocol):
    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        """Continue every prompt at once, through end-of-text, and count the tokens made."""

    def steps(self, prompt: Ids, tokens: int) -> Iterator[object]:
        """Yields once for each token. Only Glassformer and llama.cpp need it."""

    def score(self, ids: Ids) -> Floats:
        """The log-probability of each token after the first."""

    def logits(self, ids: Ids) -> Floats:
        """[pos, vocab]"""


def converted_path(model: str, suffix: str) -> Path:
    CONVERTED.mkdir(parents=True, exist_ok=True)
    return CONVERTED / f"{model.replace('/', '--')}.{suffix}"


def logprobs_of(logits: Floats, ids: Ids) -> Floats:
    """For an engine that gives only logits. It overwrites them."""
    logits = logits[:-1]
    logits -= logits.max(-1, keepdims=True)
    chosen = logits[np.arange(len(logits)), ids[1:]]
    return chosen - np.log(np.exp(logits, out=logits).sum(-1))
