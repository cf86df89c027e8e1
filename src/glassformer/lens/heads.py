"""Where attention heads look, and which of them do a known job."""

from typing import Literal, Unpack

import numpy as np

from ..core import checks
from ..core.edits import Apply
from ..core.ops import Array
from ..engine.model import Model, PassOptions, runner_of
from ..engine.prompts import Prompt
from ..text.display import visible
from .arguments import index
from .grid import Grid, numbered

_SEEN_BY = {
    "induction": "the token after the earlier copy",
    "duplicate_token": "the earlier copy",
    "previous_token": "the previous token",
}


def attention(
    model: Model, prompt: Prompt, layer: int, head: int, **options: Unpack[PassOptions]
) -> Grid:
    """One head's attention weights: [query, key]."""
    layer = index("layer", layer, model.config.n_layers)
    head = index("head", head, model.config.n_heads)
    tap = f"blocks.{layer}.attn.pattern"
    trace = model.trace(prompt, tap, **options)
    tokens = [visible(token) for token in trace.tokens]
    return Grid(
        values=trace[tap][head].copy(),
        title=f"Where head {layer}.{head} looks",
        quantity="attention weight",
        row_axis="query",
        rows=tokens,
        column_axis="key",
        columns=tokens,
    )


def head_scores(
    model: Model,
    kind: Literal["induction", "previous_token", "duplicate_token"] = "induction",
    *,
    length: int = 50,
    samples: int = 4,
    seed: int = 0,
) -> Grid:
    """How much each head attends as `kind` says: [layer, head], from 0 to 1.

    The model reads the start token and `length` random tokens twice. The score is the mean weight
    over the second copy, in `samples` such sequences.
    """
    config = model.config
    checks.choice("kind", kind, _SEEN_BY)
    length = checks.whole("length", length, 2, (config.context - 1) // 2)
    samples = checks.whole("samples", samples, 1)
    back = {"induction": length - 1, "duplicate_token": length, "previous_token": 1}[kind]
    queries = np.arange(1 + length, 1 + 2 * length)
    scores = []

    def measure(pattern: Array) -> Array:  # reducing on the way keeps one pattern in memory
        scores.append(runner_of(model).ops.numpy(pattern[:, queries, queries - back]).mean(-1))
        return pattern

    random = np.random.default_rng(checks.whole("seed", seed, 0))
    for _ in range(samples):
        ids = random.integers(min(model.tokenizer.vocab_size, config.vocab_size), size=length)
        model.trace(ids.tolist() * 2, [], bos=True, edits=[Apply("*.attn.pattern", measure)])
    return Grid(
        values=np.reshape(scores, (samples, config.n_layers, config.n_heads)).mean(0),
        title=f"{kind.replace('_', '-').capitalize()} heads",
        quantity=f"attention to {_SEEN_BY[kind]}",
        row_axis="layer",
        rows=numbered(config.n_layers),
        column_axis="head",
        columns=numbered(config.n_heads),
    )
