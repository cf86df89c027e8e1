"""How well a sparse autoencoder fits."""

from collections.abc import Iterable
from typing import Unpack

from ...engine.model import Model, reader_of, runner_of
from ...engine.prompts.reader import Prompt, PromptOptions
from ...engine.sae import attaching
from ...support import checks
from ...support.errors import InputError


def variance_explained(
    model: Model, prompts: Iterable[Prompt], **options: Unpack[PromptOptions]
) -> dict[str, float]:
    """The share of variance that each attached SAE explains, by tap. Position 0 is skipped."""
    checks.keywords(options, PromptOptions)
    if not model.saes:
        raise InputError("This model has no SAE. Attach one with model.with_sae(gf.load_sae(...)).")
    texts = reader_of(model).read_many([prompts] if isinstance(prompts, str) else prompts, options)
    return {
        tap: attaching.variance_explained(runner_of(model), own.sae, own.weights, texts)
        for tap, own in model.saes.items()
    }
