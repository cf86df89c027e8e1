"""A model whose weights are torch parameters."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..backends import open_torch
from ..checkpoints.tensors import open_tensors
from ..core.cache import Cache
from ..core.edits import Edit
from ..core.errors import InputError
from ..core.ops import Array
from ..core.probe import Probe
from ..core.run import Run, Segment
from ..core.weights import Stored, Tensors
from ..engine.loading import locate_model, read_family, read_prompt_reader
from ..engine.model import Model
from ..engine.network import Network
from ..engine.prompts import Prompt, listed

if TYPE_CHECKING:
    from ..backends.torch import TorchOps


class Trainable:
    """A checkpoint's weights as torch parameters, for a training loop of your own.

    `parameters` has them by the checkpoint's names. `logits` runs the same forward pass as `load`'s
    model does, and gradients flow to the parameters and through any edits.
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
        self._fill(folder, open_tensors(folder), ops)

    @classmethod
    def _of(cls, blueprint: Path, tensors: Tensors, ops: "TorchOps") -> Self:
        trainable = cls.__new__(cls)
        trainable._fill(blueprint, tensors, ops)
        return trainable

    def _fill(self, blueprint: Path, tensors: Tensors, ops: "TorchOps") -> None:
        self._family, self.config = read_family(blueprint)
        self._reader, self._ops = read_prompt_reader(blueprint, self.config), ops
        self.tokenizer = self._reader.tokenizer
        self.parameters: dict[str, Array] = {}
        self._stored = self._family.read_weights(
            self.config, _Collecting(tensors, ops, self.parameters)
        )

    def logits(self, prompts: Iterable[Prompt], *, edits: Sequence[Edit] = ()) -> list[Array]:
        """A [pos, vocab] tensor for each prompt."""
        texts = [self._reader.read(prompt) for prompt in listed(prompts)]
        if not texts:
            raise InputError("Give at least one prompt.")
        return list(self._forward(texts, self._ops, edits).split([len(ids) for ids in texts]))

    def _forward(
        self, texts: Sequence[list[int]], ops: "TorchOps", edits: Sequence[Edit] = ()
    ) -> Array:
        segments = [
            Segment(
                ids,
                0,
                Cache(len(ids), transient=True),
                Probe(self.config, ops, len(ids), edits=edits) if edits else None,
            )
            for ids in texts
        ]
        run = (_DroppingRun if ops.dropout else Run)(ops, segments)
        return self._family.forward(ops.prepare(self._stored), run)

    def _model(self) -> Model:
        """For use with gradients off, until the parameters next change."""
        network = Network(
            self._family, self.config, self._ops, self._ops.prepare(self._stored), self._stored
        )
        return Model("a model in training", None, network, self._reader)


class _DroppingRun(Run):
    """Dropout where GPT-2 had it. That of the attention weights is the backend's."""

    __slots__ = ()

    def tap(self, name: str, x: Array, after_edit: Callable[[Array], Array] | None = None) -> Array:
        if name in ("attn_out", "mlp_out") or (name == "resid_pre" and self._layer == 0):
            from torch.nn.functional import dropout

            x = dropout(x, self.ops.dropout)  # type: ignore[attr-defined]
        return super().tap(name, x, after_edit)


class _Collecting:
    """Makes a parameter of each tensor that a family's reader asks for."""

    def __init__(self, tensors: Tensors, ops: "TorchOps", parameters: dict[str, Array]) -> None:
        self._tensors, self._ops, self._parameters = tensors, ops, parameters

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def get(self, name: str, *shape: int) -> Stored:
        import torch

        from ..backends.torch import Live

        self._parameters[name] = torch.nn.Parameter(
            self._ops.array(self._tensors.get(name, *shape).read())
        )
        return Live(self._parameters[name])


class Untrained:
    """GPT-2's initialization, in place of a checkpoint."""

    def __init__(self, n_layers: int, seed: int) -> None:
        import torch

        self._n_layers, self._random = n_layers, torch.Generator().manual_seed(seed)

    def __contains__(self, name: str) -> bool:
        return False

    def get(self, name: str, *shape: int) -> Any:
        import torch

        from ..backends.torch import Live

        if len(shape) == 1:  # a bias, or a norm's gain
            return Live(torch.full(shape, 0.0 if name.endswith("bias") else 1.0))
        # Each block writes to the residual stream twice, and the writes must not pile up.
        deviation = 0.02 / (math.sqrt(2 * self._n_layers) if "c_proj" in name else 1)
        return Live(deviation * torch.randn(shape, generator=self._random))
