"""The optimizer step, and the held-out loss."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from ..backends.torch import TorchOps
from ..core.ops import Array
from ..core.weights import Ints
from .ranks import Ranks
from .recipe import Recipe
from .trainable import LiveModel

_MOMENTS = ("exp_avg", "exp_avg_sq")


class _Loss(torch.nn.Module):  # type: ignore[misc]
    """Summed cross-entropy, as a module so that DistributedDataParallel can wrap it."""

    def __init__(self, model: LiveModel, ops: TorchOps) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(model.parameters.values())
        self._model, self._ops = model, ops

    def forward(self, windows: Sequence[list[int]]) -> Array:
        logits = self._model.logits([ids[:-1] for ids in windows], self._ops)
        targets = torch.from_numpy(np.concatenate([ids[1:] for ids in windows])).to(logits.device)
        return cross_entropy(logits, targets, reduction="sum")


class Learner:
    def __init__(self, model: LiveModel, recipe: Recipe, ranks: Ranks, accumulate: int) -> None:
        self.model, self._recipe, self._ranks, self._accumulate = model, recipe, ranks, accumulate
        self._evaluation_loss = _Loss(model, model.ops)
        ops = TorchOps(recipe.precision, None, ranks.device, recipe.dropout)
        self._loss: Any = _Loss(model, ops)
        if ranks.count > 1:
            self._loss = DistributedDataParallel(self._loss)
        self._parameters = parameters = list(model.parameters.values())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def learn(self, step: int, batch: Ints) -> float:
        """The batch's mean loss. If that or its gradient is not finite: NaN, and no weight changes."""
        recipe, ranks = self._recipe, self._ranks
        if recipe.dropout:
            seeds = np.random.SeedSequence([recipe.seed, step, ranks.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        parts = np.array_split(batch[ranks.rank :: ranks.count], self._accumulate)
        targets = batch[:, 1:].size
        total = 0.0
        for number, part in enumerate(parts, 1):
            with self._loss.no_sync() if ranks.count > 1 and number < len(parts) else nullcontext():
                loss = self._loss(part.tolist()) / targets
                (loss * ranks.count).backward()  # the processes' gradients get averaged
            total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(
            self._parameters, recipe.clip or math.inf, foreach=ranks.device != "mps"
        )
        mean = ranks.total(float(total))
        if not math.isfinite(mean + float(norm)):
            return math.nan
        for group in self._optimizer.param_groups:
            group["lr"] = recipe.rate_at(step)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return mean

    def evaluate(self, windows: Sequence[list[int]]) -> float:
        own = windows[self._ranks.rank :: self._ranks.count]
        size = max(1, self._recipe.batch_size // (self._ranks.count * self._accumulate))
        with torch.no_grad():
            batches = (own[start : start + size] for start in range(0, len(own), size))
            total = sum(float(self._evaluation_loss(batch)) for batch in batches)
        return self._ranks.total(total) / sum(len(ids) - 1 for ids in windows)

    def sample(self, prompt: list[int]) -> str:
        with torch.no_grad():
            made = self.model.model().generate(
                prompt, max_tokens=120, temperature=0.8, seed=0, slide=True, ignore_eos=True
            )
        return self.model.reader.tokenizer.decode(prompt) + made.text

    def weights(self) -> dict[str, np.ndarray]:
        return {name: self.model.ops.numpy(p) for name, p in self.model.parameters.items()}

    def moments(self) -> dict[str, np.ndarray]:
        """AdamW's first and second moments. There are none before the first step."""
        return {
            f"{kind}:{name}": self.model.ops.numpy(self._optimizer.state[parameter][kind])
            for name, parameter in self.model.parameters.items()
            if self._optimizer.state.get(parameter)
            for kind in _MOMENTS
        }

    def restore(self, step: int, tensors: Mapping[str, Any]) -> None:
        if step == 0:
            return
        for name, parameter in self.model.parameters.items():
            state = {k: self.model.ops.array(tensors[f"{k}:{name}"].read()) for k in _MOMENTS}
            state["step"] = torch.tensor(float(step), device=parameter.device)
            self._optimizer.state[parameter] = state
