"""What the model would predict if it stopped after each block."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from ..core.edits import Apply, Edit, Positions
from ..core.marks import MASK, EncodedPrompt
from ..core.ops import Ops
from ..core.weights import Floats, Ints
from ..display.grid import Grid
from ..display.text import visible
from ..engine.model import Model, PassOptions, reader_of, runner_of
from ..engine.prompts.reader import Prompt
from ..engine.results import Distribution
from ..engine.running.sequences import Prediction
from ..engine.traces.recording import positions_in
from ..engine.unembedding import Translator, apply_translator
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_list
from .answers import Answers, spelled
from .metrics import Metric, MetricChoice


@dataclass(frozen=True, eq=False)
class Streams:
    """An edited prompt's residual stream at every depth, and the positions to read it out at."""

    model: Model
    prompt: EncodedPrompt
    edits: Sequence[Edit]
    positions: Sequence[int]
    held: Sequence[int]  # those positions, or all if an Apply's function must see them
    residuals: Floats  # [depth, held position, d_model]

    def translated(self, translators: Sequence[Translator | None]) -> "Streams":
        residuals = self.residuals.copy()
        if len(translators) not in (len(residuals) - 1, len(residuals)):
            raise InputError(
                f"Give a translator for the input of each of the {len(residuals) - 1} blocks, or None "
                f"in its place, not {len(translators)}."
            )
        for depth, translator in enumerate(translators):
            if translator is not None:
                residuals[depth] = apply_translator(translator, residuals[depth])
        return replace(self, residuals=residuals)

    @staticmethod
    def of(
        model: Model,
        prompt: EncodedPrompt,
        edits: Sequence[Edit],
        positions: Sequence[int],
        streams: Iterable[Floats],
    ) -> "Streams":
        has_function = any(isinstance(edit, Apply) for edit in edits)
        held = range(len(prompt)) if has_function else sorted(set(positions))
        return Streams(model, prompt, edits, positions, held, np.stack([x[held] for x in streams]))

    def read_out(self, depths: Sequence[int]) -> Iterator[tuple[int, list[int], Prediction]]:
        """Yields (depth, columns, prediction). Edits of the final norm and the logits apply."""
        runner = runner_of(self.model)
        sequence = runner.sequence(self.prompt, self.edits)
        if any(isinstance(edit, Apply) and edit.reads for edit in self.edits):
            runner.record([sequence])  # for the taps that it reads
        columns: dict[int, list[int]] = {}
        for column, position in enumerate(self.positions):
            columns.setdefault(position, []).append(column)
        x = runner.ops.array(np.concatenate(self.residuals[list(depths)]))
        places = [(depth, position) for depth in depths for position in self.held]
        predictions = runner.predict_from(x, sequence.at([position for _, position in places]))
        for (depth, position), prediction in zip(places, predictions, strict=True):
            if position in columns:
                yield depth, columns[position], prediction.checked(self.edits, position)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitLens(Grid):
    """[depth, position]. Depth 0 is the embeddings, and depth n is after n blocks.

    `ids` is the best token of each cell, or the answer if one was given; `values` its probability.
    """

    ids: Ints
    _streams: Streams
    _NOTABLE = -1

    def logits(self, depth: int = -1) -> Floats:
        """[position, vocab]. At the last depth, these are the model's own."""
        logits = np.empty((len(self.columns), self._streams.model.config.vocab_size), np.float32)
        depth = checks.index("depth", depth, len(self.rows))
        for _, columns, prediction in self._streams.read_out([depth]):
            logits[columns] = prediction.logits
        return logits

    def distribution(self, depth: int = -1, column: int | None = None) -> Distribution:
        """By default at the last column, or for a masked model at the mask."""
        model = self._streams.model
        column = self._predicting_column() if column is None else column
        row = self.logits(depth)[checks.index("column", column, len(self.columns))]
        return Distribution(runner_of(model).ops.probabilities(row), model.tokenizer)

    def _predicting_column(self) -> int:
        streams = self._streams
        sequence = runner_of(streams.model).sequence(streams.prompt)
        if sequence.masks is None:
            return -1
        (mask,) = sequence.predicting(1)
        if mask not in streams.positions:
            raise InputError(
                f"A masked model predicts at its mask, which pos leaves out. Use pos={MASK!r}, or name "
                "a column."
            )
        return streams.positions.index(mask)

    def _text(self, row: int, column: int) -> str:
        if self.centre is not None or (self.ids == self.ids[0, 0]).all():
            return super()._text(row, column)
        return visible(self._streams.model.tokenizer.token_text(int(self.ids[row, column])))

    def _columns(self) -> dict[str, Any]:
        spell = self._streams.model.tokenizer.token_text
        depths, columns = np.indices(self.ids.shape).reshape(2, -1)
        places = [self._streams.positions[column] for column in columns]
        return {
            "depth": depths,
            "position": places,
            "input_token": [spell(self._streams.prompt.ids[place]) for place in places],
            "token": [spell(token) for token in self.ids.ravel().tolist()],
            "value": self.values.ravel(),
        }


def logit_lens(
    model: Model,
    prompt: Prompt,
    answers: Answers | None = None,
    *,
    metric: MetricChoice | None = None,
    pos: Positions = None,
    translators: Sequence[Translator | None] | None = None,
    **options: Unpack[PassOptions],
) -> LogitLens:
    """Put the residual stream at every depth through the final norm and the unembedding.

    Args:
        answers: Follow this token or pair instead of each cell's best token.
        metric: As for `sweep`. By default one answer's probability, or a pair's logit difference.
        translators: For a tuned lens, a map to apply first to the stream that enters each block.
    """
    checks.keywords(options, PassOptions)
    ids = reader_of(model).read(prompt, options)
    chosen = positions_in(ids, pos)
    followed = None
    if answers is not None or metric is not None:
        is_at_end = chosen[-1] == len(ids) - 1 and MASK not in ids.marks
        followed = Metric.of_one_prompt(model, metric, answers, "prob", ids if is_at_end else None)
    trace = model.trace(prompt, ["blocks.0.resid_pre", "blocks.*.resid_post"], **options)
    streams = Streams.of(model, ids, trace.edits, chosen, trace.values())
    if translators is not None:
        streams = streams.translated(as_list(translators, "a list of translators"))
    return lens_on(streams, followed)


def lens_on(streams: Streams, metric: Metric | None = None) -> LogitLens:
    shape = (len(streams.residuals), len(streams.positions))
    ids, values = np.empty(shape, np.int64), np.empty(shape, np.float32)
    right = metric.expected[0].right if metric and metric.expected else None
    is_probability = metric is None or metric.name == "prob"
    final = {}  # the last depth's log-probabilities, which KL is measured from
    for depth, columns, prediction in streams.read_out(range(shape[0])[::-1]):
        chosen = int(prediction.logits.argmax()) if right is None else np.min(right)
        ids[depth, columns] = chosen
        if metric and metric.name == "kl" and columns[0] not in final:
            final[columns[0]] = Ops().log_softmax(prediction.logits.astype(float))
        if metric and (not is_probability or isinstance(right, list)):
            values[depth, columns] = metric.measure(prediction.logits, 0, final.get(columns[0]))
        else:
            values[depth, columns] = np.exp(np.float32(prediction.logprob(chosen)))
    spell = streams.model.tokenizer.token_text
    followed = "the best token" if right is None else repr(spelled(streams.model, right))
    return LogitLens(
        values=values,
        ids=ids,
        title="Logit lens",
        quantity=metric.quantity if metric and not is_probability else f"probability of {followed}",
        centre=None if is_probability else 0.0,
        row_axis="after",
        rows=["embed", *(f"block {layer}" for layer in range(shape[0] - 1))],
        column_axis="input token",
        columns=[visible(spell(streams.prompt.ids[position])) for position in streams.positions],
        _streams=streams,
    )
