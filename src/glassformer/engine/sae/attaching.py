"""Attaches a sparse autoencoder to a runner, and measures how well it fits."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ...backends import open_backend
from ...core.marks import EncodedPrompt
from ...core.ops import Array, Ops
from ...core.run import Attachment
from ...core.taps import FEATURES
from ...core.weights import Floats
from ...support.errors import InputError
from ..prompts.reader import PromptReader
from ..running.runner import Runner
from .autoencoder import Sae, Weights, attachments, decode, encode, normalized, weights_of

_SAMPLE = (
    "The ferry left the harbour at seven, an hour late, and by noon the islands had come into view. "
    "Maria, who had taught history in Lisbon for 23 years, said that she had never seen the sea so "
    "calm. Prices in the region rose by 4% last spring, according to a report published on Tuesday."
)
_POOR = 0.2  # variance explained; an SAE on the right model and tap explains well over half


@dataclass(frozen=True)
class AttachedSae:
    """An SAE in a model. `variance_explained` is for a short English text, less its first token."""

    sae: Sae
    error: bool
    variance_explained: float
    weights: Weights = field(repr=False)

    @property
    def tap(self) -> str:
        return f"{self.sae.site}.{FEATURES}"


def with_sae(
    runner: Runner, reader: PromptReader, sae: Sae, error: bool, check_fit: bool
) -> tuple[Runner, AttachedSae]:
    if not isinstance(sae, Sae):
        raise InputError(f"with_sae takes what gf.load_sae gives, not {sae!r:.60}.")
    sae = _checked_for_model(sae, runner)
    if f"{sae.site}.{FEATURES}" in runner.architecture.taps:
        raise InputError(f"This model has an SAE at {sae.site} already.")
    weights = _in_float32(runner.ops, weights_of(sae))
    tokens = [token.id for token in reader.tokenizer._quietly(_SAMPLE)]
    start = [] if reader.special_ids.start is None else [reader.special_ids.start]
    ids = [*start, *tokens][: runner.config.context]
    explained = variance_explained(runner, sae, weights, [EncodedPrompt(tuple(ids))])
    if check_fit and not explained >= _POOR:
        raise InputError(
            f"This SAE explains {explained:.0%} of the variance of {sae.site} on a sample of English, "
            "so its features mean nothing here. Check that it is for this model and this tap, and "
            f"try load_sae(..., centred={not sae.centred}). If it is for another kind of text, pass "
            "check_fit=False (--no-sae-check), and measure it with lens.variance_explained."
        )
    functions = dict(runner.attachments)
    for name, function in attachments(sae, weights, error).items():
        functions[name] = _chained(functions[name], function) if name in functions else function
    attached = Runner(runner.config, runner.ops, runner.weights, functions)
    return attached, AttachedSae(sae, error, explained, weights)


def _chained(first: Attachment, second: Attachment) -> Attachment:
    return lambda x, run: second(first(x, run), run)


def input_scale(attached: AttachedSae, row: Floats) -> Floats:
    return np.asarray(normalized(row, attached.sae, Ops())[1], np.float32)


def variance_explained(
    runner: Runner, sae: Sae, weights: Weights, texts: list[EncodedPrompt]
) -> float:
    """Skips position 0, the attention sink, whose huge activations would dominate the variance."""
    ops, record = runner.ops, runner.taps([sae.source, sae.site])
    count, errors, squares = 0, 0.0, 0.0
    total: Array = 0.0
    for ids in (ids for ids in texts if len(ids) > 1):
        sequence = runner.sequence(ids, record=record)
        runner.record([sequence])
        values = {name: x[1:].reshape(len(x) - 1, -1) for name, x in sequence.recorded().items()}
        source, target = ops.array(values[sae.source]), values[sae.site].astype(np.float64)
        acts = encode(source, sae, weights, ops)
        if sae.centred:
            target -= target.mean(-1, keepdims=True)
        rebuilt = ops.numpy(decode(acts, source, sae, weights, ops))
        count += len(target)
        errors += float(((target - rebuilt) ** 2).sum())
        squares += float((target**2).sum())
        total = total + target.sum(0)
    if count < 2:
        raise InputError("The variance needs at least two tokens that do not begin a text.")
    variance = squares - float((total**2).sum()) / count
    return 1 - errors / variance if variance > 0 and math.isfinite(errors) else math.nan


def _checked_for_model(sae: Sae, runner: Runner) -> Sae:
    """Checks the SAE's widths against its taps, and gives it this model's names for them."""
    if sae.is_before_norm and "blocks.0.ln2_post.out" in runner.architecture.taps:
        raise InputError(
            f"This SAE is for a module's output, and in this model {sae.site} comes after a further "
            "norm. No tap has that output."
        )
    names = []
    for name, width in ((sae.source, sae.W_enc.shape[0]), (sae.site, sae.W_dec.shape[1])):
        tap, *others = runner.taps(name)
        shape = tap.shape(runner.config, 1)
        if others or "key" in tap.axes or np.prod(shape) != width:
            raise InputError(
                f"This SAE takes {width:,} numbers at {name}, and that has the shape "
                f"{list(shape[1:])} here. It is for another model or another tap."
            )
        names.append(tap.name)
    order = list(runner.architecture.taps)
    source, site = (runner.architecture.taps[name] for name in names)
    if source.layer != site.layer or order.index(source.name) > order.index(site.name):
        raise InputError(f"A transcoder must read and then write within one block, unlike {sae}.")
    return replace(sae, source=source.name, site=site.name)


def _in_float32(ops: Ops, weights: Weights) -> Weights:
    """Packs the SAE in f32 at any model precision. Native kernels take each matrix's format."""
    exact = open_backend("native", "f32", ops.threads) if ops.name == "native" else ops
    return exact.prepare(weights)
