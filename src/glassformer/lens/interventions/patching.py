"""Activation patching and path patching: which parts carry the difference between two runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias, Unpack, cast

import numpy as np

from ...core.capabilities import require_support
from ...core.edits import Edit, Replace, reusable, selected
from ...core.taps import Tap
from ...engine.model import Model, runner_of
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_python, is_list
from ...support.progress import progress_bar
from ..answers import Answers
from ..stacks import attention_of, part_label, stack_of
from .experiment import Corruption, Experiment, OneOrMore, Pair, PatchOptions
from .patched_runs import PatchedRun
from .sites import Sites
from .sweep import Sweep

# The taps within each sublayer, by the tap at which it is frozen.
_INSIDE = {
    "attn.z": ("ln1.", "attn."),
    "cross_attn.z": ("ln_cross.", "cross_attn."),
    "mlp_out": ("mlp_in", "ln2.", "mlp.", "ln2_post."),
}

Unit: TypeAlias = int | Literal["mlp"]
Receiver: TypeAlias = tuple[int, Unit] | tuple[Literal["encoder", "decoder", "cross"], int, Unit]


def patch(
    model: Model,
    clean: OneOrMore,
    corrupt: Corruption,
    answers: Answers | None = None,
    over: str = "heads",
    **options: Unpack[PatchOptions],
) -> Sweep:
    """Each cell is the mean metric of the corrupt runs, with one activation from the clean runs.

    Args:
        corrupt: A prompt for each clean one; or edits that corrupt the clean prompts; or `means`.
        answers: For each prompt, a (right, wrong) pair of tokens or sets, leading space included.
        over: "heads" gives [layer, head]; "residual" [layer, pos]; "attention" and "mlp" [layer].
            Or any tap, such as "attn.q" in every block, or "blocks.8.mlp.post". In an encoder-decoder,
            "heads", "attention" and "mlp" have a row for each such layer of both stacks.
        **options: The keywords below, and `bos`, `special`, `truncate` and `progress`.

    Keyword Args:
        by (str): The columns: "head", "neuron", "feature", "position" or "mark".
        pos (Positions): Patch only these positions or marks.
        metric (MetricChoice): As for `sweep`. "kl" is measured from the clean run.
        direction (str): "noise" patches the clean runs from the corrupt ones instead.
        normalize (bool): Rescale so that the corrupt runs are 0 and the clean runs 1.
        edits (EditsOfEach): Made in every run, clean and corrupt.
    """
    experiment = Experiment(model, clean, corrupt, answers, options, takes_phrases=True)
    sites = Sites(experiment, over, options)

    def row(pairs: list[Pair], tap: Tap) -> Iterator[tuple[PatchedRun, float]]:
        return experiment.run(
            PatchedRun(pair.own, [edit], cell=column)
            for pair in pairs
            for column, edit in enumerate(sites.patches(pair, tap))
            if edit
        )

    return _sweep(sites, sites.taps, row, f"Patching {sites.subject}")


def path_patch(
    model: Model,
    clean: OneOrMore,
    corrupt: Corruption,
    answers: Answers | None = None,
    to: Literal["logits"] | Iterable[Receiver] = "logits",
    *,
    into: Literal["q", "k", "v"] = "q",
    over: str = "heads",
    through_mlps: bool = True,
    **options: Unpack[PatchOptions],
) -> Sweep:
    """Each sender's effect along the paths to `to` that pass through no other head.

    As in Wang et al. (2022), a sender is patched with every later head frozen, and what reaches the
    receivers is patched into a fresh run. Other arguments are as in `patch`, and choose the senders.

    Args:
        to: "logits", or a list of receivers, each (layer, head) or (layer, "mlp"). In an
            encoder-decoder, "encoder" or "cross" may come first, as in ("cross", 3, 1).
        into: Whether the receiving heads' queries, keys or values are patched.
        through_mlps: Whether the MLPs on the way are recomputed. Otherwise they are frozen too.
    """
    if "edits" in options:
        options["edits"] = reusable(options["edits"])
    require_support(model.config, "path_patch", options.get("edits"))
    runner = runner_of(model)
    receivers, target = _receivers(model, to, checks.choice("into", into, ("q", "k", "v")))
    experiment = Experiment(model, clean, corrupt, answers, options)
    sites = Sites(experiment, over, options)
    order = {name: place for place, name in enumerate(runner.architecture.taps)}
    end = max(map(order.__getitem__, receivers), default=len(order))  # the last receiver
    freezable = runner.taps(["*attn.z"] if through_mlps else ["*attn.z", "*.mlp_out"])

    def send(pair: Pair, tap: Tap) -> Iterator[PatchedRun]:
        later = [t for t in freezable if order[tap.name] < order[t.name] < end]
        frozen = [t for t in later if not _is_output_of(t, tap)]
        # With attention frozen, nothing moves between positions, so only the last reaches the logits.
        attention_frozen = all(t in frozen for t in later if t.name.endswith(".z"))
        is_local = attention_frozen and not (receivers or tap.in_source or experiment.metric.probe)
        patches = sites.patches(pair, tap, pair.own.sequence.predicting(1).start if is_local else 0)
        freezes = [Replace(t.name, pair.own.values[t.name]) for t in frozen]
        record = runner.taps(name for name in receivers if order[name] > order[tap.name])
        is_causal = pair.own.sequence.is_causal and not tap.in_source
        for column, edit in enumerate(patches):
            if edit:
                onward = slice(min(cast("Sequence[int]", edit.pos)), None)
                held = [selected(own, pos=onward) for own in freezes] if is_causal else freezes
                yield PatchedRun(pair.own, [edit, *held], record, column)

    def receive(sent: PatchedRun) -> PatchedRun:
        arrived: list[Edit] = []
        for name, value in sent.recorded.items():
            heads = receivers[name]
            received = value[:, heads] if heads else value
            start = 0 if model.taps[name].in_source else sent.start
            arrived.append(Replace(name, received, head=heads, pos=slice(start, None)))
        return PatchedRun(sent.base, arrived, cell=sent.cell)

    def row(pairs: list[Pair], tap: Tap) -> Iterator[tuple[PatchedRun, float]]:
        if order[tap.name] >= end:
            return iter(())
        sent = experiment.run(run for pair in pairs for run in send(pair, tap))
        return experiment.run(receive(run) for run, _ in sent) if receivers else sent

    title = f"Paths from {sites.subject} to the {target}"
    return _sweep(sites, [*sites.taps, *freezable], row, title)


def _sweep(
    sites: Sites,
    record: Sequence[Tap],
    row: Callable[[list[Pair], Tap], Iterator[tuple[PatchedRun, float]]],
    title: str,
) -> Sweep:
    """Fill the grid row by row. A cell with no patch keeps its prompt's baseline."""
    experiment = sites.experiment
    values = np.empty(sites.shape, np.float32)
    rows = experiment.count * len(sites.taps)
    with progress_bar(title, rows, "row", sites.options.get("progress")) as bar:
        for pairs in experiment.groups(list(dict.fromkeys(record))):
            for pair in pairs:
                values[pair.own.index] = experiment.baselines[pair.own.index]
            for number, tap in enumerate(sites.taps):
                for run, value in row(pairs, tap):
                    values[run.base.index, number, run.cell] = value
                bar.update(len(pairs))
    return sites.result(values, title)


def _is_output_of(tap: Tap, sender: Tap) -> bool:
    """Whether the sender lies inside the sublayer that this tap ends, and can act only through it."""
    block = tap.name.rpartition("blocks.")[0] + f"blocks.{tap.layer}."
    return sender.name.startswith(
        tuple(block + part for part in _INSIDE[tap.name.removeprefix(block)])
    )


def _receivers(model: Model, to: Any, into: str) -> tuple[dict[str, list[int] | None], str]:
    """The receiving heads by tap, and their description. Grouped heads share keys and values."""
    if isinstance(to, str) and to == "logits":
        if into != "q":
            raise InputError(f"into={into!r} needs heads to receive the paths. Name them with to=.")
        return {}, "logits"
    pairs = [as_python(pair) for pair in to] if is_list(to) else []
    if not pairs or not all(isinstance(p, tuple | list) and len(p) in (2, 3) for p in pairs):
        raise InputError(
            f"to must be 'logits' or (layer, head) pairs like [(9, 9), (10, 'mlp')], not {to!r}."
        )
    config = model.config
    group_size = 1 if into == "q" else config.n_heads // config.n_kv_heads
    receivers: dict[str, list[int] | None] = {}
    heads, mlps = dict[str, None](), dict[str, None]()
    for *given, number, unit in pairs:
        stack = given[0] if given else "decoder"
        attention = attention_of(model, stack, number)
        block, _, _ = attention.rpartition(".")
        layer = int(block.rpartition(".")[2])
        if isinstance(unit, str) and unit == "mlp":
            receivers |= {tap.name: None for tap in runner_of(model).taps(f"{block}.mlp.pre*")}
            mlps[part_label(stack_of(block), "block", layer)] = None
        else:
            head = checks.index("head", unit, config.n_heads) // group_size
            tap = f"{attention}.{into}"
            receivers[tap] = sorted({*(receivers.get(tap) or ()), head})
            heads[f"{'' if stack == 'decoder' else stack + ' '}{layer}.{head}"] = None
    targets = [f"MLP of {checks.listing(mlps, 'and')}"] if mlps else []
    if heads:
        targets.append(f"{into} of {checks.listing(heads, 'and')}")
    return receivers, " and the ".join(targets)
