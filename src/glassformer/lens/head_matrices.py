"""What a head's weights say with no prompt: its OV and QK matrices, and how heads compose."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.capabilities import require_support
from ..core.weights import Floats
from ..display.figures import Axes, Result
from ..display.grid import Grid, numbered
from ..display.table import Table
from ..engine.model import Model, runner_of
from ..support import checks
from ..support.errors import InputError
from ..support.ranking import top_indices

_ROWS_PER_READ = 4096
_FACTORS = {"q": ("Q", "K"), "k": ("K", "Q"), "v": ("V", "O")}  # the first reads the stream


def ov(model: Model, layer: int, head: int, *, folded: bool = False) -> Floats:
    """[d_model, d_model]: a normed vector x that the head attends to makes it write x @ ov.

    With `folded`, x is taken before the norm's gain. What a layer norm would remove is then left out
    on both sides, as by TransformerLens's `from_pretrained`.
    """
    head = checks.index("head", head, model.config.n_heads)
    return np.asarray(
        _weights(model, layer, "V", folded)[head] @ _weights(model, layer, "O", folded)[head]
    )


def qk(model: Model, layer: int, head: int, *, folded: bool = False) -> Floats:
    """[d_model, d_model]: normed vectors at a query and a key score query @ qk @ key.

    That is before the scale and any biases, and before any norm or rotation of queries and keys.
    `folded` is as for `ov`.
    """
    head = checks.index("head", head, model.config.n_heads)
    return np.asarray(
        _weights(model, layer, "Q", folded)[head] @ _weights(model, layer, "K", folded)[head].T
    )


@dataclass(frozen=True, eq=False, repr=False)
class Composition(Result):
    """`values` is [layer, head, later layer, later head], and is 0 unless that layer is later."""

    values: Floats
    kind: str
    chance: float  # what random matrices would score

    def into(self, layer: int, head: int) -> Grid:
        """How strongly each earlier head composes with this one."""
        layers, heads = self.values.shape[:2]
        layer, head = checks.index("layer", layer, layers), checks.index("head", head, heads)
        if not layer:
            raise InputError("No head comes before layer 0.")
        return Grid(
            values=self.values[:layer, :, layer, head],
            title=f"{self.kind.upper()}-composition into head {layer}.{head}",
            quantity=f"score ({self.chance:.3f} by chance)",
            row_axis="layer",
            rows=numbered(layer),
            column_axis="head",
            columns=numbered(heads),
            centre=self.chance,
        )

    def top(self, count: int = 10) -> list[tuple[tuple[int, int], tuple[int, int], float]]:
        """The strongest pairs, each as the earlier head, the later head and their score."""
        best = top_indices(self.values.ravel(), checks.whole("count", count, 0))
        places = np.transpose(np.unravel_index(np.array(best, int), self.values.shape)).tolist()
        return [((a, b), (c, d), float(self.values[a, b, c, d])) for a, b, c, d in places if a < c]

    def _columns(self) -> dict[str, Any]:
        places = np.indices(self.values.shape).reshape(4, -1)
        is_later = places[0] < places[2]
        names = ("layer", "head", "later_layer", "later_head")
        return dict(zip(names, places[:, is_later], strict=True)) | {
            "value": self.values.ravel()[is_later]
        }

    def _table(self) -> Table:
        pairs = self.top()
        columns: dict[str, list[Any]] = {
            "from": [f"{layer}.{head}" for (layer, head), _, _ in pairs],
            "to": [f"{layer}.{head}" for _, (layer, head), _ in pairs],
            "score": [score for _, _, score in pairs],
        }
        title = f"{self.kind.upper()}-composition, which is {self.chance:.3f} by chance"
        return Table.of(title, columns, score=".3f")

    def _draw(self, axes: Axes) -> None:
        layers, heads = self.values.shape[:2]
        square = np.ma.masked_equal(self.values.reshape(layers * heads, -1), 0)
        image = axes.imshow(square, "Blues", extent=(0, layers, layers, 0), interpolation="nearest")
        axes.set(
            title=f"{self.kind.upper()}-composition", xlabel="reading layer", ylabel="writing layer"
        )
        axes.figure.colorbar(image, label=f"score ({self.chance:.3f} by chance)")


def composition(model: Model, kind: Literal["q", "k", "v"]) -> Composition:
    """How much of what each head writes is read by each later head's query, key or value.

    The score is that of Elhage et al. (2021), |AB| / (|A| |B|) in Frobenius norms, for the earlier
    head's folded OV matrix A, and the later head's folded QK, transposed QK or OV matrix B.
    """
    require_support(model.config, "composition")
    config = model.config
    reads, other = _FACTORS[checks.choice("kind", kind, _FACTORS)]
    values = np.zeros((config.n_layers, config.n_heads) * 2, np.float32)
    writers: list[Floats] = []
    for layer in range(config.n_layers):
        readers = _thin(model, layer, reads, other).reshape(-1, config.d_model)
        for earlier, writer in enumerate(writers):
            squares = np.square(writer @ readers.T).reshape((config.n_heads, config.d_head) * 2)
            values[earlier, :, layer] = np.sqrt(squares.sum((1, 3)))
        writers.append(_thin(model, layer, "O", "V").reshape(-1, config.d_model))
    return Composition(values, kind, config.d_model**-0.5)


def copying_scores(model: Model) -> Floats:
    """[layer, head]: the sum of the full OV circuit's eigenvalues, over the sum of their sizes."""
    _require_pre_norm(model)
    config, weights = model.config, runner_of(model).weights
    size = min(model.tokenizer.vocab_size, config.vocab_size)
    products = np.zeros((config.d_model, config.d_model))
    totals = np.zeros((2, config.d_model))
    for start in range(0, size, _ROWS_PER_READ):
        stop = min(start + _ROWS_PER_READ, size)
        unembedding, embedding = (
            w.weight.read(start, stop) for w in (weights.unembed, weights.embed)
        )
        products += unembedding.T @ embedding
        totals += unembedding.sum(0, np.float64), embedding.sum(0, np.float64)
    products -= np.outer(*totals) / size  # what raises every logit alike is no copying
    through = _centred(model, model.weights["ln_final.w"][:, None] * products, 0)  # W_U @ W_E
    scores = []
    for layer in range(config.n_layers):
        # These are the nonzero eigenvalues of W_E @ W_V @ W_O @ W_U.
        circuit = _weights(model, layer, "O", True) @ through @ _weights(model, layer, "V", True)
        eigenvalues = np.linalg.eigvals(circuit)
        scores.append(eigenvalues.sum(-1).real / np.abs(eigenvalues).sum(-1).clip(1e-30))
    return np.array(scores, np.float32)


def _thin(model: Model, layer: int, outer: str, inner: str) -> Floats:
    """[head, d_head, d_model], of norm 1. In a product's norm, it stands for each head's whole matrix.

    `outer` is the factor that meets the other head. Of the other factor, only R of its QR counts.
    """
    first, second = (_weights(model, layer, kind, True) for kind in (outer, inner))
    first = first if outer == "O" else first.swapaxes(1, 2)
    thin = np.linalg.qr(second.swapaxes(1, 2) if inner == "O" else second, "r") @ first
    thin = np.pad(thin, [(0, 0), (0, first.shape[1] - thin.shape[1]), (0, 0)])
    return np.asarray(thin / np.linalg.norm(thin, axis=(1, 2), keepdims=True).clip(1e-30))


def _weights(model: Model, layer: int, kind: str, folded: bool) -> Floats:
    """Every head's matrix, [head, ...], also where several heads share one."""
    block = f"blocks.{checks.index('layer', layer, model.config.n_layers)}"
    weights = model.weights[f"{block}.attn.W_{kind}"]
    weights = weights.repeat(model.config.n_heads // len(weights), 0)
    if not folded:
        return weights
    _require_pre_norm(model)
    if kind != "O":
        return _centred(model, weights * model.weights[f"{block}.ln1.w"][:, None], 1)
    return _centred(model, weights * model.weights.get(f"{block}.ln1_post.w", 1), 2)


def _centred(model: Model, weights: np.ndarray, axis: int) -> Floats:
    """Without their mean along the residual stream's axis, if the norms would remove it."""
    if runner_of(model).architecture.centres("ln_final"):
        weights = weights - weights.mean(axis, keepdims=True)
    return weights.astype(np.float32)


def _require_pre_norm(model: Model) -> None:
    if runner_of(model).architecture.is_post_norm:
        raise InputError(
            f"This {model.config.family} norms the residual stream itself after each sublayer, so no "
            "norm can be folded into a head's weights."
        )
