"""A sparse autoencoder: it reconstructs a tap's value as a sparse sum of features.

A transcoder does the same for a layer's output, from that layer's input.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.ops import Array, Ops
from ..core.run import Attachment, Run
from ..core.sae import Sae
from ..core.taps import FEATURES
from ..core.weights import InMemory, Linear


@dataclass(frozen=True)
class Weights:
    encoder: Linear
    decoder: Linear
    skip: Linear | None


def encode(x: Array, sae: Sae, w: Weights, ops: Ops) -> Array:
    """[pos, width] -> [pos, feature], of which most are zero."""
    if sae.centred:
        x = x - ops.mean(x)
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


def decode(acts: Array, x: Array, w: Weights, ops: Ops) -> Array:
    rebuilt = ops.linear(acts, w.decoder)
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
        rebuilt = decode(edited, x, w, ops).reshape(value.shape)
        return rebuilt + ops.mean(value) if sae.centred else rebuilt
    if edited is acts:
        return value
    return value + ops.linear(edited - acts, w.decoder.without_bias()).reshape(value.shape)


def attachments(sae: Sae, w: Weights, error: bool) -> dict[str, Attachment]:
    def keep_input(x: Array, run: Run) -> Array:
        run.attachment_inputs[sae.site] = x
        return x

    return {sae.source: keep_input, sae.site: partial(splice, sae, w, error)}


def weights_of(sae: Sae) -> Weights:
    encoder = Linear(InMemory(sae.W_enc), InMemory(sae.b_enc))
    decoder = Linear(InMemory(sae.W_dec), InMemory(sae.b_dec))
    return Weights(encoder, decoder, None if sae.W_skip is None else Linear(InMemory(sae.W_skip)))
