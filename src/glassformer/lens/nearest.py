"""The tokens whose embeddings lie nearest to a vector."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.weights import Floats
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts.reader import one_token
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_numpy
from ..support.ranking import top_indices

_ROWS_PER_READ = 2048


class Neighbour(NamedTuple):
    id: int
    text: str
    similarity: float


def nearest(
    model: Model,
    vector: ArrayLike | str,
    count: int = 10,
    *,
    by: Literal["cosine", "dot"] = "cosine",
) -> list[Neighbour]:
    """The closest tokens to a vector of d_model numbers, or to a token given as text or id."""
    checks.choice("by", by, ("cosine", "dot"))
    count = checks.whole("count", count, 0)
    width = model.config.d_model
    if isinstance(vector, str) or checks.is_whole(vector):
        vector = embeddings(model, [one_token(reader_of(model), vector)])[0]
    values = as_numpy(vector)
    if values.shape != (width,) or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise InputError(
            f"nearest needs a vector of {width} finite numbers, such as "
            f"trace['blocks.5.resid_post'][-1], and this has the shape {list(values.shape)}."
        )
    return neighbours(model, similarities(model, values[None].astype(np.float32), by)[0], count)


def embeddings(model: Model, ids: list[int]) -> Floats:
    runner = runner_of(model)
    return runner.ops.numpy(runner.ops.embed(np.array(ids), runner.weights.embed))


def similarities(model: Model, vectors: Floats, by: str = "cosine") -> Floats:
    """[vector, d_model] -> [vector, token], with the table read a block at a time."""
    ops, table = runner_of(model).ops, runner_of(model).weights.embed.weight
    size = min(model.tokenizer.vocab_size, model.config.vocab_size)
    columns = ops.array((vectors / _lengths(vectors, by)).T[None])
    blocks = []
    for start in range(0, size, _ROWS_PER_READ):
        rows = table.read(start, min(start + _ROWS_PER_READ, size))
        blocks.append(ops.numpy(ops.matmul(ops.array(rows[None]), columns))[0] / _lengths(rows, by))
    return np.concatenate(blocks).T


def neighbours(model: Model, scores: Floats, count: int) -> list[Neighbour]:
    best = top_indices(scores, count)
    return [Neighbour(i, model.tokenizer.token_text(i), float(scores[i])) for i in best]


def _lengths(rows: Floats, by: str) -> Floats:
    if by == "dot":
        return np.ones((1, 1), np.float32)
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.maximum(lengths, 1e-30)
