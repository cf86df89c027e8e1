"""A checkpoint's weights as parameters, for a training loop of one's own."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import accumulate, pairwise
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..backends import open_backend
from ..core.edits import EditsOfEach, edits_of_each, reusable, taken_away
from ..core.marks import EncodedPrompt
from ..core.ops import Array
from ..engine.loading import locate_model, open_weights, read_family, read_prompt_reader
from ..engine.model import Model
from ..engine.prompts.reader import Prompt, PromptOptions
from ..engine.running.runner import SEES_ANSWERS
from ..support import checks
from ..support.errors import InputError, warn
from ..support.foreign import as_numpy
from .live_model import LiveModel, open_learning


class Trainable:
    """A checkpoint's weights as parameters, for a training loop of your own.

    `parameters` maps the checkpoint's tensor names to them. `logits` runs the usual forward pass,
    and gradients flow to the parameters and through any edits.

    Args:
        backend: With "torch", parameters and results are tensors. With "native" or "numpy" they are
            arrays of our own. The default is torch if it is installed, and else native.
        frozen: Give the model's own weights no gradients, to learn only what you add.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "gpt2",
        *,
        backend: str | None = None,
        frozen: bool = False,
        device: str = "cpu",
        precision: str = "f32",
        threads: int | None = None,
        revision: str | None = None,
    ) -> None:
        backend = backend or ("torch" if find_spec("torch") else None)
        ops = open_learning(backend, precision, threads, device)
        folder = locate_model(model, revision)
        reader = read_prompt_reader(folder, read_family(folder)[1])
        self._live = LiveModel(reader, open_weights(folder), ops, frozen)
        self.config, self.tokenizer, self.backend = reader.config, reader.tokenizer, ops.name
        self.parameters = self._live.parameters
        self._name, self._folder = str(model), folder

    def parameter(self, values: ArrayLike) -> Array:
        """A new parameter that starts from these values, such as a steering vector or a probe."""
        return self._live.ops.parameter(np.array(as_numpy(values), np.float32))

    def logits(
        self,
        prompts: Iterable[Prompt],
        *,
        edits: EditsOfEach = (),
        **reading: Unpack[PromptOptions],
    ) -> list[Array]:
        """[pos, vocab] for each prompt. The keywords are those of `Model.logits`."""
        texts = self._read(prompts, reading)
        logits = self._live.logits(texts, edits)
        return [
            logits[start:stop] for start, stop in pairwise(accumulate(map(len, texts), initial=0))
        ]

    def loss(
        self,
        prompts: Iterable[Prompt],
        *,
        edits: EditsOfEach = (),
        **reading: Unpack[PromptOptions],
    ) -> Array:
        """The mean cross-entropy, in nats, of every token of the prompts but their first."""
        texts = self._read(prompts, reading)
        targets = np.array([token for text in texts for token in text.ids[1:]], np.int64)
        if not len(targets):
            raise InputError("A loss needs a prompt of two tokens or more.")
        edits = reusable(edits)
        if "mask" in (*self.config.without, *taken_away(edits_of_each(edits)(0))):
            warn(SEES_ANSWERS)
        is_followed = np.concatenate([np.arange(len(text)) < len(text) - 1 for text in texts])
        logits = self._live.logits(texts, edits)[np.flatnonzero(is_followed)]
        return self._live.ops.cross_entropy(logits, targets) / len(targets)

    def unembed(self, vectors: Array) -> Array:
        """The logits of residual vectors, [row, d_model], through the final norm and unembedding."""
        x = self._live.ops.adopt(vectors)
        if x.ndim != 2 or x.shape[1] != self.config.d_model:
            raise InputError(
                f"unembed needs the shape [row, {self.config.d_model}], not {list(x.shape)}."
            )
        return self._live.runner().unembed(x)

    def to_model(
        self, *, precision: str = "f32", backend: str | None = None, threads: int | None = None
    ) -> Model:
        """A model with a copy of the parameters as they are now, to use like any other or to save."""
        ops = open_backend(backend, precision, threads)
        return self._live.copied(f"{self._name} (trained)", self._folder, ops)

    def _read(self, prompts: Iterable[Prompt], reading: PromptOptions) -> list[EncodedPrompt]:
        checks.keywords(reading, PromptOptions)
        texts = self._live.reader.read_many(prompts, reading)
        if not texts:
            raise InputError("Give at least one prompt.")
        return texts
