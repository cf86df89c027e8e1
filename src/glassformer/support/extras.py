"""Imports a library that only an extra installs."""

from importlib import import_module
from typing import Any

from .errors import GlassformerError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise GlassformerError(
            f"{purpose} needs {module.partition('.')[0]}, which could not be imported ({error}). In "
            f'Glassformer\'s folder, run: pip install ".[{extra}]"'
        ) from None
