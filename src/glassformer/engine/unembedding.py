"""Reads any vectors of the residual stream as logits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from ..checkpoints.tensors import open_tensor_file
from ..core.weights import Floats
from ..support.errors import InputError
from ..support.foreign import as_numpy
from .running.runner import Runner

# A tuned lens's map: a function of [pos, d_model], or the matrix or both terms of x @ matrix + bias.
Translator: TypeAlias = Callable[[Any], Any] | ArrayLike | tuple[ArrayLike, ArrayLike]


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
        x = x - ops.mean(x) if runner.architecture.centres("ln_final") else x
        gain = cast("Any", runner.weights).ln_final.loaded.weight
        logits = ops.numpy(ops.unembed(x * gain, runner.weights.unembed))
    else:
        logits = ops.numpy(runner.unembed(x))
    return logits.reshape(*values.shape[:-1], -1)


def read_translators(path: Path) -> list[Translator]:
    """From the tuned-lens package's params.pt, or safetensors with the same names.

    It has a `N.weight` and a `N.bias` for each block's input, whose output is added to that input.
    """
    tensors = dict(open_tensor_file(path).items())
    translators: list[Translator] = []
    while (matrix := tensors.pop(f"{len(translators)}.weight", None)) and len(matrix.shape) == 2:
        bias = tensors.pop(f"{len(translators)}.bias", None)
        identity = np.eye(*matrix.shape[::-1], dtype=np.float32)
        translators.append((matrix.read().T + identity, bias.read() if bias else 0))
    if tensors or not translators:
        raise InputError(f"{path} is no tuned lens, whose tensors are 0.weight, 0.bias and so on.")
    return translators


def apply_translator(translator: Any, x: Floats) -> Floats:
    width = x.shape[1]
    if hasattr(translator, "parameters"):  # a torch module, which needs its own dtype and device
        result = as_numpy(translator(next(translator.parameters()).new_tensor(x)))
    elif callable(translator):
        result = as_numpy(translator(x.copy()))
    else:
        affine = translator if isinstance(translator, tuple) else (translator, 0)
        matrix, bias = map(as_numpy, affine)
        if matrix.shape != (width, width) or bias.shape not in ((), (width,)):
            raise InputError(
                f"A translator's matrix is [{width}, {width}], and its bias [{width}]."
            )
        result = x @ matrix + bias
    if result.shape != x.shape:
        raise InputError(
            f"A translator must keep the shape {list(x.shape)}, not {list(result.shape)}."
        )
    return result
