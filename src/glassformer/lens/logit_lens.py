"""What the model would predict if it stopped after each block."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ..core.errors import InputError
from ..core.weights import Floats, Ints
from ..engine.model import Model, PassOptions, runner_of
from ..engine.prompts import Prompt
from ..engine.results import Distribution
from ..text.display import visible
from .arguments import index, one_token
from .grid import Grid


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitLens(Grid):
    """[depth, position]. Depth 0 is the embeddings, and depth n is after n blocks.

    `ids` is the best token of each cell, or the answer if one was given; `values` its probability.
    """

    ids: Ints
    _model: Model
    _residuals: Floats  # [depth, position, d_model]

    def logits(self, depth: int = -1) -> Floats:
        """[position, vocab]. At the last depth, these are the model's own."""
        x = self._residuals[index("depth", depth, len(self._residuals))]
        runner = runner_of(self._model)
        return runner.logits(runner.ops.array(x))

    def distribution(self, depth: int = -1, column: int = -1) -> Distribution:
        ops = runner_of(self._model).ops
        logits = self.logits(depth)
        row = logits[index("column", column, len(logits))]
        return Distribution(ops.numpy(ops.softmax(ops.array(row))), self._model.tokenizer)

    def _text(self, row: int, column: int) -> str:
        if (self.ids == self.ids[0, 0]).all():
            return super()._text(row, column)
        return visible(self._model.tokenizer.token_text(int(self.ids[row, column])))

    def _is_notable(self, strength: float) -> bool:
        return True


def logit_lens(
    model: Model,
    prompt: Prompt,
    *,
    answer: str | int | None = None,
    pos: int | Iterable[int] | None = None,
    **options: Unpack[PassOptions],
) -> LogitLens:
    """Put the residual stream at every depth through the final norm, afresh, and the head.

    `pos` selects positions, and `answer` follows one token instead of each cell's best.
    """
    token = None if answer is None else one_token(model, answer)
    trace = model.trace(prompt, ["blocks.0.resid_pre", "blocks.*.resid_post"], **options)
    length = len(trace.ids)
    wanted = range(length) if pos is None else pos if isinstance(pos, Iterable) else [pos]
    positions = [index("pos", position, length) for position in wanted]
    if not positions:
        raise InputError(f"pos selects nothing. Positions run from 0 to {length - 1}.")
    residuals = np.stack([stream[positions] for stream in trace.values()])
    return read_out(model, residuals, [trace.tokens[p] for p in positions], token)


def read_out(
    model: Model, residuals: Floats, tokens: Sequence[str], token: int | None = None
) -> LogitLens:
    """The lens on residual streams that are already at hand."""
    runner, (depths, count, width) = runner_of(model), residuals.shape
    ids, probs = np.empty(depths * count, np.int64), np.empty(depths * count, np.float32)
    for row, prediction in enumerate(
        runner.read_out(runner.ops.array(residuals.reshape(-1, width)))
    ):
        ids[row] = prediction.logits.argmax() if token is None else token
        probs[row] = np.exp(np.float32(prediction.logprob(ids[row])))
    subject = "the best token" if token is None else repr(model.tokenizer.token_text(token))
    return LogitLens(
        values=probs.reshape(depths, count),
        ids=ids.reshape(depths, count),
        title="Logit lens",
        quantity=f"probability of {subject}",
        row_axis="after",
        rows=["embed", *(f"block {layer}" for layer in range(depths - 1))],
        column_axis="input token",
        columns=[visible(text) for text in tokens],
        _model=model,
        _residuals=residuals,
    )
