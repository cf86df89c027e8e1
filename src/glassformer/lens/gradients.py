"""How a metric changes with any value inside the model. These need the torch backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np

from ..core import checks
from ..core.edits import Apply, Edit, EditsOfEach, Positions, edits_of_each, frozen
from ..core.errors import InputError
from ..core.foreign import as_python
from ..core.ops import Array, Ops
from ..core.progress import progress_bar
from ..core.taps import Tap
from ..core.weights import Floats
from ..engine.memory import check_fits
from ..engine.model import Model, PassOptions, Taps, reader_of, runner_of
from ..engine.prompts import Prompt, PromptOptions
from ..engine.trace import Trace
from ..engine.tracing import trace_of
from ..text.display import visible
from .answers import Answers
from .arguments import Answer
from .experiment import Corruption, Experiment, OneOrMore
from .grid import Grid
from .metrics import Metric, MetricChoice
from .sites import By, Sites
from .sweep import Sweep

# An answer means its log-probability after the prompt, and a pair the difference of their logits.
Target: TypeAlias = Answer | tuple[Answer, Answer] | Callable[[Array], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Gradients(Mapping[str, Floats]):
    """The derivative of `metric` by each number of each tap. `trace` has the taps' own values."""

    metric: float
    trace: Trace
    _slopes: Trace

    def __getitem__(self, name: str) -> Floats:
        return self._slopes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slopes)

    def __len__(self) -> int:
        return len(self._slopes)

    def __repr__(self) -> str:
        return f"<Gradients of {self.metric:.4g} at {len(self)} taps>"


def gradients(
    model: Model,
    prompt: Prompt,
    metric: Target,
    taps: Taps | None = None,
    **options: Unpack[PassOptions],
) -> Gradients:
    """One backward pass, to the taps that names or patterns select.

    `metric` is an answer, for its log-probability as the next token; a (right, wrong) pair, for the
    difference of their logits; or a function from the logits, a [pos, vocab] tensor, to a scalar.
    """
    checks.keywords(options, PassOptions)
    _require_torch(model)
    runner = runner_of(model)
    metric = as_python(metric)
    if not callable(metric):
        is_pair = isinstance(metric, tuple | list)
        if is_pair and len(metric) != 2:
            raise InputError(f"A pair of answers is like (' Mary', ' John'), not {metric!r}.")
        chosen = Metric(model, "logit_difference" if is_pair else "logprob", [metric], 1)
        metric = partial(_at_the_end, chosen, runner.ops, 0, None)
    ids = reader_of(model).read(prompt, options)
    edits = edits_of_each(options.get("edits"))(0)
    return _backward(model, [ids], [metric], runner.taps("*" if taps is None else taps), [edits])[0]


def saliency(
    model: Model,
    prompt: Prompt,
    metric: Target,
    *,
    method: Literal["gradient_times_input", "norm"] = "gradient_times_input",
    **options: Unpack[PassOptions],
) -> Grid:
    """How much each input token matters to the metric, by the gradient at its embedding: [pos]."""
    is_signed = checks.choice("method", method, ("gradient_times_input", "norm")) != "norm"
    found = gradients(model, prompt, metric, "embed", **options)
    slopes, embeddings = found["embed"], found.trace["embed"]
    return Grid(
        values=(slopes * embeddings).sum(-1) if is_signed else np.linalg.norm(slopes, axis=-1),
        title="Saliency",
        quantity="gradient × embedding" if is_signed else "length of the gradient",
        row_axis="token",
        rows=[visible(token) for token in found.trace.tokens],
        column_axis="",
        columns=["saliency"],
        centre=0.0,
    )


def attribution_patch(
    model: Model,
    clean: OneOrMore,
    corrupt: Corruption,
    answers: Answers | None = None,
    over: str = "heads",
    *,
    by: By | None = None,
    pos: Positions = None,
    by_position: bool = False,
    metric: MetricChoice = "logit_difference",
    direction: Literal["denoise", "noise"] = "denoise",
    normalize: bool = False,
    edits: EditsOfEach = (),
    bos: bool = False,
    special: bool = False,
    truncate: bool = False,
    progress: bool | None = False,
) -> Sweep:
    """An estimate of `patch`, with the same arguments, from one backward pass.

    A metric that is a function gets its logits as a tensor, and must return one.

    Each cell is the unpatched metric plus its gradient times the patch's change. That is good for
    small changes, such as one head's, and poor for large ones, such as an early residual stream's.
    """
    _require_torch(model)
    ops = runner_of(model).ops
    reading: PromptOptions = {"bos": bos, "special": special, "truncate": truncate}
    experiment = Experiment(model, clean, corrupt, answers, metric, direction, edits, reading)
    experiment.adapt = ops.array
    sites = Sites.checked(experiment, over, by, by_position, pos)
    if experiment.metric.name == "kl" and not experiment.denoises:
        raise InputError("KL has no slope at the clean run itself. Use direction='denoise'.")
    values, title = np.empty(sites.shape, np.float32), f"Patching {sites.subject}, estimated"
    with progress_bar(title, experiment.count, "prompt", progress) as bar:
        for pairs in experiment.groups(sites.taps):
            bases = [pair.own for pair in pairs]
            metrics = [
                partial(
                    _at_the_end, experiment.metric, ops, b.index, experiment.references.get(b.index)
                )
                for b in bases
            ]
            made = [base.sequence.edits for base in bases]
            found = _backward(model, [base.ids for base in bases], metrics, sites.taps, made)
            for pair, slopes in zip(pairs, found, strict=True):
                for row, tap in enumerate(sites.taps):
                    own, donor = pair.own.values[tap.name], pair.donor[tap.name]
                    move = np.subtract(donor, own, np.zeros_like(own), where=donor != own)
                    changes = sites.totals(pair, tap, slopes[tap.name] * move)
                    values[pair.own.index, row] = experiment.baselines[pair.own.index] + changes
            bar.update(len(pairs))
    return sites.result(values, title, normalize)


def _at_the_end(metric: Metric, ops: Ops, index: int, reference: Any, logits: Array) -> Array:
    last = logits[-1]
    return metric(ops, last if metric.tokens is None else last[metric.tokens], index, reference)


def _require_torch(model: Model) -> None:
    if model.backend != "torch":
        raise InputError(
            'Gradients need the torch extra, and a model from gf.load(..., backend="torch").'
        )


def _backward(
    model: Model,
    texts: list[list[int]],
    metrics: Sequence[Callable[[Array], Array]],
    taps: list[Tap],
    edits: Sequence[Sequence[Edit]],
) -> list[Gradients]:
    """An edit adds zeros to each tap. The gradient by those zeros is the gradient by the tap."""
    import torch

    runner = runner_of(model)
    lengths = [len(ids) for ids in texts]
    check_fits(
        model.config, taps, lengths * 4, taps
    )  # values, zeros, gradients, and autograd's own
    zeros: list[dict[str, Any]] = [{} for _ in texts]

    def nudged(own: dict[str, Any], name: str, x: Array) -> Array:
        own[name] = torch.zeros_like(x, requires_grad=True)
        return x + own[name]

    sequences = []
    for ids, own, made in zip(texts, zeros, edits, strict=True):
        nudges = [Apply(tap.name, partial(nudged, own, tap.name)) for tap in taps]
        sequences.append(runner.sequence(ids, [*made, *nudges], taps))
    with torch.enable_grad():
        logits = runner.forward(sequences)
        values = [metric(own) for metric, own in zip(metrics, logits.split(lengths), strict=True)]
        if not taps or not all(
            torch.is_tensor(v) and v.numel() == 1 and v.requires_grad for v in values
        ):
            raise InputError(
                "Give a tap, and a metric that makes one number, as a tensor, from the logits."
            )
        leaves = [leaf for own in zeros for leaf in own.values()]
        found = iter(torch.autograd.grad(values, leaves, allow_unused=True, materialize_grads=True))
    results = []
    for sequence, own, value in zip(sequences, zeros, values, strict=True):
        trace = replace(
            trace_of(model, sequence.ids, sequence), edits=frozen(sequence.edits[: -len(taps)])
        )
        slopes = {name: runner.ops.numpy(next(found)) for name in own}
        results.append(Gradients(value.item(), trace, replace(trace, _values=slopes)))
    return results
