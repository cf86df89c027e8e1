"""A model whose weights are torch parameters."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ..backends import open_backend, open_torch
from ..core.capabilities import require_support
from ..core.edits import EditsOfEach, edits_of_each
from ..core.marks import EncodedPrompt
from ..core.ops import Array
from ..core.weights import InMemory, LazyTensor, Tensors, TorchTensor
from ..engine.loading import locate_model, open_weights, read_family, read_prompt_reader
from ..engine.model import Model
from ..engine.prompts.reader import Prompt, PromptOptions
from ..engine.running.runner import Runner
from ..engine.weight_edits import Checkpoint
from ..support import checks
from ..support.errors import InputError

if TYPE_CHECKING:
    from ..backends.torch import TorchOps


class Trainable:
    """A checkpoint's weights as torch parameters, for a training loop of your own.

    `parameters` maps the checkpoint's tensor names to them. `logits` runs the usual forward pass,
    and gradients flow to the parameters and through any edits.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "gpt2",
        *,
        device: str = "cpu",
        precision: str = "f32",
        revision: str | None = None,
    ) -> None:
        ops = open_torch(precision, None, device)
        folder = locate_model(model, revision)
        self._live = LiveModel(folder, open_weights(folder), ops)
        self.config, self.tokenizer = self._live.config, self._live.reader.tokenizer
        self.parameters = self._live.parameters
        self._name, self._folder = str(model), folder

    def to_model(
        self, *, precision: str = "f32", backend: str | None = None, threads: int | None = None
    ) -> Model:
        """A model with a copy of the parameters as they are now, to use like any other or to save."""
        ops = open_backend(backend, precision, threads)
        tensors = {name: InMemory(TorchTensor(p).read()) for name, p in self.parameters.items()}
        checkpoint = Checkpoint(self._folder, self.config, tensors)
        runner = Runner(self.config, ops, ops.prepare(checkpoint.weights()))
        return Model(f"{self._name} (trained)", None, runner, self._live.reader, checkpoint)

    def logits(
        self,
        prompts: Iterable[Prompt],
        *,
        edits: EditsOfEach = (),
        **reading: Unpack[PromptOptions],
    ) -> list[Array]:
        """A [pos, vocab] tensor for each prompt. The keywords are those of `Model.logits`."""
        checks.keywords(reading, PromptOptions)
        texts = self._live.reader.read_many(prompts, reading)
        if not texts:
            raise InputError("Give at least one prompt.")
        logits = self._live.logits(texts, self._live.ops, edits)
        return list(logits.split([len(ids) for ids in texts]))


class LiveModel:
    """The config and tokenizer in a folder, with a parameter made from each of these tensors."""

    def __init__(self, folder: Path, tensors: Tensors, ops: "TorchOps") -> None:
        family, self.config = read_family(folder)
        self.reader, self.ops = read_prompt_reader(folder, self.config), ops
        require_support(self.config, "train")
        self.parameters: dict[str, Array] = {}
        collecting = _ParameterCollector(tensors, ops, self.parameters)
        self._weights = family.read_weights(self.config, collecting)

    def logits(
        self, texts: Sequence[EncodedPrompt | list[int]], ops: "TorchOps", edits: EditsOfEach = ()
    ) -> Array:
        layers = range(self.config.n_layers)
        sites = [f"blocks.{n}.{name}" for n in layers for name in ("attn_out", "mlp_out")]
        # GPT-2's sites of dropout. The backend applies that of attention itself.
        runner = self._runner(ops, ["blocks.0.resid_pre", *sites] if ops.dropout else [])
        own = edits_of_each(edits)
        return runner.logits([runner.sequence(ids, own(i)) for i, ids in enumerate(texts)])

    def model(self) -> Model:
        """For use with gradients off, until the parameters next change."""
        return Model("a model in training", None, self._runner(self.ops), self.reader)

    def _runner(self, ops: "TorchOps", dropped: Sequence[str] = ()) -> Runner:
        return Runner(
            self.config, ops, ops.prepare(self._weights), dict.fromkeys(dropped, ops.drop)
        )


class _ParameterCollector:
    """Makes a parameter of each tensor that a family's reader asks for."""

    def __init__(self, tensors: Tensors, ops: "TorchOps", parameters: dict[str, Array]) -> None:
        self._tensors, self._ops, self._parameters = tensors, ops, parameters

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def get(self, name: str, *shape: int) -> LazyTensor:
        import torch

        values = self._tensors.get(name, *shape).read()
        self._parameters[name] = torch.nn.Parameter(self._ops.array(values))
        return TorchTensor(self._parameters[name])


class Untrained:
    """GPT-2's initialization, in place of a checkpoint."""

    def __init__(self, n_layers: int, seed: int) -> None:
        import torch

        self._n_layers, self._random = n_layers, torch.Generator().manual_seed(seed)

    def __contains__(self, name: str) -> bool:
        return False

    def get(self, name: str, *shape: int) -> Any:
        import torch

        if len(shape) == 1:  # a bias, or a norm's gain
            return TorchTensor(torch.full(shape, 0.0 if name.endswith("bias") else 1.0))
        # Residual projections are scaled by 1/√(2·layers), so that the stream's variance stays level.
        deviation = 0.02 / (math.sqrt(2 * self._n_layers) if "c_proj" in name else 1)
        return TorchTensor(deviation * torch.randn(shape, generator=self._random))
