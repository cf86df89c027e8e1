"""A model whose weights are parameters, and how those begin."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from ..backends import open_backend
from ..backends.autodiff.learning import LearningOps
from ..core.capabilities import require_support
from ..core.edits import EditsOfEach, edits_of_each
from ..core.marks import EncodedPrompt
from ..core.naming import named_weights
from ..core.ops import Array, Ops
from ..core.trees import stored_tensors
from ..core.weights import Floats, FusedTensor, InMemory, LazyTensor, LiveTensor, Tensors
from ..engine.model import Model
from ..engine.prompts.reader import PromptReader
from ..engine.running.runner import Runner
from ..engine.weight_edits import Checkpoint
from ..support.errors import InputError
from ..support.lazy import lazy
from .recipe import Recipe

if TYPE_CHECKING:
    from ..backends.torch import TorchOps

Learning: TypeAlias = "LearningOps | TorchOps"
Dropout: TypeAlias = tuple[float, int]  # its rate, and a seed


def open_learning(
    backend: str | None, precision: str, threads: int | None, device: str | None
) -> Learning:
    """As `open_backend`, for ops that give gradients."""
    if precision in ("f16", "int8"):
        raise InputError(f"Training takes the precision f32 or bf16, not {precision}.")
    ops = open_backend(backend, precision, threads, device)
    if ops.name != "torch":
        return LearningOps(ops)
    return cast("TorchOps", ops)


class LiveModel:
    """A parameter is made from each of the tensors that the family reads."""

    def __init__(
        self, reader: PromptReader, tensors: Tensors, ops: Learning, is_frozen: bool = False
    ) -> None:
        self.reader, self.config, self.ops = reader, reader.config, ops
        require_support(self.config, "train")
        stored = _with_idle_tensors(Checkpoint.of(Path(), self.config, tensors)).tensors
        make = ops.array if is_frozen else ops.parameter
        self.parameters = {name: make(tensor.read()) for name, tensor in stored.items()}
        live = {name: LiveTensor(parameter) for name, parameter in self.parameters.items()}
        self._weights = Checkpoint(Path(), self.config, live).weights()
        # Weights that are joined or rounded for a pass are copies, which a step leaves behind.
        is_fused = any(isinstance(tensor, FusedTensor) for tensor in stored_tensors(self._weights))
        self._has_copies = not is_frozen and (is_fused or ops.precision != "f32")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    @lazy
    def _runner(self) -> Runner:
        with self.ops.recording():
            weights = self._weights if self._has_copies else self.ops.prepare(self._weights)
        return Runner(self.config, self.ops, weights)

    def runner(self) -> Runner:
        """With the parameters as they are now."""
        if not self._has_copies:
            return self._runner
        return self._runner.but(weights=self.ops.prepare(self._weights))

    def logits(
        self,
        texts: Sequence[EncodedPrompt | list[int]],
        edits: EditsOfEach = (),
        dropout: Dropout | None = None,
    ) -> Array:
        runner, own = self.runner(), edits_of_each(edits)
        if dropout:  # at GPT-2's sites. Torch's fused attention drops its own weights.
            ops = self.ops.dropping(*dropout)
            names = ["attn_out", "mlp_out", *(["attn.pattern"] if ops.name != "torch" else [])]
            sites = [f"blocks.{n}.{name}" for n in range(self.config.n_layers) for name in names]
            dropped = dict.fromkeys(["blocks.0.resid_pre", *sites], ops.drop)
            runner = Runner(self.config, ops, runner.weights, dropped)
        return runner.logits([runner.sequence(ids, own(i)) for i, ids in enumerate(texts)])

    def borrowed(self) -> Model:
        """For use with gradients off, until the parameters next change."""
        ops = self.ops.plain
        runner = Runner(self.config, ops, ops.prepare(self._weights))
        return Model("a model in training", None, runner, self.reader)

    def copied(self, name: str, folder: Path | None, ops: Ops) -> Model:
        """`folder` has its config and tokenizer, if it is to be saved."""
        tensors = {name: InMemory(LiveTensor(p).read()) for name, p in self.parameters.items()}
        checkpoint = Checkpoint(folder or Path(), self.config, tensors)
        runner = Runner(self.config, ops, ops.prepare(checkpoint.weights()))
        return Model(name, None, runner, self.reader, checkpoint if folder else None)


class Untrained:
    """GPT-2's initialization, in place of a checkpoint."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._random = recipe, np.random.default_rng(recipe.seed)

    def __contains__(self, name: str) -> bool:
        return False

    def get(self, name: str, *shape: int) -> LazyTensor:
        if len(shape) == 1:  # a bias, or a norm's gain
            return InMemory(np.full(shape, 0 if name.endswith("bias") else 1, np.float32))
        # Residual projections are scaled by 1/√(2·layers), so that the stream's variance stays level.
        depth = math.sqrt(2 * self._recipe.n_layers) if "c_proj" in name else 1
        values = self._random.standard_normal(shape, np.float32)
        return InMemory(values * np.float32(self._recipe.init_deviation / depth))


def _with_idle_tensors(checkpoint: Checkpoint) -> Checkpoint:
    """A variant keeps the tensors of what it lacks. They do nothing, for any tool that reads them."""
    config, changes = checkpoint.config, dict[str, Floats]()
    patterns = {"mlp": r"\.mlp\.", "positions": "W_pos", "norm": r"\.[wb]$"}
    for name, (stored, view) in named_weights(checkpoint.weights()).items():
        if any(re.search(patterns[own], name) for own in patterns.keys() & config.without):
            shape = view(np.empty(stored.shape, np.float32)).shape
            changes[name] = np.full(shape, name.endswith(".w"), np.float32)
    return checkpoint.changed(changes)
