"""What attention heads do: their patterns, their matrices, and scores for the known kinds."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Unpack, overload

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import Apply, Edit, checked_edits
from ..core.ops import Array
from ..core.weights import Floats
from ..display import notebook
from ..display.figures import Axes, Result
from ..display.grid import Grid, numbered
from ..display.table import Table
from ..display.text import visible
from ..engine.model import Model, PassOptions, runner_of
from ..engine.prompts.reader import Prompt
from ..support import checks

Kind: TypeAlias = Literal["decoder", "encoder", "cross"]

PATTERNS = {
    "encoder": "encoder.blocks.*.attn.pattern",
    "decoder": "blocks.*.attn.pattern",
    "cross": "blocks.*.cross_attn.pattern",
}
_ATTENDS_TO = {
    "induction": "the token after the earlier copy",
    "duplicate_token": "the earlier copy",
    "previous_token": "the previous token",
}


@dataclass(frozen=True, eq=False, repr=False)
class Heads(Result):
    """The attention weights of all heads of a layer: [head, query, key]. An index gives one's grid."""

    values: Floats
    layer: int
    tokens: list[str]
    keys: list[str] | None = None  # in cross-attention, the source's tokens

    def __getitem__(self, head: int) -> Grid:
        head = checks.index("head", head, len(self.values))
        labels = [visible(t) for t in self.tokens]
        return Grid(
            values=self.values[head].copy(),
            title=f"Where head {self.layer}.{head} looks" + (" in the source" if self.keys else ""),
            quantity="attention weight",
            row_axis="query",
            rows=labels,
            column_axis="key",
            columns=[visible(t) for t in self.keys or self.tokens],
        )

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Grid]:
        return map(self.__getitem__, range(len(self)))

    def _table(self) -> Table:
        title = f"Where the last token looks most, in each head of block {self.layer}"
        weights, tokens = self.values[:, -1], self.keys or self.tokens
        keys = [f"{visible(tokens[key])} ({key})" for key in weights.argmax(1)]
        columns = {"head": range(len(self)), "weight": weights.max(1), "key": keys}
        return Table.of(title, columns, weight=".2f", head="d")

    def _repr_html_(self) -> str:
        title = f"Where the heads of block {self.layer} look"
        if self.keys:
            return "".join(grid._repr_html_() for grid in self)
        return notebook.patterns(title, self.tokens, self.values)

    def _columns(self) -> dict[str, Any]:
        heads, queries, keys = np.indices(self.values.shape).reshape(3, -1)
        return {"head": heads, "query": queries, "key": keys, "value": self.values.ravel()}

    def _draw(self, axes: Axes) -> None:
        axes.set_axis_off()
        axes.set_title(f"Where the heads of block {self.layer} look: queries down, keys across")
        across = math.ceil(math.sqrt(2 * len(self)))
        down = math.ceil(len(self) / across)
        for head, weights in enumerate(self.values):
            row, column = divmod(head, across)
            panel = axes.inset_axes(
                (column / across, 1 - (row + 1) / down, 0.92 / across, 0.84 / down)
            )
            panel.imshow(weights, "Blues", vmin=0, vmax=1, interpolation="nearest")
            panel.set(xticks=[], yticks=[])
            panel.set_title(f"{self.layer}.{head}", size=11, weight="normal", pad=3)


@overload
def attention(
    model: Model,
    prompt: Prompt,
    layer: int,
    head: int,
    *,
    kind: Kind = ...,
    **options: Unpack[PassOptions],
) -> Grid: ...
@overload
def attention(
    model: Model,
    prompt: Prompt,
    layer: int,
    head: None = None,
    *,
    kind: Kind = ...,
    **options: Unpack[PassOptions],
) -> Heads: ...
def attention(
    model: Model,
    prompt: Prompt,
    layer: int,
    head: int | None = None,
    *,
    kind: Kind = "decoder",
    **options: Unpack[PassOptions],
) -> Grid | Heads:
    """One head's attention weights, [query, key], or those of all heads of the layer.

    An encoder-decoder model also has the kinds "encoder", and "cross" from the target to the source.
    """
    kinds = [known for known, name in PATTERNS.items() if name.replace("*", "0") in model.taps]
    taps = runner_of(model).taps(PATTERNS[checks.choice("kind", kind, kinds)])
    layer = checks.index("layer", layer, len(taps))
    tap = taps[layer].name
    trace = model.trace(prompt, tap, **options)
    source = trace.source_tokens or []
    queries = source if kind == "encoder" else trace.tokens
    heads = Heads(trace[tap], layer, queries, source if kind == "cross" else None)
    return heads if head is None else heads[head]


def head_scores(
    model: Model,
    kind: Literal["induction", "previous_token", "duplicate_token"] = "induction",
    *,
    length: int | None = None,
    samples: int = 4,
    seed: int = 0,
    bos: bool = True,
    edits: Edit | Iterable[Edit] = (),
) -> Grid:
    """How much of each head's attention follows the pattern `kind`: [layer, head], from 0 to 1.

    The model reads the start token and `length` random tokens twice: 50, or as many as fit its
    context. The score is the mean weight over the second copy, in `samples` such sequences.
    """
    require_support(model.config, "head_scores")
    config = model.config
    checks.choice("kind", kind, _ATTENDS_TO)
    longest = (config.context - 1) // 2
    length = checks.whole("length", min(50, longest) if length is None else length, 2, longest)
    samples = checks.whole("samples", samples, 1)
    back = {"induction": length - 1, "duplicate_token": length, "previous_token": 1}[kind]
    queries = np.arange(length, 2 * length) + (1 if bos else 0)
    scores = []

    def measure(pattern: Array) -> Array:  # reducing on the way keeps one pattern in memory
        scores.append(runner_of(model).ops.numpy(pattern[:, queries, queries - back]).mean(-1))
        return pattern

    edits = [*checked_edits(edits), Apply("*.attn.pattern", measure)]
    random = np.random.default_rng(checks.whole("seed", seed, 0))
    for _ in range(samples):
        ids = random.integers(min(model.tokenizer.vocab_size, config.vocab_size), size=length)
        model.trace(ids.tolist() * 2, [], bos=bos, edits=edits)
    return Grid(
        values=np.reshape(scores, (samples, config.n_layers, config.n_heads)).mean(0),
        title=f"{kind.replace('_', '-').capitalize()} heads",
        quantity=f"attention to {_ATTENDS_TO[kind]}",
        row_axis="layer",
        rows=numbered(config.n_layers),
        column_axis="head",
        columns=numbered(config.n_heads),
    )


def ov(model: Model, layer: int, head: int) -> Floats:
    """[d_model, d_model]: a normed vector x that the head attends to makes it write x @ ov."""
    return _weight(model, layer, head, "V") @ _weight(model, layer, head, "O")


def qk(model: Model, layer: int, head: int) -> Floats:
    """[d_model, d_model]: normed vectors at a query and a key score query @ qk @ key.

    That is before the scale and any biases, and before any norm or rotation of queries and keys.
    """
    return _weight(model, layer, head, "Q") @ _weight(model, layer, head, "K").T


def _weight(model: Model, layer: int, head: int, kind: str) -> Floats:
    config = model.config
    weights = model.weights[f"blocks.{checks.index('layer', layer, config.n_layers)}.attn.W_{kind}"]
    group_size = config.n_heads // len(weights)
    own: Floats = weights[checks.index("head", head, config.n_heads) // group_size]
    return own
