"""Activation patching and path patching: which parts carry the difference between two runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, Unpack, cast

import numpy as np

from ...core.edits import Edit, Replace, selected
from ...core.taps import Tap
from ...engine.model import Model, runner_of
from ...support import checks
from ...support.errors import InputError, warn
from ...support.foreign import as_python, is_list
from ...support.progress import progress_bar
from ..answers import Answers
from ..arguments import index
from .experiment import Corruption, Experiment, OneOrMore, Pair, PatchOptions
from .sites import Sites
from .sweep import Sweep
from .trials import Trial


def patch(
    model: Model,
    clean: OneOrMore,
    corrupt: Corruption,
    answers: Answers | None = None,
    over: str = "heads",
    **options: Unpack[PatchOptions],
) -> Sweep:
    """Each cell is the mean metric of the corrupt runs, with one activation from the clean runs.

    corrupt       a prompt for each clean one; or edits that corrupt those; or `means`
    answers       for each prompt a (right, wrong) pair of tokens or sets, leading space included
    over          "heads" gives [layer, head]; "residual" [layer, pos]; "attention" and "mlp"
                  [layer]; or any tap, such as "attn.q" in every block or "blocks.8.mlp.post"
    by            the columns: "head", "neuron", "feature", "position" or "mark"
    by_position   the same as by="position"
    pos           patch only these positions or marks
    metric        as for `sweep`; "kl" is from the clean run
    direction     "noise" patches the clean runs from the corrupt ones instead
    normalize     rescales so that the corrupt runs are 0 and the clean runs 1
    edits         made in every run, clean and corrupt
    """
    experiment = Experiment(model, clean, corrupt, answers, options)
    sites = Sites.checked(experiment, over, options)

    def row(pairs: list[Pair], tap: Tap) -> Iterator[tuple[Trial, float]]:
        return experiment.run(
            Trial(pair.own, [edit], cell=column)
            for pair in pairs
            for column, edit in enumerate(sites.patches(pair, tap))
            if edit
        )

    title = f"Patching {sites.subject}"
    return _sweep(sites, sites.taps, row, title, options)


def path_patch(
    model: Model,
    clean: OneOrMore,
    corrupt: Corruption,
    answers: Answers | None = None,
    to: Literal["logits"] | Iterable[tuple[int, int | Literal["mlp"]]] = "logits",
    *,
    into: Literal["q", "k", "v"] = "q",
    over: str = "heads",
    through_mlps: bool = True,
    **options: Unpack[PatchOptions],
) -> Sweep:
    """Each sender's effect along the paths to `to` that pass through no other head.

    `to` is "logits", or receivers: (layer, head) for the queries, keys or values that `into` names,
    or (layer, "mlp"). `over`, `by` and `pos` choose the senders. As in Wang et al. (2022), a sender
    is patched with every later head frozen; what then reaches the receivers is patched into a fresh
    run. Feed-forward layers on the way react, unless `through_mlps` is false. The other arguments
    are those of `patch`.
    """
    runner = runner_of(model)
    receivers, target = _receivers(model, to, checks.choice("into", into, ("q", "k", "v")))
    experiment = Experiment(model, clean, corrupt, answers, options)
    sites = Sites.checked(experiment, over, options)
    order = {name: place for place, name in enumerate(runner.anatomy.taps)}
    end = max(map(order.__getitem__, receivers), default=len(order))  # nothing later reaches one
    freezable = runner.taps(["*.attn.z"] if through_mlps else ["*.attn.z", "*.mlp_out"])

    def send(pair: Pair, tap: Tap) -> Iterator[Trial]:
        later = [t for t in freezable if order[tap.name] < order[t.name] < end]
        frozen = [t for t in later if not _is_outlet(t, tap)]
        # With attention frozen, nothing moves between positions, so only the last reaches the logits.
        is_local = not receivers and not any(
            t.name.endswith(".z") for t in later if t not in frozen
        )
        patches = sites.patches(pair, tap, len(pair.own.ids) - 1 if is_local else 0)
        freezes = [Replace(t.name, pair.own.values[t.name]) for t in frozen]
        record = [runner.anatomy.taps[name] for name in receivers if order[name] > order[tap.name]]
        for column, edit in enumerate(patches):
            if edit:
                onward = slice(min(cast("Sequence[int]", edit.pos)), None)
                held = [selected(freeze, pos=onward) for freeze in freezes]
                yield Trial(pair.own, [edit, *held], record, column)

    def receive(sent: Trial) -> Trial:
        onward, arrived = slice(sent.start, None), list[Edit]()
        for name, value in sent.recorded.items():
            heads = receivers[name]
            arrived.append(
                Replace(name, value[:, heads] if heads else value, head=heads, pos=onward)
            )
        return Trial(sent.base, arrived, cell=sent.cell)

    def row(pairs: list[Pair], tap: Tap) -> Iterator[tuple[Trial, float]]:
        if order[tap.name] >= end:
            return iter(())
        sent = experiment.run(trial for pair in pairs for trial in send(pair, tap))
        return experiment.run(receive(trial) for trial, _ in sent) if receivers else sent

    title = f"Paths from {sites.subject} to the {target}"
    return _sweep(sites, [*sites.taps, *freezable], row, title, options)


def _sweep(
    sites: Sites,
    record: Sequence[Tap],
    row: Callable[[list[Pair], Tap], Iterator[tuple[Trial, float]]],
    title: str,
    options: PatchOptions,
) -> Sweep:
    """A cell that has no trial keeps its prompt's baseline."""
    experiment, values = sites.experiment, np.empty(sites.shape, np.float32)
    rows = experiment.count * len(sites.taps)
    with progress_bar(title, rows, "row", options.get("progress")) as bar:
        for pairs in experiment.groups(list(dict.fromkeys(record))):
            for pair in pairs:
                values[pair.own.index] = experiment.baselines[pair.own.index]
            for number, tap in enumerate(sites.taps):
                for trial, value in row(pairs, tap):
                    values[trial.base.index, number, trial.cell] = value
                bar.update(len(pairs))
    return sites.result(values, title, options)


def _is_outlet(tap: Tap, sender: Tap) -> bool:
    """Whether the sender lies inside the sublayer that this tap ends, and can act only through it."""
    inside = (
        ("ln1.", "attn.") if tap.name.endswith(".z") else ("mlp_in", "ln2.", "mlp.", "ln2_post.")
    )
    return sender.name.startswith(tuple(f"blocks.{tap.layer}.{part}" for part in inside))


def _receivers(model: Model, to: Any, into: str) -> tuple[dict[str, list[int] | None], str]:
    """The receiving heads by tap, and their names. A key or value is its whole group's."""
    if isinstance(to, str) and to == "logits":
        if into != "q":
            warn(f"into={into!r} has no effect on paths to the logits. Name the heads with to=.")
        return {}, "logits"
    pairs = [as_python(pair) for pair in to] if is_list(to) else []
    if not pairs or not all(isinstance(p, tuple | list) and len(p) == 2 for p in pairs):
        raise InputError(
            f"to must be 'logits' or (layer, head) pairs like [(9, 9), (10, 'mlp')], not {to!r}."
        )
    config = model.config
    heads: dict[int, set[int]] = {}
    mlps: dict[int, None] = {}
    for given, head in pairs:
        layer = index("layer", given, config.n_layers)
        if isinstance(head, str) and head == "mlp":
            mlps[layer] = None
        else:
            sharers = 1 if into == "q" else config.n_heads // config.n_kv_heads
            heads.setdefault(layer, set()).add(index("head", head, config.n_heads) // sharers)
    receivers: dict[str, list[int] | None] = {f"blocks.{n}.ln2.out": None for n in mlps}
    receivers |= {f"blocks.{layer}.attn.{into}": sorted(own) for layer, own in heads.items()}
    targets = [f"MLP of block {checks.listing([*map(str, mlps)], 'and')}"] if mlps else []
    if heads:
        names = [f"{layer}.{head}" for layer, own in heads.items() for head in sorted(own)]
        targets.append(f"{into} of {checks.listing(names, 'and')}")
    return receivers, " and the ".join(targets)
