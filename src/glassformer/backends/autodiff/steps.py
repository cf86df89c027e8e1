"""The steps of learning that no forward pass needs: as formulas, and on the native kernels.

Throughout, g is the gradient of a step's output.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.ops import Activation, AttentionRule, Ops
from ...core.weights import Floats


class AdamStep(NamedTuple):
    """weight = kept * weight - rate * mean / (sqrt(square) + epsilon)

    The two moments are moving averages of scale * gradient, and of its square.
    """

    scale: float
    beta1: float
    beta2: float
    rate: float
    epsilon: float
    kept: float


class Steps:
    def __init__(self, ops: Ops) -> None:
        self._ops = ops

    def reserve(self, size: int) -> object:
        """While the result lives, that many more bytes of freed arrays are kept for use again."""

    def product(self, a: Floats, b: Floats, bias: Floats | None = None) -> Floats:
        return a @ b if bias is None else a @ b + bias

    def sum_rows(self, x: Floats) -> Floats:
        return np.asarray(x.reshape(-1, x.shape[-1]).sum(0))

    def norm_backward(
        self, x: Floats, g: Floats, gain: Floats, epsilon: float, centres: bool
    ) -> tuple[Floats, Floats]:
        """The gradient of x, and each row's share of that of the gain."""
        mean = self._ops.mean
        centred = x - mean(x) if centres else x
        scale = self._ops.root_mean_square(centred, epsilon)
        unit, h = centred / scale, g * gain
        across = h - unit * mean(h * unit)  # a change along the vector is normed away
        return (across - mean(h) if centres else across) / scale, g * unit

    def activate_backward(self, x: Floats, g: Floats, activation: Activation) -> Floats:
        """Each but ReLU is y = x * gate(x), so its slope is gate + x * gate'."""
        if activation == "relu":
            return g * (x > 0)
        y = self._ops.activate(x, activation)
        gate = np.divide(y, x, np.full_like(y, 0.5), where=np.abs(x) > 1e-20)
        if activation == "gelu":  # the gate is the normal CDF
            rise = x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        elif activation == "silu":  # the gate is the logistic function
            rise = y * (1 - gate)
        else:  # it is the logistic function of 2 * sqrt(2 / pi) * (x + 0.044715 * x**3)
            rise = y * (1 - gate) * (2 * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x * x))
        return np.asarray(g * (gate + rise))

    def adamw(
        self, weights: Floats, means: Floats, squares: Floats, g: Floats, step: AdamStep
    ) -> None:
        g = g * step.scale
        means += (1 - step.beta1) * (g - means)
        squares += (1 - step.beta2) * (g * g - squares)
        weights *= step.kept
        weights -= step.rate * means / (np.sqrt(squares) + step.epsilon)


class NativeSteps(Steps):
    def __init__(self, ops: Any) -> None:
        super().__init__(ops)
        self._kernels, self._activations = ops.cpu.training(), ops.activations

    def reserve(self, size: int) -> object:
        return self._kernels.reserve(size)

    def product(self, a: Floats, b: Floats, bias: Floats | None = None) -> Floats:
        product: Floats = self._kernels.product(*_by_rows(a), *_by_rows(b), bias)
        return product

    def sum_rows(self, x: Floats) -> Floats:
        return np.asarray(self._kernels.sum_rows(x))

    def norm_backward(
        self, x: Floats, g: Floats, gain: Floats, epsilon: float, centres: bool
    ) -> tuple[Floats, Floats]:
        by_x, by_gain = self._kernels.norm_backward(x, g, gain, epsilon, centres)
        return by_x, by_gain

    def activate_backward(self, x: Floats, g: Floats, activation: Activation) -> Floats:
        return np.asarray(self._kernels.activate_backward(x, g, self._activations[activation]))

    def attend_backward(
        self, q: Floats, k: Floats, v: Floats, g: Floats, starts: list[int], rule: AttentionRule
    ) -> Any:
        """The gradients of q, k and v, for whole sequences that run from each start to the next."""
        settings = rule.scale, rule.window or 0, rule.soft_cap or 0.0, rule.causal
        return self._kernels.attend_backward(q, k, v, g, starts, *settings)

    def adamw(
        self, weights: Floats, means: Floats, squares: Floats, g: Floats, step: AdamStep
    ) -> None:
        self._kernels.adamw(weights, means, squares, g.reshape(-1), step)


def steps_for(ops: Ops) -> Steps:
    return NativeSteps(ops) if ops.name == "native" else Steps(ops)


def _by_rows(x: Floats) -> tuple[Floats, bool]:
    """A matrix or its transpose, whichever has dense rows, and whether it is the transpose."""
    is_transposed = x.strides[1] != x.itemsize and x.strides[0] == x.itemsize
    return (x.T if is_transposed else x), is_transposed
