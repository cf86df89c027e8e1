"""What attention heads do: their patterns, and scores for the known kinds."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Unpack, overload

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import Apply, Edit, checked_edits
from ..core.ops import Array
from ..core.weights import Floats, Ints
from ..display import notebook
from ..display.figures import Axes, Result
from ..display.grid import Grid, numbered
from ..display.table import Table
from ..display.text import visible
from ..engine.model import Model, PassOptions, reader_of, runner_of
from ..engine.prompts.reader import Prompt, Seq2Seq
from ..support import checks
from ..support.errors import InputError
from .head_matrices import copying_scores
from .stacks import Stack, attention_of, attentions_of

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
    kind: Stack = ...,
    **options: Unpack[PassOptions],
) -> Grid: ...
@overload
def attention(
    model: Model,
    prompt: Prompt,
    layer: int,
    head: None = None,
    *,
    kind: Stack = ...,
    **options: Unpack[PassOptions],
) -> Heads: ...
def attention(
    model: Model,
    prompt: Prompt,
    layer: int,
    head: int | None = None,
    *,
    kind: Stack = "decoder",
    **options: Unpack[PassOptions],
) -> Grid | Heads:
    """One head's attention weights, [query, key], or those of all heads of the layer.

    An encoder-decoder model also has the kinds "encoder", and "cross" from the target to the source.
    """
    tap = f"{attention_of(model, kind, layer)}.pattern"
    trace = model.trace(prompt, tap, **options)
    source = trace.source_tokens or []
    queries = source if model.taps[tap].in_source else trace.tokens
    heads = Heads(
        trace[tap], model.taps[tap].layer or 0, queries, source if kind == "cross" else None
    )
    return heads if head is None else heads[head]


def head_scores(
    model: Model,
    kind: Literal["induction", "previous_token", "duplicate_token", "copying"] = "induction",
    *,
    stack: Stack = "decoder",
    length: int | None = None,
    samples: int = 4,
    seed: int = 0,
    bos: bool = True,
    edits: Edit | Iterable[Edit] = (),
) -> Grid:
    """How much of each head's attention follows the pattern `kind`: [layer, head], from 0 to 1.

    The model reads the start token and `length` random tokens twice: 50, or as many as fit its
    context. The score is the mean weight over the second copy, in `samples` such sequences.
    An encoder-decoder has that text as its source and its target, and `stack` says whose heads are
    scored: "decoder", "encoder" or "cross". For "cross" the text is the tokens once, and their copy in
    the source counts as the earlier one.

    "copying" needs no text, and runs from -1 to 1. It is near 1 if attending to a token raises that
    token's own logit, by the eigenvalues of the full OV circuit, with the norms folded in.
    """
    require_support(model.config, "head_scores")
    config, layers = model.config, attentions_of(model, stack)
    if checks.choice("kind", kind, [*_ATTENDS_TO, "copying"]) == "copying":
        if config.kind != "decoder-only":
            raise InputError("Copying scores are for decoder-only models.")
        require_support(config, "composition")
        if checked_edits(edits):
            raise InputError("Copying scores come from the weights alone, so they take no edits.")
        values, quantity = copying_scores(model), "sum of eigenvalues over sum of their sizes"
    else:
        longest = (config.context - (1 if config.kind == "decoder-only" else 2)) // 2
        length = checks.whole("length", min(50, longest) if length is None else length, 2, longest)
        random = np.random.default_rng(checks.whole("seed", seed, 0))
        size = min(model.tokenizer.vocab_size, config.vocab_size)
        samples = checks.whole("samples", samples, 1)
        texts = [random.integers(size, size=length).tolist() for _ in range(samples)]
        edits = checked_edits(edits)
        values = np.mean([_scores(model, ids, kind, stack, bos, edits) for ids in texts], 0)
        quantity = f"attention to {_ATTENDS_TO[kind]}"
    return Grid(
        values=values,
        title=f"{kind.replace('_', '-').capitalize()} heads",
        quantity=quantity,
        row_axis="layer",
        rows=numbered(len(layers)),
        column_axis="head",
        columns=numbered(config.n_heads),
        centre=0.0 if kind == "copying" else None,
    )


def _scores(
    model: Model, ids: list[int], kind: str, stack: Stack, bos: bool, edits: Iterable[Edit]
) -> Floats:
    """[layer, head], for one text."""
    length, runner = len(ids), runner_of(model)
    text = ids if stack == "cross" else ids * 2
    prompt: Prompt = Seq2Seq(text, text) if model.config.kind == "encoder-decoder" else text
    encoded = reader_of(model).read(
        prompt, {"bos": bos} if model.config.kind == "decoder-only" else {}
    )

    def last_copy(in_source: bool) -> Ints:
        side = encoded.side(in_source).ids
        has_end = in_source or model.config.kind == "masked"
        return np.arange(length) + len(side) - length - (1 if has_end else 0)

    patterns = [f"{name}.pattern" for name in attentions_of(model, stack)]
    queries = last_copy(model.taps[patterns[0]].in_source)
    earlier = last_copy(True) if stack == "cross" else queries - length
    previous = (earlier if stack == "cross" else queries) - 1
    keys = {"induction": earlier + 1, "duplicate_token": earlier, "previous_token": previous}[kind]
    queries, keys = queries[keys >= 0], keys[keys >= 0]
    scores = []

    def measure(pattern: Array) -> Array:  # reducing on the way keeps one pattern in memory
        scores.append(runner.ops.numpy(pattern[:, queries, keys]).mean(-1))
        return pattern

    watching = [Apply(name, measure) for name in patterns]
    runner.record([runner.sequence(encoded, [*edits, *watching])])
    return np.array(scores)
