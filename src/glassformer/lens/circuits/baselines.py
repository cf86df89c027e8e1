"""What an ablated part is set to: its mean over the model's own text, other prompts', or zero."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...checkpoints.tensors import save_tensors
from ...core.edits import Apply, Edit
from ...core.marks import EncodedPrompt
from ...core.weights import Floats
from ...engine.model import Model, reader_of, runner_of
from ...engine.running.passes import recorded_taps
from ...engine.traces.trace import Trace
from ...io.writing import cache_folder
from ...scoring.record import fingerprint
from ...support.errors import InputError
from .components import ATTENTION_TAPS, Alignment, Baseline, part_taps
from .words import Span

SAMPLES, SAMPLE_TOKENS = 48, 24
_VERSION = 3  # of the cached means. Raise it if the samples or the averaging change.
_KNOWN = WeakKeyDictionary[Model, Mapping[str, Floats]]()


def samples(
    model: Model, count: int, length: int, seed: int, taps: Sequence[str] = ()
) -> list[tuple[list[int], Trace | None]]:
    """Each text's ids, from the start token or else from a line break, with its trace of the taps."""
    reader = reader_of(model)
    start = reader.special_ids.start
    prompt = [model.tokenizer.encode("\n")[-1] if start is None else start]
    completions = model.generate_many(
        [prompt] * count,
        batch_size=count,
        max_tokens=min(length, model.config.context - 1),
        seed=seed,
        ignore_eos=True,
        bos=False,
        taps=taps,
    )
    return [(prompt + completion.ids, completion.trace) for completion in completions]


def keep_samples(model: Model, means: Mapping[str, Floats]) -> None:
    """Takes what `measured_samples` gave, here or where a site was built."""
    _KNOWN[model] = means


def measured_samples(model: Model) -> dict[str, Any]:
    """Each tap's mean over the model's own text."""
    texts = [EncodedPrompt(tuple(ids)) for ids, _ in samples(model, SAMPLES, SAMPLE_TOKENS, seed=0)]
    return _pooled_means(model, texts)


def mean_baseline(model: Model, prompt: EncodedPrompt, edits: Sequence[Edit]) -> Baseline:
    """The text is sampled once for each model, with a fixed seed, and its means are cached on disk."""
    if model.config.kind != "decoder-only":
        raise InputError(
            "baseline='mean' averages over text that the model writes by itself, which only a "
            "decoder-only model can. Give a list of prompts as the baseline."
        )
    if model not in _KNOWN:
        keep_samples(model, _cached_samples(model))
    return Baseline("mean", _spread(model, _KNOWN[model], prompt, edits))


def zero_baseline(model: Model, prompt: EncodedPrompt) -> Baseline:
    zeros = dict.fromkeys(part_taps(model), np.float32(0))
    return Baseline("zero", _spread(model, zeros, prompt, ()))


def prompts_baseline(
    model: Model, texts: Sequence[EncodedPrompt], prompt: EncodedPrompt, edits: Sequence[Edit]
) -> Baseline:
    """Position by position if all are as long as the prompt, and else over all their positions."""
    if any((len(text), text.rows) != (len(prompt), prompt.rows) for text in texts):
        if all(len(text) < 2 for text in texts):
            raise InputError("A baseline needs prompts of two tokens or more.")
        return Baseline("prompts", _spread(model, _pooled_means(model, texts), prompt, edits))
    sums: dict[str, Any] = defaultdict(float)
    attention = []
    for values in _recorded(model, texts, edits):
        for name in part_taps(model):
            sums[name] += values.pop(name).astype(np.float64)
        attention.append(values)
    means = {name: (total / len(texts)).astype(np.float32) for name, total in sums.items()}
    return Baseline("prompts", means, attention)


def word_baseline(
    model: Model, prompt: EncodedPrompt, word: Span, other: EncodedPrompt, edits: Sequence[Edit]
) -> Baseline:
    """The values of the `other` prompt, in which the word is replaced, at this one's positions."""
    (values,) = _recorded(model, [other], edits)
    alignment = Alignment(word.start, word.stop, word.stop + other.rows - prompt.rows)
    parts = {name: values.pop(name) for name in part_taps(model)}
    for name in parts:
        if model.taps[name].in_source == word.in_source:
            parts[name] = parts[name][alignment.rows(len(prompt.side(word.in_source)))]
    return Baseline("word", parts, [values], {word.in_source: alignment})


def _recorded(
    model: Model, texts: Sequence[EncodedPrompt], edits: Sequence[Edit]
) -> Iterator[dict[str, Floats]]:
    runner = runner_of(model)
    taps = runner.taps([*part_taps(model), *ATTENTION_TAPS])
    return recorded_taps(runner, (runner.sequence(text, edits, taps) for text in texts))


def _spread(
    model: Model, means: Mapping[str, Any], prompt: EncodedPrompt, edits: Sequence[Edit]
) -> dict[str, Floats]:
    """The same mean at every position. A part that an edit switches off stays off."""
    runner = runner_of(model)
    sequence = runner.sequence(prompt, [edit for edit in edits if not isinstance(edit, Apply)])
    spread = {}
    for name, mean in means.items():
        shape = model.taps[name].shape(model.config, len(prompt), len(prompt.source))
        spread[name] = np.broadcast_to(mean, shape)
        if sequence.hooks and name in sequence.hooks.names:
            edited = sequence.edited(name, runner.ops.array(spread[name].copy()), 0)
            spread[name] = runner.ops.numpy(edited)
    return spread


def _pooled_means(model: Model, texts: Sequence[EncodedPrompt]) -> dict[str, Floats]:
    """Skips position 0, the attention sink, whose activations are unlike any others."""
    runner = runner_of(model)
    taps = runner.taps(part_taps(model))
    sums: dict[str, Any] = defaultdict(float)
    for values in recorded_taps(runner, (runner.sequence(text, (), taps) for text in texts), 4):
        for name, value in values.items():
            sums[name] += value[1:].sum(0, dtype=np.float64)
    counts = {side: sum(len(text.side(side)) - 1 for text in texts) for side in (False, True)}
    return {
        name: (total / max(1, counts[model.taps[name].in_source])).astype(np.float32)
        for name, total in sums.items()
    }


def _cache_path(model: Model) -> Path | None:
    folder = cache_folder()
    if folder is None or model.saes:
        return None
    start = reader_of(model).special_ids.start
    config = asdict(model.config)
    key = (_VERSION, fingerprint(model), config, model.precision, model.backend, start)
    return folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.means"


def _cached_samples(model: Model) -> dict[str, Any]:
    """`measured_samples`, from the cache on disk if they are there."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = _cache_path(model)
    if path is None:
        return measured_samples(model)
    with suppress(OSError, SafetensorError):
        means = load_file(path)
        if means.keys() == part_taps(model).keys():
            return means
    means = measured_samples(model)
    with suppress(OSError, InputError):  # without the cache, the next process is only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(path, means, {})
    return means
