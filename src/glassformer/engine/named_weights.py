"""A model's weights by name, as the checkpoint has them."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from ..core.naming import Named
from ..core.weights import Floats
from ..support.checks import listing
from ..support.errors import MissingNameError


class NamedWeights(Mapping[str, Floats]):
    """Names and axes are TransformerLens's. Each lookup reads float32 values from disk, read-only."""

    def __init__(self, weights: Mapping[str, Named]) -> None:
        self._weights = weights

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            near = get_close_matches(str(name)[:100], self._weights, n=3, cutoff=0.3) or ["W_E"]
            raise MissingNameError(
                f"There is no weight {name!r}. Did you mean {listing([repr(n) for n in near])}? "
                "list(model.weights) has them all."
            )
        stored, view = self._weights[name]
        whole = stored.read()
        part = view(whole)
        part = part if part.size == whole.size else part.copy()
        part.flags.writeable = False  # a change would not reach the model
        return part

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<{len(self)} weights: {', '.join(list(self)[:6])}, ...>"
