"""What a head does, as two matrices on the residual stream (Elhage et al., 2021)."""

from ..core.weights import Floats
from ..engine.model import Model
from ..support import checks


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
