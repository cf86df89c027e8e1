"""How surprising the model finds each token of a text."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ..core.weights import Floats
from ..engine.model import Model, PassOptions
from ..engine.prompts import Prompt
from ..text import notebook
from ..text.display import visible
from .display.figures import BLUE, Result, label_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class TokenSurprisal(Result):
    """`values` is in bits, one for each of `tokens`. The first, with nothing before it, is NaN."""

    values: Floats
    tokens: list[str]

    def __repr__(self) -> str:
        pairs = zip(self.values, self.tokens, strict=True)
        return "\n".join(["   bits  token", *(f"{bits:7.2f}  {visible(t)}" for bits, t in pairs)])

    def _repr_html_(self) -> str:
        return notebook.tokens("Surprisal", self.tokens, [None, *self.values[1:].tolist()], "bits")

    def _columns(self) -> dict[str, Any]:
        return {"token": self.tokens, "surprisal": self.values}

    def _draw(self, axes: "Axes") -> None:
        axes.bar(range(len(self.tokens)), np.nan_to_num(self.values), color=BLUE)
        axes.set(title="Surprisal of each token", ylabel="bits")
        axes.margins(x=0.01)
        label_axis(axes.xaxis, "", [visible(token) for token in self.tokens])


def token_surprisal(model: Model, prompt: Prompt, **options: Unpack[PassOptions]) -> TokenSurprisal:
    scores = model.score(prompt, **options)
    bits = np.array([math.nan, *(-scores.logprobs / math.log(2))], np.float32)
    return TokenSurprisal(bits, scores.tokens)
