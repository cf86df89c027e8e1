"""A text, coloured by a value for each token."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.weights import Floats
from ..display import notebook
from ..display.table import Table
from ..display.tabular import Tabular
from ..display.text import visible
from ..support.errors import InputError
from ..support.foreign import as_list, as_numpy
from ..tokenizers.tokenizer import Token


@dataclass(frozen=True, eq=False, repr=False)
class ColouredText(Tabular):
    """In a notebook, blue is positive and orange negative. Elsewhere it prints as a table."""

    tokens: list[str]
    values: Floats
    title: str

    def _table(self) -> Table:
        return Table.of("", {"value": self.values, "token": map(visible, self.tokens)}, value=".3f")

    def _repr_html_(self) -> str:
        return notebook.coloured(self.title, [(self.tokens, self.values.tolist())])

    def _columns(self) -> dict[str, Any]:
        return {"token": self.tokens, "value": self.values}


def show(tokens: Iterable[str | Token], values: ArrayLike, title: str = "") -> ColouredText:
    """Colour a text, as in `gf.show(trace.tokens, trace["blocks.3.mlp.post"][:, 7])`."""
    listed = as_list(tokens, "a list of tokens, such as trace.tokens")
    texts = [token.text if isinstance(token, Token) else token for token in listed]
    if not all(isinstance(text, str) for text in texts):
        raise InputError("show needs the tokens' texts, such as trace.tokens, and not their ids.")
    numbers = as_numpy(values)
    if numbers.shape not in ((len(texts),), (len(texts), 1)) or numbers.dtype.kind not in "fiub":
        raise InputError(
            f"show needs a number for each of the {len(texts)} tokens, and these values have the "
            f"shape {list(numbers.shape)}."
        )
    return ColouredText(texts, numbers.astype(np.float32).ravel(), str(title))
