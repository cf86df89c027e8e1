"""Reads any vectors of the residual stream as logits."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.weights import Floats
from ..support.errors import InputError
from ..support.foreign import as_numpy
from .running.runner import Runner


def unembed(runner: Runner, vectors: ArrayLike, linear: bool) -> Floats:
    ops, width = runner.ops, runner.config.d_model
    values = as_numpy(vectors)
    is_numbers = values.dtype.kind in "fiu" and values.size and np.isfinite(values).all()
    if values.shape[-1:] != (width,) or not is_numbers:
        raise InputError(
            f"unembed needs vectors of {width} finite numbers, such as a row of W_out, and this has "
            f"the shape {list(values.shape)}."
        )
    x = ops.array(values.astype(np.float32).reshape(-1, width))
    if linear:
        x = x - ops.mean(x) if runner.anatomy.centres("ln_final") else x
        gain = runner.weights.ln_final.loaded.weight
        logits = ops.numpy(ops.unembed(x * gain, runner.weights.unembed))
    else:
        logits = runner.logits(x)
    return logits.reshape(*values.shape[:-1], -1)
