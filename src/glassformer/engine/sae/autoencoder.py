"""A sparse autoencoder: it reconstructs a tap's value as a sparse sum of features.

A transcoder does the same for a layer's output, from that layer's input. Each has one form
here, whichever package saved it.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ...core.ops import Array, Ops
from ...core.run import Attachment, Run
from ...core.taps import FEATURES
from ...core.weights import Floats, InMemory, Linear

_TINY = 1e-30  # keeps a row of zeros finite


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sae:
    """A sparse autoencoder or transcoder, as `load_sae` returns it for `Model.with_sae`."""

    name: str
    site: str  # the tap that it reconstructs
    source: str  # the tap that it reads, which for a transcoder is an earlier one
    W_enc: Floats  # [width, feature]
    b_enc: Floats
    W_dec: Floats  # [feature, width]
    b_dec: Floats
    b_in: Floats | None = None  # subtracted from the input first
    W_skip: Floats | None = None  # [width, width], from the input straight to the output
    k: int | None = None  # top-k: only the k largest features stay active
    threshold: Floats | None = None  # JumpReLU: a threshold for each feature
    centred: bool = False  # whether it expects each row less its mean
    is_before_norm: bool = False  # whether its site is a sublayer's own output, before any norm
    # Applied to each row of the input, and undone on the output.
    normalization: Literal["layer_norm", "constant_norm_rescale"] | None = None
    expects_start: bool = False  # whether it was trained on texts that begin with the start token

    def __repr__(self) -> str:
        place = self.site if self.source == self.site else f"{self.source} to {self.site}"
        centred = ", centred" if self.centred else ""
        return f"<Sae of {len(self.b_enc):,} features, {place}{centred}>"


@dataclass(frozen=True)
class Weights:
    encoder: Linear
    decoder: Linear
    skip: Linear | None


def normalized(x: Array, sae: Sae, ops: Ops) -> tuple[Array, Array, Array]:
    """The SAE's input, with the scale and the shift that take its output back, as SAELens has them."""
    if sae.normalization == "layer_norm":
        mean, width = ops.mean(x), x.shape[-1]
        deviation = ops.root_mean_square(x - mean, _TINY) * math.sqrt(width / (width - 1))
        return (x - mean) / (deviation + 1e-5), deviation, 0.0 if sae.centred else mean
    if sae.centred:
        x = x - ops.mean(x)
    if sae.normalization is None:
        return x, 1.0, 0.0
    scale = ops.root_mean_square(x, _TINY)  # so that each row's length is the root of its width
    return x / scale, scale, 0.0


def encode(x: Array, sae: Sae, w: Weights, ops: Ops) -> Array:
    """[pos, width] -> [pos, feature], of which most are zero."""
    x, _, _ = normalized(x, sae, ops)
    if sae.b_in is not None:
        x = x - ops.array(sae.b_in)
    acts = ops.activate(ops.linear(x, w.encoder), "relu")
    if sae.threshold is not None:  # JumpReLU
        return acts * ops.adopt(ops.numpy(acts) > sae.threshold)
    if sae.k is not None:  # top-k
        is_kept = np.zeros(acts.shape, bool)
        best = np.argpartition(ops.numpy(acts), -sae.k)[:, -sae.k :]
        np.put_along_axis(is_kept, best, True, -1)
        return acts * ops.adopt(is_kept)
    return acts


def decode(acts: Array, x: Array, sae: Sae, w: Weights, ops: Ops) -> Array:
    _, scale, shift = normalized(x, sae, ops)
    rebuilt = ops.linear(acts, w.decoder) * scale + shift
    return rebuilt if w.skip is None else rebuilt + ops.linear(x, w.skip)


def splice(sae: Sae, w: Weights, error: bool, value: Array, run: Run) -> Array:
    """With `error`, the reconstruction error is added back, so only edits of features act."""
    ops = run.ops
    if error and not run.watches(FEATURES):
        return value
    x = value if sae.source == sae.site else run.attachment_inputs.pop(sae.site)
    x = x.reshape(len(x), -1)
    acts = encode(x, sae, w, ops)
    edited = run.tap(FEATURES, acts)  # [pos, feature]
    if not error:
        rebuilt = decode(edited, x, sae, w, ops).reshape(value.shape)
        return rebuilt + ops.mean(value) if sae.centred else rebuilt
    if edited is acts:
        return value
    _, scale, _ = normalized(x, sae, ops)
    change = ops.linear(edited - acts, w.decoder.without_bias()) * scale
    return value + change.reshape(value.shape)


def attachments(sae: Sae, w: Weights, error: bool) -> dict[str, Attachment]:
    def keep_input(x: Array, run: Run) -> Array:
        run.attachment_inputs[sae.site] = x
        return x

    return {sae.source: keep_input, sae.site: partial(splice, sae, w, error)}


def weights_of(sae: Sae) -> Weights:
    encoder = Linear(InMemory(sae.W_enc), InMemory(sae.b_enc))
    decoder = Linear(InMemory(sae.W_dec), InMemory(sae.b_dec))
    return Weights(encoder, decoder, None if sae.W_skip is None else Linear(InMemory(sae.W_skip)))
