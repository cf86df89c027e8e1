"""What an ablated part is set to: its mean over the model's own text or other prompts, or zero."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...checkpoints.tensors import save_tensors
from ...core.edits import Apply, Edit
from ...core.weights import Floats
from ...engine.model import Model, reader_of, runner_of
from ...engine.running.passes import recorded_taps
from ...engine.traces.trace import Trace
from ...io.writing import cache_folder
from ...scoring.record import fingerprint
from ...support.errors import InputError
from .components import Baseline, BaselineKind, part_taps
from .words import replacements

SAMPLES, SAMPLE_TOKENS = 48, 24
_VERSION = 1  # of the cached means. Raise it if the samples or the averaging change.
_COMMON = 0.004  # a token that makes up this much of a text is a function word or punctuation


@dataclass(frozen=True, eq=False)
class OwnText:
    """What the model's own samples show."""

    means: Mapping[str, Floats]  # by tap, over all positions but the first
    common: frozenset[int]  # its most frequent tokens


_KNOWN = WeakKeyDictionary[Model, OwnText]()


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


def own_text(model: Model) -> OwnText:
    """Sampled once for each model, with a fixed seed, and cached on disk."""
    if model not in _KNOWN:
        path = _cache_path(model)
        keep_samples(model, _read(path, model) or _saved(path, measured_samples(model)))
    return _KNOWN[model]


def keep_samples(model: Model, arrays: dict[str, Any]) -> None:
    """Takes what `measured_samples` gave, here or where a site was built."""
    tokens, counts = np.unique(arrays.pop("ids"), return_counts=True)
    _KNOWN[model] = OwnText(arrays, frozenset(tokens[counts > _COMMON * counts.sum()].tolist()))


def measured_samples(model: Model) -> dict[str, Any]:
    """Each tap's mean, and under "ids" the sampled tokens."""
    texts = [ids for ids, _ in samples(model, SAMPLES, SAMPLE_TOKENS, seed=0)]
    return _pooled_means(model, texts) | {"ids": np.array(texts)[:, 1:].copy()}


def mean_baseline(model: Model, ids: Sequence[int], edits: Sequence[Edit]) -> Baseline:
    return Baseline("mean", _spread(model, own_text(model).means, ids, edits))


def zero_baseline(model: Model, ids: Sequence[int]) -> Baseline:
    return Baseline("zero", _spread(model, dict.fromkeys(part_taps(model), np.float32(0)), ids, ()))


def prompts_baseline(
    model: Model,
    texts: Sequence[Sequence[int]],
    ids: Sequence[int],
    edits: Sequence[Edit],
    kind: BaselineKind = "prompts",
) -> Baseline:
    """Position by position if all are as long as `ids`, and else over all their positions."""
    if any(len(text) != len(ids) for text in texts):
        if all(len(text) < 2 for text in texts):
            raise InputError("A baseline needs prompts of two tokens or more.")
        return Baseline(kind, _spread(model, _pooled_means(model, texts), ids, edits))
    runner = runner_of(model)
    taps = runner.taps([*part_taps(model), "*.attn.pattern", "*.attn.v"])
    sums: dict[str, Any] = defaultdict(float)
    attention = []
    for values in recorded_taps(runner, (runner.sequence(text, edits, taps) for text in texts)):
        for name in part_taps(model):
            sums[name] += values.pop(name).astype(np.float64)
        attention.append(values)
    means = {name: (total / len(texts)).astype(np.float32) for name, total in sums.items()}
    return Baseline(kind, means, attention)


def word_baseline(
    model: Model, ids: Sequence[int], edits: Sequence[Edit], word: Sequence[int]
) -> tuple[list[dict[int, int]], Baseline | None]:
    """A few other tokens for these positions, and the mean over the prompts that have them."""
    others = replacements(model, ids, word, own_text(model).common)
    swaps = [dict(zip(others, own, strict=True)) for own in zip(*others.values(), strict=False)]
    texts = [[swap.get(position, token) for position, token in enumerate(ids)] for swap in swaps]
    return swaps, prompts_baseline(model, texts, ids, edits, "word") if texts else None


def _spread(
    model: Model, means: Mapping[str, Any], ids: Sequence[int], edits: Sequence[Edit]
) -> dict[str, Floats]:
    """The same mean at every position. A part that an edit switches off stays off."""
    runner = runner_of(model)
    sequence = runner.sequence(ids, [edit for edit in edits if not isinstance(edit, Apply)])
    spread = {}
    for name, mean in means.items():
        spread[name] = np.broadcast_to(mean, model.taps[name].shape(model.config, len(ids)))
        if sequence.hooks and name in sequence.hooks.names:
            spread[name] = runner.ops.numpy(
                sequence.edited(name, runner.ops.array(spread[name].copy()), 0)
            )
    return spread


def _pooled_means(model: Model, texts: Sequence[Sequence[int]]) -> dict[str, Floats]:
    """Skips position 0, the attention sink, whose activations are unlike any others."""
    runner = runner_of(model)
    taps = runner.taps(part_taps(model))
    sums: dict[str, Any] = defaultdict(float)
    for values in recorded_taps(runner, (runner.sequence(text, (), taps) for text in texts), 4):
        for name, value in values.items():
            sums[name] += value[1:].sum(0, dtype=np.float64)
    count = sum(len(text) - 1 for text in texts)
    return {name: (total / count).astype(np.float32) for name, total in sums.items()}


def _cache_path(model: Model) -> Path | None:
    folder = cache_folder()
    if folder is None or model.saes:
        return None
    start = reader_of(model).special_ids.start
    config = asdict(model.config)
    key = (_VERSION, fingerprint(model), config, model.precision, model.backend, start)
    return folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.means"


def _read(path: Path | None, model: Model) -> dict[str, Any] | None:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    with suppress(OSError, SafetensorError):
        arrays = load_file(path) if path else {}
        if arrays.keys() == {"ids", *part_taps(model)}:
            return dict(arrays)
    return None


def _saved(path: Path | None, arrays: dict[str, Any]) -> dict[str, Any]:
    if path:
        with suppress(OSError, InputError):  # without the cache, the next process is only slower
            path.parent.mkdir(parents=True, exist_ok=True)
            save_tensors(path, arrays, {})
    return arrays
