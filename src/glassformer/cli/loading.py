"""Loads a model as the commands want it."""

from typing import Any

from ..engine import loading
from ..engine.model import Model


def load(**options: Any) -> Model:
    """Unlike the library, the commands add a start token wherever the model's tokenizer would."""
    return loading.with_start_token(loading.load(**options))
