"""Activation patching and path patching: which parts carry the difference between two prompts."""

from collections.abc import Iterable, Sequence
from typing import Literal, cast

import numpy as np

from ..core import checks
from ..core.edits import Edit, Replace
from ..core.errors import InputError
from ..core.foreign import as_python, is_list
from ..core.weights import Floats
from ..engine.model import Model, runner_of
from ..engine.prompts import Prompt, PromptOptions
from ..text.display import visible
from .arguments import index
from .grid import numbered
from .sweep import Answers, Experiment, Metric, Pair, Sweep, Trial

TAPS = {"heads": "attn.z", "attention": "attn_out", "mlp": "mlp_out", "residual": "resid_pre"}
TITLES = {
    "heads": "each head",
    "attention": "each attention layer",
    "mlp": "each feed-forward layer",
    "residual": "the residual stream",
}


def patch(
    model: Model,
    clean: Prompt | Sequence[Prompt],
    corrupt: Prompt | Sequence[Prompt],
    answers: Answers,
    over: Literal["heads", "attention", "mlp", "residual"] = "heads",
    *,
    by_position: bool = False,
    metric: str | Metric = "logit_difference",
    direction: Literal["denoise", "noise"] = "denoise",
    normalize: bool = False,
    bos: bool = False,
    special: bool = False,
    truncate: bool = False,
    progress: bool | None = None,
) -> Sweep:
    """Each cell is the mean metric of the corrupt runs, with one activation from the clean runs.

    answers       a (right, wrong) pair of single tokens for each prompt, leading space included
    over          "heads" gives [layer, head]; "residual" [layer, pos]; "attention" and "mlp"
                  [layer], or [layer, pos] with `by_position`
    metric        at the last position: "logit_difference", "logit", "logprob", "prob", or a
                  function of (logits, right id, wrong id)
    direction     "noise" patches the clean runs from the corrupt ones instead
    normalize     rescales so that the corrupt runs are 0 and the clean runs 1
    """
    name = TAPS[checks.choice("over", over, TAPS)]
    reading: PromptOptions = {"bos": bos, "special": special, "truncate": truncate}
    experiment = Experiment(
        model, clean, corrupt, answers, [f"*.{name}"], metric, direction, reading
    )
    axis, columns = columns_of(experiment, over, by_position)

    def row(layer: int) -> Floats:
        tap, trials = f"blocks.{layer}.{name}", {}
        for column in range(len(columns)):
            for number, pair in enumerate(experiment.pairs):
                start = column if axis == "position" else pair.first_difference
                if start >= pair.first_difference:
                    head = column if axis == "head" else None
                    pos = column if axis == "position" else None
                    edit = Replace(tap, pair.donor[tap], head=head, pos=pos)
                    trials[column, number] = Trial(pair, start, [edit])
        values = np.tile(experiment.baseline, (len(columns), 1))
        values[tuple(np.transpose(list(trials)))] = experiment.run(layer, list(trials.values()))[0]
        return _mean(values)

    return experiment.sweep(row, f"Patching {TITLES[over]}", axis, columns, normalize, progress)


def columns_of(experiment: Experiment, over: str, by_position: bool) -> tuple[str, list[str]]:
    """What a sweep's columns are, and their labels."""
    if over == "heads":
        if by_position:
            raise InputError("by_position goes with over='attention' or 'mlp', not with 'heads'.")
        return "head", numbered(experiment.config.n_heads)
    if by_position or over == "residual":
        return "position", [visible(token) for token in experiment.common_tokens()]
    return "", ["all positions"]


def path_patch(
    model: Model,
    clean: Prompt | Sequence[Prompt],
    corrupt: Prompt | Sequence[Prompt],
    answers: Answers,
    to: Literal["logits"] | Iterable[tuple[int, int]] = "logits",
    *,
    into: Literal["q", "k", "v"] = "q",
    through_mlps: bool = True,
    metric: str | Metric = "logit_difference",
    direction: Literal["denoise", "noise"] = "denoise",
    normalize: bool = False,
    bos: bool = False,
    special: bool = False,
    truncate: bool = False,
    progress: bool | None = None,
) -> Sweep:
    """Each head's effect along the paths to `to` that pass through no other head: [layer, head].

    `to` is "logits", or the (layer, head) pairs whose queries, keys or values (`into`) receive the
    patch. As in Wang et al. (2022), the sender is patched with every other head frozen; what then
    reaches the receivers is patched into a fresh run. Feed-forward layers on the way react, unless
    `through_mlps` is false. The other arguments are those of `patch`.
    """
    config = model.config
    receivers = _receivers(model, to, checks.choice("into", into, ("q", "k", "v")))
    record = runner_of(model).taps(receivers)
    layers = [tap.layer or 0 for tap in record]
    end = max(layers, default=config.n_layers)  # nothing from here on can reach a receiver
    frozen = ["attn.z"] if through_mlps else ["attn.z", "mlp_out"]
    taps = [f"*.{name}" for name in frozen]
    reading: PromptOptions = {"bos": bos, "special": special, "truncate": truncate}
    experiment = Experiment(model, clean, corrupt, answers, taps, metric, direction, reading)

    def send(pair: Pair, layer: int) -> list[Trial]:
        names = [f"blocks.{n}.{name}" for n in range(layer, end) for name in frozen]
        freeze = [Replace(name, pair.own[name]) for name in names[1:]]
        # With attention frozen, nothing moves between positions, so only the last reaches the logits.
        start = pair.first_difference if receivers else len(pair.ids) - 1
        senders = (Replace(names[0], pair.donor[names[0]], head=h) for h in range(config.n_heads))
        return [Trial(pair, start, [sender, *freeze], record) for sender in senders]

    def receive(trial: Trial, arrived: dict[str, Floats]) -> Trial:
        edits: list[Edit] = [
            Replace(name, arrived[name][:, heads], head=heads, pos=slice(trial.start, None))
            for name, heads in receivers.items()
        ]
        return Trial(trial.pair, trial.start, edits)

    def row(layer: int) -> Floats:
        if layer >= end:
            return np.full(config.n_heads, experiment.baseline.mean(), np.float32)
        trials = [trial for pair in experiment.pairs for trial in send(pair, layer)]
        values, arrived = experiment.run(layer, trials)
        if receivers:
            values, _ = experiment.run(min(layers), list(map(receive, trials, arrived)))
        return _mean(values.reshape(-1, config.n_heads).T)

    heads = [f"{n}.{h}" for n, name in zip(layers, receivers, strict=True) for h in receivers[name]]
    target = f"{into} of {checks.listing(heads, 'and')}" if receivers else "logits"
    title = f"Paths from each head to the {target}"
    return experiment.sweep(row, title, "head", numbered(config.n_heads), normalize, progress)


def _receivers(model: Model, to: object, into: str) -> dict[str, list[int]]:
    """The receiving heads, by tap. For a key or value, that is the whole group that shares it."""
    if isinstance(to, str) and to == "logits":
        return {}
    pairs = [as_python(pair) for pair in cast("Iterable[object]", to)] if is_list(to) else []
    if not pairs or not all(isinstance(p, tuple | list) and len(p) == 2 for p in pairs):
        raise InputError(f"to must be 'logits' or (layer, head) pairs like [(9, 9)], not {to!r}.")
    receivers: dict[str, list[int]] = {}
    config = model.config
    for layer, head in pairs:
        name = f"blocks.{index('layer', layer, config.n_layers)}.attn.{into}"
        head = index("head", head, config.n_heads)
        sharers = config.n_heads // config.n_kv_heads
        receivers.setdefault(name, []).append(head if into == "q" else head // sharers)
    return {name: sorted(set(heads)) for name, heads in receivers.items()}


def _mean(values: Floats) -> Floats:
    """[column, pair] -> [column], summed as the baselines are."""
    return np.array([np.ascontiguousarray(column).mean() for column in values], np.float32)
