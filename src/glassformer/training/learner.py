"""The one training loop's body: a step, a test on held-out text, and a sample. It touches no file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..backends.autodiff.tape import value_of
from ..core.edits import Edit
from ..core.ops import Array
from ..core.weights import Floats, InMemory, Ints, LazyTensor
from ..engine.running.batching import batches
from ..engine.weight_edits import Checkpoint
from ..support.errors import GlassformerError
from ..support.foreign import as_numpy
from .corpus import Corpus, TaskTexts
from .live_model import Dropout, LiveModel
from .losses import Losses
from .optimizer import AdamW, NotFiniteError
from .ranks import Ranks
from .recipe import Recipe

_MOMENTS = ("exp_avg", "exp_avg_sq")  # as a checkpoint names them
_TOKENS_TESTED_ON_THE_WAY, _TOKENS_TESTED_AT_THE_END = 8192, 2**20


class Evaluation(NamedTuple):
    loss: float | None  # None if nothing is held out
    accuracy: float | None  # of a task


class DivergedError(GlassformerError):
    """The loss or its gradient is not finite. No weight has changed since it last was."""


class Learner:
    def __init__(
        self,
        model: LiveModel,
        data: Corpus | TaskTexts,
        recipe: Recipe,
        history: Losses,
        ranks: Ranks,
        accumulate: int = 1,
    ) -> None:
        self.model, self.data, self.recipe, self.history = model, data, recipe, history
        self._ranks, self._accumulate = ranks, accumulate
        self._optimizer = AdamW(
            model.parameters, weight_decay=recipe.weight_decay, clip=recipe.clip
        )

    def step(self) -> float:
        """Learns from the next batch, and gives its mean loss."""
        recipe, ranks, number = self.recipe, self._ranks, len(self.history.losses) + 1
        batch, total = self.data.batch(number), 0.0
        parts = np.array_split(batch[ranks.rank :: ranks.count], self._accumulate)
        for place, part in enumerate(parts):
            seeds = np.random.SeedSequence([recipe.seed, number, ranks.rank, place])
            dropout = (recipe.dropout, int(seeds.generate_state(1)[0])) if recipe.dropout else None
            total += self._backpropagate(part, batch[:, 1:].size, dropout)
        ranks.add_up(p.grad for p in self._optimizer.parameters if p.grad is not None)
        loss = self._finite(ranks.total(total), number)
        self._optimizer.learning_rate = recipe.rate_at(number)
        try:
            self._optimizer.step()
        except NotFiniteError:
            self._finite(math.nan, number)
        self.history.losses.append(loss)
        return loss

    def _backpropagate(self, windows: Ints, targets: int, dropout: Dropout | None) -> float:
        with self.model.ops.recording():
            logits = self.model.logits(windows[:, :-1].tolist(), dropout=dropout)
            loss = self.model.ops.cross_entropy(logits, windows[:, 1:].ravel()) / targets
            del logits  # so that torch can free them on the way
            loss.backward()
        return float(loss.item())

    def evaluate(self, edits: Sequence[Edit] = ()) -> Evaluation:
        """On a sample of the held-out text, and after the last step on all of it."""
        step, ranks, ops = len(self.history.losses), self._ranks, self.model.ops
        held_out = self.data.held_out(self._tokens_to_test())
        windows = held_out or self.data.batch(step)[:1].tolist()  # the model must still be sound
        is_task = bool(self.recipe.task)  # which is so small that each process takes it all
        own = windows if is_task else windows[ranks.rank :: ranks.count]
        size = max(1, self.recipe.batch_size // (ranks.count * self._accumulate))
        total, is_right = 0.0, []
        with ops.resting():
            for batch in (own[start : start + size] for start in range(0, len(own), size)):
                logits = self._predictions([ids[:-1] for ids in batch], edits)
                targets = np.concatenate([ids[1:] for ids in batch])
                total += ops.cross_entropy(logits, targets).item()
                if is_task:
                    is_right.append(as_numpy(logits).argmax(-1) == targets)
        total = total if is_task else ranks.total(total)
        loss = self._finite(total / sum(len(ids) - 1 for ids in windows), step)
        if held_out:
            self.history.held_out[step] = loss
        if isinstance(self.data, TaskTexts):
            by_text = np.concatenate(is_right).reshape(len(own), -1)
            self.history.accuracy[step] = self.data.accuracy(by_text)
        return Evaluation(self.history.held_out.get(step), self.history.accuracy.get(step))

    def _tokens_to_test(self) -> int:
        recipe = self.recipe
        if "mask" in recipe.without:  # each then takes a pass of its own
            return min(_TOKENS_TESTED_ON_THE_WAY, max(recipe.context, 2**17 // recipe.context))
        is_last = len(self.history.losses) == recipe.steps
        return _TOKENS_TESTED_AT_THE_END if is_last else _TOKENS_TESTED_ON_THE_WAY

    def _predictions(self, texts: list[list[int]], edits: Sequence[Edit]) -> Array:
        """Without the mask a position sees its answer, so it is tested with the text cut off there."""
        if "mask" not in self.recipe.without:
            return self.model.logits(texts, edits)
        runner, rows = self.model.runner(), []
        for batch in batches((ids[: end + 1] for ids in texts for end in range(len(ids))), len):
            sequences = [runner.sequence(ids, edits) for ids in batch]
            (x,) = runner.streams(sequences, [runner.config.n_layers])
            rows.append(as_numpy(runner.unembed(x[np.cumsum(list(map(len, batch))) - 1])))
        return runner.ops.array(np.concatenate(rows))

    def sample(self) -> str:
        """A task's example with the model's best guesses, or else a text that is drawn at random."""
        prompt = self.data.sample_prompt()
        with self.model.ops.resting():
            model = self.model.borrowed()
            if self.recipe.task:
                made = model.generate(
                    prompt, max_tokens=self.recipe.context + 1 - len(prompt), temperature=0
                )
            else:
                made = model.generate(
                    prompt, max_tokens=120, temperature=0.8, seed=0, slide=True, ignore_eos=True
                )
        return model.tokenizer.decode(prompt) + made.text

    def weights(self) -> dict[str, np.ndarray]:
        return {name: _shared(parameter) for name, parameter in self.model.parameters.items()}

    def moments(self) -> dict[str, np.ndarray]:
        """AdamW's first and second moments. There are none before the first step."""
        named = zip(self.model.parameters, self._optimizer.moments, strict=True)
        return {
            f"{kind}:{name}": _shared(moment)
            for name, own in named
            for kind, moment in zip(_MOMENTS, own, strict=True)
            if self._optimizer.steps
        }

    def restore(self, tensors: Mapping[str, LazyTensor]) -> None:
        """Takes up the moments of a run that has come as far as `history`."""
        self._optimizer.steps = len(self.history.losses)
        for name, own in zip(self.model.parameters, self._optimizer.moments, strict=True):
            if f"{_MOMENTS[0]}:{name}" in tensors:
                own[:] = [
                    self.model.ops.moment(tensors[f"{kind}:{name}"].read()) for kind in _MOMENTS
                ]

    def rewound(self, weights: Mapping[str, Floats], losses: Sequence[float]) -> "Learner":
        """Another learner of the same run, with the weights that it had after those losses."""
        tensors = {name: InMemory(values) for name, values in weights.items()}
        checkpoint = Checkpoint(Path(), self.model.config, tensors)
        model = LiveModel(self.model.reader, checkpoint, self.model.ops)
        return Learner(model, self.data, self.recipe, Losses(list(losses)), self._ranks)

    def _finite(self, loss: float, step: int) -> float:
        if math.isfinite(loss):
            return loss
        raise DivergedError(
            f"The loss or its gradient became NaN or infinite at step {step:,}. The usual cause is too "
            f"high a --learning-rate, here {self.recipe.learning_rate:g}."
        )


def _shared(x: Array) -> np.ndarray:
    """With no copy, on a CPU."""
    return as_numpy(value_of(x))
