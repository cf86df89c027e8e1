"""One file for each family of models: its config, its weights' names and its forward pass."""

from typing import Any, Protocol

from ..core.config import Config, Settings
from ..core.ops import Array
from ..core.run import Run
from ..core.weights import Tensors
from . import gpt2, gpt_neox, llama


class Family(Protocol):
    """What a family's file provides. Its weights have at least `blocks`, `ln_final` and `head`."""

    def read_config(self, settings: Settings) -> Config: ...

    def read_weights(self, config: Any, tensors: Tensors) -> Any: ...

    def embed(self, w: Any, run: Run) -> Array: ...

    def block(self, x: Array, w: Any, run: Run) -> Array: ...

    def unembed(self, x: Array, w: Any, run: Run) -> Array: ...

    def forward(self, w: Any, run: Run) -> Array: ...


# By the model_type in config.json.
FAMILIES: dict[str, Family] = {"gpt2": gpt2, "gpt_neox": gpt_neox, "llama": llama}
