"""AdamW, with clipping, for the parameters of any backend."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..backends import open_torch
from ..backends.autodiff.steps import AdamStep
from ..backends.autodiff.tape import Parameter
from ..core.ops import Array
from ..support import checks
from ..support.errors import GlassformerError, InputError
from ..support.foreign import is_tensor

_EPSILON = 1e-8


class NotFiniteError(GlassformerError):
    """A gradient is NaN or infinite."""


class AdamW:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        parameters: Those of a `Trainable`, or those that its `parameter` has made.
        learning_rate: It may be changed between steps.
        weight_decay: Of matrices. Vectors, such as biases and a norm's gains, never decay.
        clip: The largest norm of all the gradients together; 0 turns clipping off.
    """

    def __init__(
        self,
        parameters: Iterable[Array] | Mapping[str, Array],
        learning_rate: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        clip: float = 1.0,
    ) -> None:
        listed = parameters.values() if isinstance(parameters, Mapping) else parameters
        self.parameters: list[Array] = list(
            {id(parameter): parameter for parameter in listed}.values()
        )
        self._ops = _backend_of(self.parameters)
        self.learning_rate, self.steps = learning_rate, 0
        self._betas = [checks.number("betas", beta, 0, 0.999999) for beta in betas]
        self._decay = checks.number("weight_decay", weight_decay, 0)
        self._clip = checks.number("clip", clip, 0) or math.inf
        # The moving averages of each gradient, and of its square.
        self.moments = [
            [self._ops.moment(np.zeros(parameter.shape, np.float32)) for _ in range(2)]
            for parameter in self.parameters
        ]

    def step(self) -> float:
        """Moves the parameters against their gradients, and clears those. Gives the gradients' norm."""
        rate = checks.number("learning_rate", self.learning_rate, 0)
        reached = [i for i, parameter in enumerate(self.parameters) if parameter.grad is not None]
        if not reached:
            raise InputError(
                "No parameter has a gradient. Call backward on the loss before each step."
            )
        try:
            norm: float = self._ops.gradient_norm([self.parameters[i] for i in reached])
            if not math.isfinite(norm):
                raise NotFiniteError("A gradient is NaN or infinite, so no step was taken.")
            self.steps += 1
            scale, (beta1, beta2) = min(1, self._clip / (norm + 1e-6)), self._betas
            for decays in (True, False):
                group = [i for i in reached if (self.parameters[i].ndim > 1) == decays]
                step = AdamStep(
                    scale, beta1, beta2, rate, _EPSILON, 1 - rate * self._decay * decays
                )
                if group:
                    own = [self.parameters[i] for i in group]
                    self._ops.adamw(own, [self.moments[i] for i in group], self.steps, step)
        finally:
            for parameter in self.parameters:
                parameter.grad = None
        return norm


def _backend_of(parameters: list[Array]) -> Any:
    if parameters and all(isinstance(parameter, Parameter) for parameter in parameters):
        return parameters[0].ops
    if parameters and all(is_tensor(parameter) for parameter in parameters):
        return open_torch("f32", None, str(parameters[0].device))
    raise InputError(
        "AdamW needs a list of parameters of one backend: those of a Trainable that is not "
        "frozen, or what its parameter method makes."
    )
