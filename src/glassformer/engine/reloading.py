"""A model is pickled as the way to load it again."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from ..core.errors import CheckpointError

if TYPE_CHECKING:
    from .model import Model

LOADED: "WeakValueDictionary[Origin, Model]" = WeakValueDictionary()


@dataclass(frozen=True)
class Origin:
    """The arguments of `load`, with a folder's whole path, or a hub model's commit."""

    name: str
    location: str
    options: tuple[tuple[str, Any], ...]
    files: tuple[tuple[str, int, int], ...]  # a folder's, with their sizes and times of change

    def load(self) -> "Model":
        from .loading import load

        model = LOADED.get(self)
        if model is None:
            model = load(self.location, **dict(self.options))
            if model._origin is None or model._origin.files != self.files:
                raise CheckpointError(f"{self.location} has changed since this model was pickled.")
            model.name = self.name
            LOADED[self] = model
        return model
